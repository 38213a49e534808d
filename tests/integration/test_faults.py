"""Things that go wrong in the midst of a run."""

import errno
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

import vitmae
from benchmarks import soak
from mae.task import Pretraining
from tests.helpers import assert_same_run, on_call, rows, tiny
from vit import Stopped, UserError
from vit.data import workers
from vit.store import checkpoint
from vit.store.checkpoint import list_checkpoints, read_checkpoint
from vit.train.logging import logs
from vit.vision.data.dataset import Images
from vit.vision.downstream.probe import PaperProbe
from vit.vision.model import ViT


@pytest.fixture
def settings(tmp_path, photos, held_out):
    return tiny(data=photos, val=held_out, out=tmp_path / "run")


@pytest.fixture
def probing(pretrained, colours, colours_val):
    train = {"steps": 4, "batch_size": 8, "micro_batch": 2, "device": "cpu", "log_every": 1}
    return {"init": pretrained, "data": colours, "val": colours_val, "train": train}


def test_killed_at_random_every_task_resumes_bit_for_bit():
    found = soak.run(kills=12, seed=1, steps=14)
    assert sum(found["kills"].values()) == 12
    assert found["runs_equal_to_an_unbroken_one"].keys() == set(soak.TASKS)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 0), (signal.SIGINT, 1), (signal.SIGUSR1, 2)]
)
def test_a_signal_does_not_wait_for_a_long_step(tmp_path, probing, monkeypatch, number, step):
    vitmae.probe("probe-imagenet", out=tmp_path / "whole", **probing)
    passes = 2 + 4 * step + 2  # two size the micro-batch, and two more begin the step
    calls = on_call(
        monkeypatch, PaperProbe, "forward", passes, lambda *_: signal.raise_signal(number)
    )
    with pytest.raises(Stopped) as stop:
        vitmae.probe("probe-imagenet", out=tmp_path / "cut", **probing)
    assert (stop.value.signal, stop.value.step, len(calls)) == (number, step, passes)
    vitmae.probe("probe-imagenet", out=tmp_path / "cut", **probing)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


def test_a_signal_cuts_an_evaluation_short(settings, pretrained, monkeypatch):
    settings["train.micro_batch"] = 2
    whole = vitmae.pretrain(**settings | {"out": settings["out"].with_name("whole")}).folder
    calls = on_call(monkeypatch, Pretraining, "eval_step", 2, lambda *_: signal.raise_signal(15))
    with pytest.raises(Stopped, match="step 8"):
        vitmae.pretrain(**settings)
    assert len(calls) == 2  # the first is the trial at the start
    assert_same_run(vitmae.pretrain(**settings).folder, whole)


def test_a_nan_leaves_no_trace_in_running_statistics(tmp_path, probing, monkeypatch):
    def poison(_, batch):
        batch["images"] = batch["images"] * torch.nan

    on_call(monkeypatch, PaperProbe, "forward", 8, poison)
    run = vitmae.probe("probe-imagenet", out=tmp_path, **probing).folder
    assert rows(run)[1]["skipped"] == 1
    assert all(tensor.isfinite().all() for tensor in vitmae.load(run).state_dict().values())


def test_a_quick_probe_keeps_what_it_had_encoded(tmp_path, probing, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    vitmae.probe(out=tmp_path / "whole", **probing)
    calls = on_call(monkeypatch, ViT, "embed", 11, interrupt)
    with pytest.raises(KeyboardInterrupt):
        vitmae.probe(out=tmp_path / "cut", **probing)
    (draft,) = (tmp_path / "cut/features").iterdir()
    draft.write_bytes(draft.read_bytes()[:20] + bytes(9) + draft.read_bytes()[29:])  # a torn write
    vitmae.probe(out=tmp_path / "cut", **probing)
    assert len(calls) == 15 + 3 + 2  # with the interrupted batch and the torn one
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_worker_is_replaced(settings, pretrained, monkeypatch, capsys, fate):
    trainer, load, mark = os.getpid(), Images.load, settings["out"].with_name("struck")

    def fatal(self, indices):
        if os.getpid() != trainer and indices.epochs[0] == 1 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), fate)
        return load(self, indices)

    monkeypatch.setattr(Images, "load", fatal)
    monkeypatch.setattr(workers, "BATCH_TIMEOUT_SECONDS", 1)
    assert_same_run(vitmae.pretrain(**settings | {"train.workers": 2}).folder, pretrained)
    assert "starting another" in capsys.readouterr().err


