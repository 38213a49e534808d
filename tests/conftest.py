import multiprocessing
import os

import pytest
import torch

import vitmae
from tests.helpers import (
    assert_same_run,
    losses,
    number_pairs,
    on_call,
    tiny,
    tiny_text,
    write_colours,
    write_pairs,
    write_photos,
)
from vit.runtime.launchers import RENDEZVOUS_VARIABLE
from vit.train.step import Stepper


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 20)


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("held-out"), 5, seed=1)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, photos, held_out):
    """The folder of a finished tiny run. Tests must not change it."""
    out = tmp_path_factory.mktemp("pretrained")
    vitmae.pretrain(data=photos, val=held_out, out=out, **tiny(train__save_every=5))
    return out


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("colours"), 10)


@pytest.fixture(scope="session")
def colours_val(tmp_path_factory):
    """Lacks the first class, so that numbering its folders would give wrong labels."""
    return write_colours(tmp_path_factory.mktemp("colours-val"), 3, ("green", "red"), seed=1)


@pytest.fixture(scope="session")
def finetuned(tmp_path_factory, pretrained, colours, colours_val):
    """The folder of a finished run of the paper's whole recipe. Tests must not change it."""
    out = tmp_path_factory.mktemp("finetuned")
    train = {"steps": 40, "batch_size": 9, "precision": "fp32", "device": "cpu", "save_every": 25}
    settings = {"train": train | {"log_every": 1}, "optim": {"lr": 0.01, "ema": 0.9}}
    vitmae.finetune(
        "finetune-base", init=pretrained, data=colours, val=colours_val, out=out, **settings
    )
    return out


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITMAE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A folder with the prefixes `train` and `val`."""
    folder = tmp_path_factory.mktemp("numbers")
    write_pairs(folder / "train", number_pairs(600))
    write_pairs(folder / "val", number_pairs(21, seed=1))
    return folder


@pytest.fixture(scope="session")
def translator(tmp_path_factory, numbers):
    """The folder of a finished run that has learned its task. Tests must not change it."""
    out = tmp_path_factory.mktemp("translator")
    settings = tiny_text(train__steps=200, train__eval_every=100, optim__lr=0.02)
    vitmae.train_translator(data=numbers / "train", val=numbers / "val", out=out, **settings)
    return out


@pytest.fixture
def on_ranks(tmp_path_factory):
    def run(count, work):
        def rank(number):
            torch.set_num_threads(1)
            os.environ |= {"RANK": str(number), "WORLD_SIZE": str(count)}
            os.environ["LOCAL_WORLD_SIZE"] = str(count)
            os.environ[RENDEZVOUS_VARIABLE] = str(meeting)
            work()

        meeting, context = (
            tmp_path_factory.mktemp("ranks") / "file",
            multiprocessing.get_context("fork"),
        )
        processes = [context.Process(target=rank, args=[number]) for number in range(count)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(90)
            process.kill()
        assert [process.exitcode for process in processes] == count * [0]

    return run


@pytest.fixture
def assert_resumes_and_shares(tmp_path, monkeypatch, on_ranks):
    """A run is the same on two ranks, and bit for bit the same after an error."""

    def check(train):
        whole = train(out=tmp_path / "whole")
        on_ranks(2, lambda: train(out=tmp_path / "two"))
        assert losses(tmp_path / "two") == pytest.approx(losses(whole), rel=1e-3)
        on_call(monkeypatch, Stepper, "step", 4, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(out=tmp_path / "broken")
        assert_same_run(train(out=tmp_path / "broken"), whole)
        return whole

    return check
