"""Ranks that are forked from the test, so that they start at once and keep its patches."""

import os
import shutil
import time

import pytest
import torch
import torch.distributed as dist

import vitmae
from mae import task
from tests.helpers import assert_same_run, on_call, rows, tiny
from vit.errors import UserError
from vit.train.loop import Run
from vit.vision.data.dataset import Images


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
        return loss * (torch.nan if dist.get_rank() == 1 and sum(calls) == 2 + 3 else 1), count

    monkeypatch.setattr(task.Pretraining, "forward", poisoned)
    on_ranks(2, lambda: vitmae.pretrain(**tiny(data=photos, out=tmp_path)))
    assert [row.get("skipped") for row in rows(tmp_path)] == [None, None, 1, *5 * [None]]
    assert all(tensor.isfinite().all() for tensor in vitmae.load(tmp_path).parameters())


def test_a_rank_may_prepare_for_longer_than_a_step_may_take(
    tmp_path, photos, on_ranks, monkeypatch
):
    find_splits = task.splits_of

    def slow(*sources, **options):
        time.sleep(5 * (dist.get_rank() == 0))
        return find_splits(*sources, **options)

    monkeypatch.setattr(task, "splits_of", slow)
    settings = tiny(data=photos, out=tmp_path, train__timeout_minutes=4 / 60)
    on_ranks(2, lambda: vitmae.pretrain(**settings))
    assert len(rows(tmp_path)) == 8


@pytest.mark.parametrize(("owner", "method"), [(task.Pretraining, "forward"), (Images, "load")])
def test_one_ranks_error_ends_both_with_its_message_and_a_save(
    tmp_path, photos, on_ranks, monkeypatch, owner, method
):
    original = getattr(owner, method)

    def failing(*arguments):
        if dist.get_rank() == 1 and (tmp_path / "armed").exists():
            raise ZeroDivisionError("planted")
        return original(*arguments)

    def work():
        is_main = os.environ["RANK"] == "0"
        on_call(
            monkeypatch, Run, "_finish_step", 3, lambda *_: is_main or (tmp_path / "armed").touch()
        )
        with pytest.raises(UserError if is_main else ZeroDivisionError):
            vitmae.pretrain(**tiny(data=photos, out=tmp_path / "run"))

    monkeypatch.setattr(owner, method, failing)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: time.sleep(100))  # as under NCCL
    start = time.monotonic()
    on_ranks(2, work)
    assert time.monotonic() - start < 30
    assert (tmp_path / "run/checkpoints/step-00000003.safetensors").exists()


def test_an_evaluation_that_fails_on_one_rank_costs_no_training(
    tmp_path, photos, held_out, on_ranks, monkeypatch
):
    def work():
        if os.environ["RANK"] == "1":
            on_call(monkeypatch, task.Pretraining, "eval_step", 2, lambda *_: 1 / 0)
        vitmae.pretrain(**tiny(data=photos, val=held_out, out=tmp_path, train__eval_every=4))

    on_ranks(2, work)
    assert [row["step"] for row in rows(tmp_path) if "val_loss" in row] == [8]


def test_a_rank_that_hangs_in_an_evaluation_is_given_the_timeout(
    tmp_path, photos, on_ranks, monkeypatch
):
    def work():
        if os.environ["RANK"] == "0":
            monkeypatch.setattr(task.Pretraining, "pictures", lambda _: time.sleep(4))
        with pytest.raises(UserError, match="died, hung or cannot be reached"):
            vitmae.pretrain(**tiny(data=photos, out=tmp_path, train__timeout_minutes=2 / 60))

    on_ranks(2, work)
    assert (tmp_path / "checkpoints/step-00000008.safetensors").exists()
