import gzip
import math
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import vitmae
from tests.helpers import NUMBERS, assert_same_run, command, randomised
from vit.core.cache import BlockCache, KVCache
from vit.data.dataset import Indices
from vit.text.lm.config import LanguageConfig, Sampling
from vit.text.lm.dataset import LMDataset
from vit.text.lm.model import LanguageModel
from vit.text.lm.predict import sampling_probs
from vit.text.lm.task import LanguageModelling
from vit.text.lm.vocabulary import learn_vocabulary

LINES = [f"{a} is {b} in German." for a, b in NUMBERS.items()]
SHAPE = {"width": 32, "depth": 2, "heads": 2, "context": 32}


def settings(**train):
    loop = {"steps": 150, "batch_size": 16, "precision": "fp32", "device": "cpu"} | train
    return {"model": SHAPE | {"vocabulary": 320}, "train": loop, "optim": {"lr": 0.01}}


def toy(objective="causal", **options):
    vocabulary = learn_vocabulary(LINES, 300, objective == "masked")
    config = LanguageConfig(**SHAPE, objective=objective, vocabulary=len(vocabulary), **options)
    return randomised(LanguageModel(config, vocabulary))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
    for name, count in (("train", 400), ("val", 50)):
        (folder / name).write_bytes("".join(f"{x}\n" for x in random.choice(LINES, count)).encode())
    return {"data": folder / "train", "val": folder / "val"}


@pytest.fixture(scope="module")
def causal(tmp_path_factory, text):
    return vitmae.train_lm(out=tmp_path_factory.mktemp("causal"), **text, **settings())


@pytest.fixture(scope="module")
def masked(tmp_path_factory, text):
    out = tmp_path_factory.mktemp("masked")
    return vitmae.train_lm("bert-tiny", out=out, **text, **settings(steps=300))


def as_saved(peer, vocabulary, folder):
    randomised(peer).save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(vocabulary.content)
    return vitmae.load(folder)


def test_gpt2_gives_transformers_logits_and_greedy_text(tmp_path):
    vocabulary = toy().vocabulary
    shape = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32, "eos_token_id": 0}
    peer = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(vocabulary), **shape)
    )
    model, ids = as_saved(peer, vocabulary, tmp_path), torch.tensor([vocabulary.encode("one is")])
    torch.testing.assert_close(model(ids), peer(ids).logits, rtol=1e-4, atol=1e-4)
    expected = peer.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :].tolist()
    written = "".join(vitmae.generate(tmp_path, "one is", 12, temperature=0))
    assert written.rstrip("\ufffd") == vocabulary.decode(expected).rstrip("\ufffd")


def test_bert_gives_transformers_logits_loss_and_gradients(tmp_path):
    vocabulary = toy("masked").vocabulary
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), intermediate_size=48, **shape)
    model = as_saved(peer := transformers.BertForMaskedLM(config), vocabulary, tmp_path)
    data = LMDataset(np.arange(3, 99), vocabulary, True, 24, seed=0)
    batch = data.load(Indices.of([0, 1])).tensors
    labels = torch.full((2, 24), -100).scatter(1, batch["positions"], batch["labels"])
    theirs, (loss, count) = (
        peer(batch["tokens"], labels=labels),
        LanguageModelling(model, data)(batch),
    )
    (theirs.loss + loss / count).backward()
    ours = model(batch["tokens"]), loss / count, model.bias.grad, model.embedding.weight.grad
    # Theirs keeps token 0 for padding, with no gradient as an input.
    expected = theirs.logits, theirs.loss, peer.cls.predictions.bias.grad
    torch.testing.assert_close(ours[:3], expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours[3][1:], peer.get_input_embeddings().weight.grad[1:])


@pytest.mark.parametrize("positions", ["sincos", "learned", "rotary"])
@pytest.mark.parametrize("window", [None, 3])
@torch.no_grad()
def test_cached_equals_uncached(positions, window):
    model, tokens = toy(positions=positions, window=window), torch.randint(250, (2, 12))
    caches = [BlockCache(KVCache(12)) for _ in model.blocks]
    parts = [model.states(part, caches) for part in tokens.split([5, 1, 1, 4, 1], dim=1)]
    torch.testing.assert_close(torch.cat(parts, 1), model.states(tokens), rtol=1e-4, atol=1e-5)


def test_a_mask_takes_the_place_of_one_word_and_its_space():
    vocabulary = toy("masked").vocabulary
    *start, _, end = vocabulary.encode("one is eins in German.")
    assert vocabulary.encode("one is eins in [MASK].") == [
        *start,
        vocabulary.special_tokens["[MASK]"],
        end,
    ]


def test_fifteen_percent_are_hidden_80_10_10_and_never_a_mark():
    vocabulary = toy("masked").vocabulary
    ids = np.random.default_rng(0).integers(3, 290, 100_000)
    ids[::10] = vocabulary.special_tokens["[SEP]"]
    batch = LMDataset(ids, vocabulary, True, 102).load(Indices.of(range(1000))).tensors
    assert batch["labels"].shape == (1000, 15) and batch["labels"].min() >= 3
    shown = batch["tokens"].gather(1, batch["positions"])
    shares = [
        (shown == x).float().mean() for x in (vocabulary.special_tokens["[MASK]"], batch["labels"])
    ]
    assert shares == pytest.approx([0.8, 0.1], abs=0.015)
    restored = batch["tokens"].scatter(1, batch["positions"], batch["labels"])
    assert restored[:, 1:-1].flatten().tolist() == ids.tolist()


