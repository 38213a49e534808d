"""Real ranks, real signals."""

import os
import signal
import socket
import subprocess
import sys

import pytest

import vitmae
from tests.helpers import (
    assert_same_run,
    command,
    flags,
    losses,
    rows,
    tiny,
    wait_until,
)
from vit import UserError


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [p for child in map(int, children) for p in (child, *descendants(child))]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def start(settings):
    arguments = command("pretrain", *flags(settings))
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_two_ranks_follow_one_and_count_each_held_out_image_once(
    tmp_path, pretrained, photos, held_out
):
    settings = tiny(devices=2, train__micro_batch=2)
    result = vitmae.pretrain(data=photos, val=held_out, out=tmp_path, **settings)
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=1e-4)
    assert result.metrics == pytest.approx(rows(pretrained)[-2] | rows(pretrained)[-1], abs=1e-4)


def test_plain_torchrun_follows_one_rank_even_if_a_rank_has_nothing_to_evaluate(
    tmp_path, pretrained, photos, held_out
):
    settings = tiny(data=photos, val=held_out / "000.png", out=tmp_path)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = [*torchrun, *loopback, "-m", "vitmae", "pretrain", *flags(settings)]
    done = subprocess.run(arguments, check=True, timeout=200, stdout=subprocess.PIPE, text=True)
    assert done.stdout.count("report.html") == 1
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=1e-4)
    assert rows(tmp_path)[-1]["val_count"] == 1


def test_stopped_and_killed_runs_resume_to_the_unbroken_result(tmp_path, photos, held_out):
    settings = tiny(data=photos, val=held_out, train__steps=150, train__log_every=3)
    settings |= {"train.workers": 1, "train.save_every": 7, "train.eval_every": 25}
    vitmae.pretrain(out=tmp_path / "unbroken", **settings)
    out = settings["out"] = tmp_path / "broken"

    process = start(settings)
    wait_until(lambda: len(rows(out)) > 5)
    os.killpg(process.pid, signal.SIGSTOP)
    with pytest.raises(UserError, match="Another run"):
        vitmae.pretrain(**settings)
    os.killpg(process.pid, signal.SIGTERM)
    os.killpg(process.pid, signal.SIGCONT)
    assert "Stopped and saved" in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + signal.SIGTERM

    process, logged = start(settings), len(rows(out))
    wait_until(lambda: len(rows(out)) > logged + 10)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not (out / "model").exists()

    vitmae.pretrain(**settings)
    assert_same_run(out, tmp_path / "unbroken")


@pytest.mark.parametrize("victim", ["group", "rank"])
def test_a_signal_or_a_death_ends_every_process(tmp_path, photos, victim):
    settings = tiny(data=photos, out=tmp_path, devices=2, train__steps=10**4, train__workers=1)
    process = start(settings)
    wait_until(lambda: len(rows(tmp_path)) > 2)
    family = descendants(process.pid)  # a rank, its worker, the other rank, its worker
    if victim == "group":
        os.killpg(process.pid, signal.SIGINT)
    else:
        os.kill(family[2], signal.SIGKILL)
    said = process.communicate(timeout=40)[1]
    assert {"group": "Stopped and saved", "rank": "rank died"}[
        victim
    ] in said and "Traceback" not in said
    assert process.returncode != 0
    wait_until(lambda: not any(map(is_running, family)), 20)


def test_two_torchrun_agents_restart_after_a_rank_is_killed(tmp_path, photos):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = tiny(data=photos, train__steps=60, train__save_every=5)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"]
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=test"]
    torchrun += ["--local-addr=127.0.0.1", "-m", "vitmae", "pretrain", *flags(settings)]
    out, log = tmp_path / "run", tmp_path / "log"
    with log.open("a") as file:
        options = {"stderr": file, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
        agents = [subprocess.Popen([*torchrun, f"--out={out}"], **options) for _ in range(2)]
    try:
        wait_until(lambda: len(rows(out)) > 12)
        os.kill(descendants(agents[1].pid)[0], signal.SIGKILL)
        assert [agent.wait(90) for agent in agents] == [0, 0], log.read_text()
    finally:
        for agent in agents:
            agent.terminate()
    assert "Resuming from step" in log.read_text()
    vitmae.pretrain(out=tmp_path / "unbroken", **settings)
    assert losses(out) == pytest.approx(losses(tmp_path / "unbroken"), abs=1e-4)


def test_a_wrong_network_interface_is_named(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "nosuch0")
    with pytest.raises(UserError, match=r"could not connect.*nosuch0"):
        vitmae.pretrain(**tiny(data=photos, out=tmp_path, devices=2))
