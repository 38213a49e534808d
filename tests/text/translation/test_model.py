import itertools
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.marian import marian
from tests.helpers import randomised
from vit.core.dropout import dropout
from vit.core.inference import HAS_ONEDNN
from vit.data.dataset import Indices
from vit.text.loss import token_loss
from vit.text.translation.config import Search, TranslatorConfig
from vit.text.translation.data.corpus import Corpus
from vit.text.translation.model import EncoderDecoder
from vit.text.translation.search import beam_search
from vit.text.translation.tokenizer import END, PAD, START
from vit.torch_private import HAS_CPU_BF16

MARIAN_NAMES = {
    r"coder\.": "coder.layers.",
    r"\.attn": ".self_attn",
    "cross_attn": "encoder_attn",
    r"\.proj": ".out_proj",
    "norm1": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "norm2": "final_layer_norm",
    r"mlp\.": "",
    "embedding": "shared",
}


def toy(vocabulary=30, **options):
    config = TranslatorConfig(width=16, depth=2, heads=2, vocabulary=vocabulary, **options)
    return randomised(EncoderDecoder(config), std=0.5)


def sentences(count, vocabulary=30, seed=0):
    random = np.random.default_rng(seed)
    return [
        [*random.integers(END + 1, vocabulary, random.integers(1, 9)).tolist(), END]
        for _ in range(count)
    ]


@torch.no_grad()
def log_probs(model, source, ids):
    """Of each next token, with no cache."""
    states = model(torch.tensor([source]), torch.tensor([[START, *ids]]))
    return model.logits(states)[0].log_softmax(dim=-1)


def score(model, source, ids, length_penalty):
    total = log_probs(model, source, ids)[range(len(ids) + 1), [*ids, END]].sum().item()
    return total / ((5 + len(ids) + 1) / 6) ** length_penalty


def test_the_model_and_its_loss_equal_transformers_marian():
    model = toy(norm_eps=1e-5)
    peer, weights = marian(model.config).eval(), {}
    for name, tensor in model.state_dict().items():
        for ours, theirs in MARIAN_NAMES.items():
            name = re.sub(ours, theirs, name)
        parts = "qkv" if "qkv" in name else "-"
        for part, rows in zip(parts, tensor.chunk(len(parts)), strict=True):
            weights[name.replace("qkv", f"{part}_proj")] = rows
    outcome = peer.model.load_state_dict(weights, strict=False)
    assert not outcome.unexpected_keys and all("embed_" in key for key in outcome.missing_keys)
    for side in (peer.model.encoder, peer.model.decoder):
        # Marian has all the sines first, and the paper interleaves them with the cosines.
        table = side.embed_positions.weight.data
        table.copy_(side.embed_positions.create_weight().unflatten(1, (2, -1)).mT.flatten(1))

    pairs = list(zip(sentences(6), sentences(6, seed=1), strict=True))
    batch = Corpus.of(pairs).load(Indices.of(range(6))).tensors
    source, target, scored = batch["source"], batch["target"], batch["scored"]
    assert batch["labels"].tolist() == [token for _, ids in pairs for token in ids]
    expected = peer(source, source != PAD, target).logits.flatten(0, 1)[scored]
    states = model(source, target).flatten(0, 1)[scored]
    torch.testing.assert_close(model.logits(states), expected, atol=1e-4, rtol=1e-4)

    ours = token_loss(states, model.embedding.weight, batch["labels"], 0.1)
    theirs = F.cross_entropy(expected, batch["labels"], reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(ours, theirs)
    (3 * ours + 3 * theirs).backward()
    gradients = model.embedding.weight.grad, peer.model.shared.weight.grad
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_loss_holds_in_half_precision_even_for_a_hopeless_label(dtype):
    torch.manual_seed(0)
    inputs = (3 * torch.randn(50, 16)).requires_grad_(), torch.randn(99, 16).requires_grad_()
    labels = (inputs[0] @ inputs[1].T).argmin(dim=1)
    with torch.autocast("cpu", dtype):
        ours = token_loss(*inputs, labels, 0.1)
    exact = F.cross_entropy(inputs[0] @ inputs[1].T, labels, reduction="sum", label_smoothing=0.1)
    assert ours.item() == pytest.approx(exact.item(), rel=2e-3)
    for got, wanted in zip(*(torch.autograd.grad(x, inputs) for x in (ours, exact)), strict=True):
        assert (got - wanted).norm() < 0.03 * wanted.norm()


def test_dropout_keeps_the_mean_and_follows_torchs_seed():
    ones = torch.ones(999, 201)
    torch.manual_seed(0)
    first, second = dropout(ones, 0.3), dropout(ones, 0.3)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.005)
    torch.manual_seed(0)
    assert dropout(ones, 0.3).equal(first)


