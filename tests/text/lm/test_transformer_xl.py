import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import vitmae
from tests.helpers import randomised
from vit import UserError
from vit.core.attention import Attention
from vit.core.masks import MaskSpec
from vit.core.positions import rope_1d
from vit.text.lm.config import LanguageConfig, Sampling
from vit.text.lm.model import LanguageModel
from vit.text.lm.predict import continued
from vit.text.lm.vocabulary import learn_vocabulary

SHAPE = {"width": 16, "depth": 2, "heads": 2, "vocabulary": 257, "context": 4, "memory": 6}


def random_model(**changes):
    config = LanguageConfig(**SHAPE | {"positions": "relative"} | changes)
    return randomised(LanguageModel(config, learn_vocabulary(["a"], 257, False)))


@pytest.mark.parametrize(("batch", "queries", "keys"), [(1, 1, 1), (1, 1, 7), (1, 2, 2), (3, 4, 9)])
@pytest.mark.parametrize("is_training", [True, False])
def test_attention_follows_the_formula(batch, queries, keys, is_training):
    layer, x = randomised(Attention(8, 2, relative=True)), torch.randn(batch, keys, 8)
    q, k, v = layer.qkv(x).view(batch, keys, 3, 2, 4).unbind(2)
    u, w = layer.relative.u.view(2, 4), layer.relative.v.view(2, 4)
    rates, rows = 10_000 ** -(torch.arange(0, 8, 2) / 8), []
    for i in range(keys - queries, keys):
        scores = []
        for j in range(i + 1):
            r = layer.relative.proj(torch.cat([((i - j) * rates).sin(), ((i - j) * rates).cos()]))
            scores.append(((q[:, i] + u) * k[:, j] + (q[:, i] + w) * r.view(2, 4)).sum(-1) / 2)
        rows.append(torch.einsum("jbh,bjhe->bhe", torch.stack(scores).softmax(0), v[:, : i + 1]))
    with torch.set_grad_enabled(is_training):
        found = layer(
            x, mask=MaskSpec(causal=True), distances=rope_1d(keys, 8), first=keys - queries
        )
    torch.testing.assert_close(found, layer.proj(torch.stack(rows, 1).flatten(2)))


def test_a_memory_that_holds_everything_equals_one_long_segment():
    tokens = torch.randint(257, (2, 11))
    long = random_model(context=12, memory=0)(tokens)
    torch.testing.assert_close(random_model(memory=8)(tokens), long)


def test_no_gradient_flows_into_the_memory():
    model = random_model()
    model.states(torch.arange(8)[None])[:, 4:].square().sum().backward()
    assert model.embedding.weight.grad[:8].any(dim=1).tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize("memory", [None, 0, 13])
def test_evaluation_equals_one_pass_over_the_whole_text(tmp_path, memory):
    text = "".join(np.random.default_rng(0).choice(list("abcdefg "), 701)) + "\n"
    (tmp_path / "text").write_text(text)
    model = random_model()
    ids = torch.tensor(model.vocabulary.encode("\n" + text))
    found = vitmae.evaluate(model, tmp_path / "text", memory=memory, batch_size=3)
    assert found["count"] == len(ids) - 1
    if memory != 0:
        loss = F.cross_entropy(model.with_memory(memory)(ids[None, :-1])[0], ids[1:])
        assert found["loss"] == pytest.approx(loss.item(), rel=1e-6)


@pytest.mark.parametrize("prompt", [1, 4, 9])
def test_generating_past_the_context_equals_the_segments_of_training(prompt):
    model, ids = random_model(), list(range(prompt))
    ids += continued(model, ids, 20, Sampling(temperature=0))
    assert model(torch.tensor([ids[:-1]]))[0, prompt - 1 :].argmax(dim=1).tolist() == ids[prompt:]


def test_a_memory_needs_relative_positions():
    with pytest.raises(UserError, match="positions relative"):
        vitmae.generate(random_model(positions="rotary", memory=0), "a", memory=4)


def test_a_run_resumes_exactly_and_is_the_same_on_two_ranks(assert_resumes_and_shares, numbers):
    train = {"steps": 6, "batch_size": 4, "log_every": 1, "precision": "fp32", "device": "cpu"}
    data = {"data": numbers / "train.en", "val": numbers / "val.en"}
    run = assert_resumes_and_shares(
        partial(vitmae.train_lm, "xl-tiny", **data, model=SHAPE, train=train)
    )
    assert run.metrics["val_loss"] < math.log(257)
    assert vitmae.evaluate(run, data["val"])["loss"] == pytest.approx(run.metrics["val_loss"])


def test_training_sequences_fill_the_memory():
    config = random_model(memory=30).config
    assert config.longest(None) == 36
    with pytest.raises(UserError, match="at least 34"):
        config.longest(16)
