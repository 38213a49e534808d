"""Ranks that are forked from the test, so that they start at once and keep its patches."""

import multiprocessing
import os
import shutil
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import vitmae
from mae import task
from tests.helpers import assert_same_run, rows, tiny
from vit.runtime import distributed


@pytest.fixture
def on_ranks(tmp_path_factory):
    def run(count, work):
        def rank(number):
            torch.set_num_threads(1)
            os.environ |= {"RANK": str(number), "WORLD_SIZE": str(count)}
            os.environ[distributed.RENDEZVOUS_VARIABLE] = meeting.as_uri()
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


def cut_at_step_5(run, copy):
    return shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model", "*8.safetensors"))


def test_a_run_resumes_with_other_ranks_and_workers(tmp_path, pretrained, on_ranks):
    run = cut_at_step_5(pretrained, tmp_path / "run")
    on_ranks(4, lambda: vitmae.pretrain(run / "config.yaml", out=run, train={"workers": 1}))
    assert rows(run) == [pytest.approx(row, abs=1e-4) for row in rows(pretrained)]
    assert rows(run)[-1]["val_count"] == 5


def test_three_ranks_resume_bit_for_bit(tmp_path, photos, on_ranks):
    settings = tiny(data=photos, train__save_every=5, train__batch_size=12, train__micro_batch=2)
    on_ranks(3, lambda: vitmae.pretrain(out=tmp_path / "whole", **settings))
    run = cut_at_step_5(tmp_path / "whole", tmp_path / "cut")
    on_ranks(3, lambda: vitmae.pretrain(out=run, **settings))
    assert_same_run(run, tmp_path / "whole")


def test_a_nan_on_one_rank_makes_all_skip_the_step(tmp_path, photos, on_ranks, monkeypatch):
    forward, calls = task.Pretraining.forward, []

    def poisoned(self, batch):
        loss, count = forward(self, batch)
        calls.append(self.training)
        return loss * (torch.nan if dist.get_rank() == 1 and sum(calls) == 3 else 1), count

    monkeypatch.setattr(task.Pretraining, "forward", poisoned)
    on_ranks(2, lambda: vitmae.pretrain(**tiny(data=photos, out=tmp_path)))
    assert [row.get("skipped") for row in rows(tmp_path)] == [None, None, 1, *5 * [None]]
    assert all(tensor.isfinite().all() for tensor in vitmae.load(tmp_path).parameters())


def test_a_rank_may_prepare_for_longer_than_a_step_may_take(
    tmp_path, photos, on_ranks, monkeypatch
):
    find_splits = task.find_splits

    def slow(*sources):
        time.sleep(5 * (dist.get_rank() == 0))
        return find_splits(*sources)

    monkeypatch.setattr(distributed, "STEP_TIMEOUT", timedelta(seconds=4))
    monkeypatch.setattr(task, "find_splits", slow)
    on_ranks(2, lambda: vitmae.pretrain(**tiny(data=photos, out=tmp_path)))
    assert len(rows(tmp_path)) == 8
