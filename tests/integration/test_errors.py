"""No error loses a run, and vitmae changes only its own files."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file

import vitmae
from mae.task import Pretraining
from tests.helpers import assert_same_run, command, flags, losses, on_call, photo, rows, tiny
from vit import Stopped, UserError
from vit.store.checkpoint import list_checkpoints
from vit.train.loop import Run


@pytest.fixture
def settings(tmp_path, photos, held_out):
    return tiny(data=photos, val=held_out, out=tmp_path / "run")


def saved_step(run):
    return int(list_checkpoints(run / "checkpoints")[-1].stem[-8:])


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def fail(*_):
    raise ZeroDivisionError("planted")


def test_a_run_finishes_with_a_closed_pipe_and_a_full_stderr(settings, pretrained):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full:
        subprocess.run(
            command("pretrain", *flags(settings)), stdout=writer, stderr=full, check=True
        )
    assert_same_run(settings["out"], pretrained)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (lambda data: signal.raise_signal(signal.SIGHUP), Stopped),
        (lambda data: data.rename(data.with_name("away")), UserError),
        (fail, ZeroDivisionError),
    ],
)
def test_finished_steps_are_saved(tmp_path, settings, pretrained, monkeypatch, fault, raised):
    settings["cache_gb"] = 0
    data = settings["data"] = shutil.copytree(settings["data"], tmp_path / "data")
    on_call(monkeypatch, Run, "_finish_step", 3, lambda *_: fault(data))
    with pytest.raises(raised):
        vitmae.pretrain(**settings)
    assert saved_step(settings["out"]) == 3
    with (settings["out"] / "metrics.jsonl").open("ab") as log:
        log.write(bytes(50) + b"\n")  # as after a power cut
    if not data.exists():
        data.with_name("away").rename(data)
    assert_same_run(vitmae.pretrain(**settings).folder, pretrained)


def test_failing_evaluations_cost_no_training(settings, pretrained, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Pretraining, "evaluate", fail)
        vitmae.pretrain(**settings | {"train.eval_every": 2})
    assert capsys.readouterr().err.count("planted") == 1
    assert weights(settings["out"] / "model") == weights(pretrained / "model")
    assert_same_run(vitmae.pretrain(**settings).folder, pretrained)


def test_what_is_wrong_at_the_start_is_found_then(tmp_path, settings, monkeypatch):
    (tmp_path / "bad.jpg").write_text("no image")
    with pytest.raises(UserError, match=r"--val cannot be read.*bad\.jpg"):
        vitmae.pretrain(**settings | {"val": tmp_path / "bad.jpg"})
    with pytest.raises(UserError, match="select is top1, and this run has loss"):
        vitmae.pretrain(**settings | {"train.select": "top1"})
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="MB free"):
        vitmae.pretrain(**settings)
    assert not rows(settings["out"])


def test_only_our_own_files_are_changed(tmp_path, settings, pretrained, photos, monkeypatch):
    out, trip = settings["out"], settings["out"] / "pictures/trip-20240131.png"
    (out / "checkpoints").mkdir(parents=True)
    (out / "checkpoints/step-500.pt").write_text("theirs")
    with pytest.raises(UserError, match="would overwrite"):
        vitmae.pretrain(**settings)
    shutil.copytree(pretrained, out, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model"))
    photo().save(trip)
    vitmae.pretrain(**settings)
    assert trip.exists() and (out / "checkpoints/step-500.pt").exists()
    with pytest.raises(UserError, match="--out is the --data folder"):
        vitmae.pretrain(**settings | {"out": photos})
    with pytest.raises(UserError, match="did not write"):
        vitmae.reconstruct(pretrained, photos, trip)
    for name in 2 * ["a.png", "a.jpg", "a.webp", "a.pdf"]:
        vitmae.reconstruct(pretrained, photos, tmp_path / name, count=1)
    for _ in range(2):
        vitmae.embed(pretrained, photos, tmp_path / "a.npz")
        vitmae.report(pretrained, tmp_path / "a.html")
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    vitmae.export(pretrained, "timm", ".")
    assert Path("config.json").exists()


def test_an_extended_wsd_run_equals_a_long_one_and_keeps_its_models(tmp_path, settings):
    settings |= {"optim.decay": "wsd", "optim.warmup_steps": 3, "train.keep_every": 4}
    settings |= {"train.save_every": 1, "val": None}
    short = weights(vitmae.pretrain(**settings).model)
    settings["train.steps"] = 15
    extended = vitmae.pretrain(**settings).folder
    assert_same_run(extended, vitmae.pretrain(**settings | {"out": tmp_path / "long"}).folder)
    assert weights(extended / "models/final-00000008") == short
    for step in (4, 8, 12):
        assert weights(extended / f"models/step-{step:08}") == weights(
            tmp_path / f"long/models/step-{step:08}"
        )
    shares = [1 / 3, 2 / 3, *11 * [1], 2 / 3, 1 / 3]
    assert [row["lr"] for row in rows(extended)] == pytest.approx([3e-3 * s for s in shares])
    with pytest.raises(UserError, match=r"train\.steps was 15"):
        vitmae.pretrain(**settings | {"train.steps": 10})


def test_a_cosine_run_goes_on_with_its_optimiser_state(tmp_path, settings, pretrained):
    run = shutil.copytree(pretrained, settings["out"])
    vitmae.pretrain(**settings | {"train.steps": 10})
    assert losses(run)[:8] == losses(pretrained) and len(losses(run)) == 10
    state = load_file(list_checkpoints(run / "checkpoints")[-1])
    assert state["optimizer/model.encoder.cls_token/step"] == 10


def test_select_saves_the_best_model_and_marks_its_score(settings, monkeypatch):
    scores = iter([9.0, 3.0, 1.0, 2.0, 5.0, 1.0])
    monkeypatch.setattr(Pretraining, "compute_metrics", lambda *_: {"loss": next(scores)})
    cadence = {"train.select": "loss", "train.eval_every": 2, "train.keep_every": 4}
    run = vitmae.pretrain(**settings | cadence)
    assert weights(run.model) == weights(run.folder / "models/step-00000004")
    assert (run.metrics["selected_step"], run.metrics["selected_on_val_by"]) == (4, "loss")