def test_a_signal_does_not_wait_for_a_stalled_worker(settings, monkeypatch):
    trainer, load = os.getpid(), Images.load

    def stalling(self, indices):
        if os.getpid() != trainer and indices.epochs[0]:
            time.sleep(0.5)
            os.kill(trainer, signal.SIGTERM)
            time.sleep(100)
        return load(self, indices)

    monkeypatch.setattr(Images, "load", stalling)
    with pytest.raises(Stopped, match="saved at step"):
        vitmae.pretrain(**settings | {"train.workers": 1})


def test_a_batch_that_kills_every_worker_ends_the_run(settings, monkeypatch):
    trainer, load = os.getpid(), Images.load

    def fatal(self, indices):
        return os._exit(7) if os.getpid() != trainer and indices.epochs[0] else load(self, indices)

    monkeypatch.setattr(Images, "load", fatal)
    with pytest.raises(UserError, match=r"3 loader workers died .*code 7"):
        vitmae.pretrain(**settings | {"train.workers": 1, "train.save_every": 1})
    assert (
        read_checkpoint(list_checkpoints(settings["out"] / "checkpoints")[-1]).record["step"] == 3
    )


def test_a_failing_log_or_report_does_not_stop_the_run(settings, pretrained, monkeypatch, capsys):
    opener, failures = Path.open, iter(range(5))

    def flaky(path, mode="r", *arguments, **keywords):
        if mode == "ab" and next(failures, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opener(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", flaky)
    monkeypatch.setattr(logs, "write_report", None)
    assert_same_run(vitmae.pretrain(**settings).folder, pretrained)
    assert "The report could not be written" in capsys.readouterr().err


def test_training_goes_on_while_the_clock_has_a_checkpoint_written(
    settings, pretrained, monkeypatch
):
    stepped = threading.Event()
    on_call(monkeypatch, Pretraining, "forward", 4, lambda *_: stepped.set())
    overlapped = []
    saves = on_call(
        monkeypatch,
        checkpoint,
        "save_checkpoint",
        1,
        lambda *_: overlapped.append(stepped.wait(20)),
    )
    assert_same_run(vitmae.pretrain(**settings | {"train.save_minutes": 1e-9}).folder, pretrained)
    assert overlapped == [True] and len(saves) == 8
    weights = [saved.tensors["model.encoder.cls_token"] for _, saved in saves]
    assert not weights[0].equal(weights[1])  # each has copies of its own


def test_a_save_that_fails_in_the_background_stops_the_run(settings, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    on_call(monkeypatch, checkpoint, "write_tensors", 2, fail)
    with pytest.raises(OSError, match="No space"):
        vitmae.pretrain(
            **settings | {"train.steps": 10**4, "train.compile": False, "train.save_every": 3}
        )
    first, rescued = list_checkpoints(settings["out"] / "checkpoints")
    assert (
        first.name == "step-00000003.safetensors" and read_checkpoint(rescued).record["step"] >= 6
    )


def test_running_out_of_memory_names_the_setting(settings, pretrained, photos, monkeypatch):
    monkeypatch.setattr("mae.model.MAE.losses", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"out of memory\. Lower train\.micro_batch"):
        vitmae.pretrain(**settings)
    with pytest.raises(UserError, match="Lower --batch_size"):
        vitmae.evaluate(pretrained, photos)