@pytest.mark.parametrize("options", [{}, {"norm": "pre", "positions": "rotary"}])
def test_cached_search_scores_as_the_uncached_model_does(options):
    model, sources = toy(**options), sentences(4)
    results = beam_search(model, sources, Search(3, n_best=3), [9, 4, 12, 6])
    for source, found in zip(sources, results, strict=True):
        expected = [score(model, source, ids, 0.6) for _, ids in found]
        assert [hypothesis.score for hypothesis in found] == pytest.approx(expected, abs=1e-4)
        assert len({tuple(ids) for _, ids in found}) == 3


@pytest.mark.parametrize("vocabulary", [8, 3001])
def test_a_beam_of_one_is_greedy(vocabulary):
    model, sources = toy(vocabulary), sentences(5, vocabulary)
    for source, (found,) in zip(
        sources, beam_search(model, sources, Search(1), [7] * 5), strict=True
    ):
        ids = []
        while len(ids) < 6:
            first = END if ids else END + 1
            if (token := first + log_probs(model, source, ids)[-1, first:].argmax().item()) == END:
                break
            ids.append(token)
        assert found.ids == ids


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.5), ("int8", 0.5)])
def test_packed_weights_give_the_same_scores(monkeypatch, precision, tolerance):
    monkeypatch.setattr("vit.core.inference.MIN_PREPACKED_WEIGHTS", 1)
    model, sources = toy(200).optimize_for_inference(torch.device("cpu"), precision), sentences(3)
    for source, (found,) in zip(
        sources, beam_search(model, sources, Search(), [5] * 3), strict=True
    ):
        assert found.score == pytest.approx(score(toy(200), source, found.ids, 0.6), abs=tolerance)
    if HAS_ONEDNN and (precision != "bf16" or HAS_CPU_BF16):
        assert model.unembed.prepacked and model.decoder[0].mlp.fc1.product.prepacked


def test_batched_equals_one_at_a_time():
    model, sources, search = toy(), sentences(9), Search(4, n_best=2)
    limits = [len(source) + 2 for source in sources]
    together = beam_search(model, sources, search, limits)
    for source, limit, found in zip(sources, limits, together, strict=True):
        (alone,) = beam_search(model, [source], search, [limit])
        assert [h.ids for h in found] == [h.ids for h in alone]
        assert [h.score for h in found] == pytest.approx([h.score for h in alone], abs=1e-4)


@pytest.mark.parametrize("length_penalty", [0, 0.6, 3])
def test_a_wide_beam_equals_exhaustive_search(length_penalty):
    model, sources = toy(7), sentences(3, 7)
    everything = [list(ids) for n in (1, 2, 3) for ids in itertools.product((4, 5, 6), repeat=n)]
    results = beam_search(model, sources, Search(36, length_penalty, n_best=5), [4] * 3)
    for source, found in zip(sources, results, strict=True):
        ranked = sorted(everything, key=lambda ids: -score(model, source, ids, length_penalty))
        assert [ids for _, ids in found] == ranked[:5]