@pytest.mark.parametrize("total", [1, 5, 8, 9, 30])
def test_held_out_text_has_each_token_scored_once(total):
    data = LMDataset(np.arange(total + 1), toy().vocabulary, False, 8)
    batch = data.load(Indices.of(range(len(data)))).tensors
    assert batch["labels"][batch["counted"]].tolist() == list(range(1, total + 1))
    assert torch.equal(batch["tokens"] + 1, batch["labels"])


@pytest.mark.parametrize("options", [{"top_k": 7}, {"top_p": 0.6}, {"top_k": 9, "top_p": 0.8}, {}])
def test_sampling_chances_are_transformers(options):
    torch.manual_seed(0)
    logits = 2 * torch.randn(50)
    expected = transformers.TopKLogitsWarper(options.get("top_k", 50))(None, logits[None] / 0.7)
    expected = transformers.TopPLogitsWarper(options.get("top_p", 1.0))(None, expected)
    found = sampling_probs(logits, Sampling(temperature=0.7, **options))
    torch.testing.assert_close(found, expected[0].softmax(0))


def test_a_causal_model_learns_and_its_scores_follow_their_formulas(causal, text, tmp_path):
    metrics, model = causal.metrics, vitmae.load(causal.model)
    assert metrics["val_loss"] < metrics["val_unigram_loss"] / 4
    train, val = (model.vocabulary.encode("\n" + path.read_text()) for path in text.values())
    counts, total = Counter(train), len(train) + len(model.vocabulary)
    unigram = np.mean([-math.log((counts[token] + 1) / total) for token in val[1:]])
    assert metrics["val_unigram_loss"] == pytest.approx(unigram)

    (tmp_path / "short").write_text(f"{LINES[0]}\n")
    ids = torch.tensor(model.vocabulary.encode(f"\n{LINES[0]}\n"))
    loss = F.cross_entropy(model(ids[None, :-1])[0], ids[1:]).item()
    expected = {"loss": loss, "perplexity": math.exp(loss), "count": len(ids) - 1}
    assert vitmae.evaluate(causal.model, tmp_path / "short") == pytest.approx(expected, rel=1e-4)


def test_generate_streams_and_follows_its_seed(causal, capsys):
    flags = ["--model", causal.folder, "five is", "--temperature", 0, "--max_tokens", 4]
    shown = subprocess.run(command("generate", *flags), capture_output=True, check=True).stdout
    assert shown.decode() == "five is fünf in German.\n"
    model = vitmae.load_language_model(causal.model)
    texts = ["".join(vitmae.generate(model, "", seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert "end of the model's context" in capsys.readouterr().err


def test_a_masked_model_learns_and_fills_a_mask(masked, text):
    assert masked.metrics["val_loss"] < masked.metrics["val_unigram_loss"] / 2
    assert vitmae.evaluate(masked.model, text["val"])["accuracy"] == masked.metrics["val_accuracy"]
    flags = ["--model", masked.folder, "three is drei in [MASK].", "--top", 3]
    shown = subprocess.run(command("fill-mask", *flags), capture_output=True, check=True).stdout
    tokens, probs = zip(*(line.split("\t") for line in shown.decode().splitlines()), strict=True)
    assert (len(tokens), tokens[0], probs) == (3, "German", tuple(sorted(probs, reverse=True)))


def test_mistakes_get_messages(causal, masked, pretrained, tmp_path):
    (tmp_path / "blank").write_text(" \n\n")
    (tmp_path / "latin").write_bytes("a\nfünf\n".encode("latin-1"))
    for call, arguments, message in [
        (vitmae.generate, (causal.model, "one " * 40), "context of 32 has room for 31"),
        (vitmae.generate, (masked.model, "one"), "fill-mask"),
        (vitmae.generate, (pretrained, "one"), "not a GPT-2"),
        (vitmae.fill_mask, (causal.model, "[MASK]"), "generate"),
        (vitmae.fill_mask, (masked.model, "one [mask]"), "once"),
        (vitmae.evaluate, (causal.model, tmp_path / "blank"), "no text"),
        (vitmae.evaluate, (causal.model, tmp_path / "latin"), "line 2 .* --encoding"),
        (vitmae.export, (causal.model, "onnx", tmp_path / "x"), "no export to onnx"),
    ]:
        with pytest.raises(vitmae.UserError, match=message):
            call(*arguments)


def test_text_scores_the_same_however_it_is_saved(causal, text, tmp_path):
    content = text["val"].read_text().rstrip().replace("\n", "\r\n").replace("ü", "u\u0308")
    (path := tmp_path / "val.txt.gz").write_bytes(gzip.compress(content.encode("utf-16")))
    assert vitmae.evaluate(causal.model, path) == vitmae.evaluate(causal.model, text["val"])


def test_two_ranks_learn_what_one_does(text, tmp_path):
    options = text | settings(steps=3, log_every=1)
    one, two = (
        vitmae.train_lm("bert-tiny", out=tmp_path / str(n), devices=n, **options) for n in (1, 2)
    )
    assert two.metrics == pytest.approx(one.metrics, rel=1e-3)


def test_init_goes_on_gently_from_either_kind_and_a_run_resumes(masked, text, tmp_path):
    train = {"steps": 4, "save_every": 2, "precision": "fp32", "device": "cpu"}
    options = {"init": masked.model, "train": train, "model": {"dropout": 0.1}, **text}
    run = vitmae.train_lm(out=tmp_path / "whole", **options)
    assert run.metrics["val_loss"] == pytest.approx(masked.metrics["val_loss"], abs=0.02)
    ignored = shutil.ignore_patterns("model", "step-00000004*")
    vitmae.train_lm(out=shutil.copytree(run.folder, tmp_path / "cut", ignore=ignored), **options)
    assert_same_run(tmp_path / "cut", run.folder)
