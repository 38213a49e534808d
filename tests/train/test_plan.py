import math
import random

import numpy as np
import pytest

from vit.train.config import OptimConfig
from vit.train.optim import Schedule
from vit.train.plan import BatchPlan, TokenPlan, accumulation_for
from vit.train.randomness import uniform


@pytest.mark.parametrize("seed", range(25))
def test_each_epoch_holds_each_sample_once_on_any_layout(seed):
    pick = random.Random(seed).randint
    length, ranks, micro_batch = pick(1, 60), pick(1, 5), pick(1, 12)
    batch = pick(ranks, 90)
    plan, passes = BatchPlan(length, batch, seed), accumulation_for(batch, ranks, micro_batch)
    seen = []
    for step in range(math.ceil(3 * length / batch)):
        shares = [plan.share(step, rank, ranks, passes) for rank in range(ranks)]
        assert {len(share) for share in shares} == {passes}
        for piece in (piece for share in shares for piece in share):
            assert 1 <= len(piece) <= max(micro_batch, 2)
            seen += zip(piece.epochs.tolist(), piece.samples.tolist(), strict=True)
        assert len(seen) == (step + 1) * batch
    assert sorted(seen)[: 3 * length] == list(np.ndindex(3, length))


def test_epochs_and_seeds_are_shuffled_differently():
    orders = [BatchPlan(50, 50, seed).draw(epoch).samples for seed, epoch in np.ndindex(2, 2)]
    assert len({tuple(order) for order in orders}) == 4


def test_random_numbers_are_uniform_and_unrelated():
    keys = [(0, "a", 0), (1, "a", 0), (0, "b", 0), (0, "a", 1)]
    columns = np.hstack([uniform(*key, np.arange(20_000), 3) for key in keys])
    assert np.abs(columns.mean(axis=0) - 0.5).max() < 0.01
    with_neighbours = np.hstack([columns[1:], columns[:-1]])
    assert np.abs(np.corrcoef(with_neighbours.T) - np.eye(24)).max() < 0.03


def test_the_papers_schedule_and_a_shortened_one():
    config = OptimConfig(base_lr=1.5e-4, warmup_epochs=40, max_warmup=0.05)
    paper = Schedule.of(config, 4096, steps=1600 * 312, steps_per_epoch=312)
    rates = [paper.rate(epoch * 312) for epoch in (20, 40, 820, 1600)]
    assert rates == pytest.approx([1.2e-3, 2.4e-3, 1.2e-3, 0], rel=1e-3)
    assert Schedule.of(config, 4096, steps=200, steps_per_epoch=312).warmup_steps == 10
    straight = Schedule(peak=5, floor=1, warmup_steps=10, steps=110, decay="linear")
    assert [straight.rate(step) for step in (4, 10, 35, 110)] == [2.5, 5, 4, 1]


@pytest.mark.parametrize("seed", range(10))
def test_token_batches_cover_each_epoch_once_within_their_budget(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 30, (random.integers(200, 900), 1)) + random.integers(0, 3, (1, 2))
    tokens = int(random.integers(20, 200))
    plan = TokenPlan(lengths, tokens, seed)
    draws = [plan.draw(step).samples for step in range(2 * plan.steps_per_epoch)]
    first, second = draws[: plan.steps_per_epoch], draws[plan.steps_per_epoch :]
    for epoch in (first, second):
        assert sorted(np.concatenate(epoch)) == list(range(len(lengths)))
        padded = [len(samples) * lengths[samples].max() for samples in epoch]
        assert all(size <= tokens or len(s) == 1 for size, s in zip(padded, epoch, strict=True))
        assert sum(padded) < 1.1 * lengths.max(axis=1).sum()
    assert list(map(list, first)) != list(map(list, second))
    shares = [TokenPlan(lengths, tokens, seed).share(7, rank, 3, 2) for rank in range(3)]
    assert sorted(n for share in shares for draw in share for n in draw.samples) == sorted(draws[7])
