import math
import random

import numpy as np
import pytest

from vit.data.randomness import uniform
from vit.data.samplers import BatchSampler, TokenBatchSampler, accumulation_for
from vit.train.config import OptimConfig
from vit.train.optim.schedule import Schedule


@pytest.mark.parametrize("seed", range(25))
def test_each_epoch_holds_each_sample_once_on_any_layout(seed):
    pick = random.Random(seed).randint
    length, ranks, micro_batch = pick(1, 60), pick(1, 5), pick(1, 12)
    batch = pick(ranks, 90)
    sampler, accumulation = (
        BatchSampler(length, batch, seed),
        accumulation_for(batch, ranks, micro_batch),
    )
    seen = []
    for step in range(math.ceil(3 * length / batch)):
        shards = [sampler.shard(step, rank, ranks, accumulation) for rank in range(ranks)]
        assert {len(shard) for shard in shards} == {accumulation}
        for piece in (piece for shard in shards for piece in shard):
            assert 1 <= len(piece) <= max(micro_batch, 2)
            seen += zip(piece.epochs.tolist(), piece.samples.tolist(), strict=True)
        assert len(seen) == (step + 1) * batch
    assert sorted(seen)[: 3 * length] == list(np.ndindex(3, length))


def test_epochs_and_seeds_are_shuffled_differently():
    orders = [BatchSampler(50, 50, seed).indices(epoch).samples for seed, epoch in np.ndindex(2, 2)]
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
    rates = [paper.lr(epoch * 312) for epoch in (20, 40, 820, 1600)]
    assert rates == pytest.approx([1.2e-3, 2.4e-3, 1.2e-3, 0], rel=1e-3)
    assert Schedule.of(config, 4096, steps=200, steps_per_epoch=312).warmup_steps == 10
    straight = Schedule(peak=5, floor=1, warmup_steps=10, steps=110, decay="linear")
    assert [straight.lr(step) for step in (4, 10, 35, 110)] == [2.5, 5, 4, 1]


@pytest.mark.parametrize("seed", range(10))
def test_token_batches_cover_each_epoch_once_within_their_budget(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 30, (random.integers(200, 900), 1)) + random.integers(0, 3, (1, 2))
    tokens = int(random.integers(20, 200))
    sampler = TokenBatchSampler(lengths, tokens, seed)
    steps = [sampler.indices(step).samples for step in range(2 * sampler.steps_per_epoch)]
    first, second = steps[: sampler.steps_per_epoch], steps[sampler.steps_per_epoch :]
    for epoch in (first, second):
        assert sorted(np.concatenate(epoch)) == list(range(len(lengths)))
        padded = [len(samples) * lengths[samples].max() for samples in epoch]
        assert all(size <= tokens or len(s) == 1 for size, s in zip(padded, epoch, strict=True))
        assert sum(padded) < 1.1 * lengths.max(axis=1).sum()
    assert list(map(list, first)) != list(map(list, second))
    shards = [TokenBatchSampler(lengths, tokens, seed).shard(7, rank, 3, 2) for rank in range(3)]
    assert sorted(n for shard in shards for indices in shard for n in indices.samples) == sorted(
        steps[7]
    )
