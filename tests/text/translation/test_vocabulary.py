# ruff: noqa: RUF001
import random

import numpy as np
import pytest
import sacrebleu

from tests.helpers import number_pairs, write_pairs
from vit import UserError
from vit.text import sampling
from vit.text.translation.data import corpus
from vit.text.translation.data.corpus import cached_corpus, cached_tokenizer
from vit.text.translation.data.pairs import ParallelText
from vit.text.translation.metrics import corpus_scores
from vit.text.translation.pieces import in_pieces
from vit.text.translation.tokenizer import learn_tokenizer


@pytest.fixture(scope="module")
def vocabulary():
    return learn_tokenizer([*number_pairs(50), ("Hello, world!", "你好，世界！")], 400)


@pytest.mark.parametrize("text", ["你好，世界！", "ﬁve ½ Ａ😀 naïve", "a\tb"])
def test_any_text_makes_the_round_trip(vocabulary, text):
    assert vocabulary.decode(vocabulary.encode([text])[0]) == text


def test_no_line_break_or_escape_is_ever_spelled(vocabulary):
    assert vocabulary.decode(vocabulary.encode(["a\nb\rc\u2028d\x1be"])[0]) == "a b c d e"


def test_a_vocabulary_too_small_for_the_characters_is_refused():
    with pytest.raises(UserError, match=r"characters alone need 2\d\d"):
        learn_tokenizer(number_pairs(50), 100)


def test_the_vocabulary_samples_the_whole_text_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1000)
    sample = [
        int(source) for source, _ in sampling.even_sample((f"{n:05}", "hello") for n in range(9999))
    ]
    assert 50 <= len(sample) <= 100 and len(set(np.diff(sample))) == 1 and sample[-1] > 9800


def test_the_cache_is_reused_until_the_text_changes(tmp_path, monkeypatch, capsys):
    def prepare(pairs):
        text = ParallelText(write_pairs(tmp_path / "t", pairs), "en", "de")
        vocabulary = cached_tokenizer(text, 37_000)
        data = cached_corpus(text, vocabulary, 20)
        assert isinstance(data.ids, np.memmap)
        return [tuple(map(vocabulary.decode, data.pair(n))) for n in range(len(data))]

    pairs = number_pairs(30, seed=5)
    for _ in range(2):
        assert prepare([*pairs, ("one " * 30, "eins")]) == pairs
        said = capsys.readouterr().err
        assert "in place of 37,000" in said
        assert "1 over model.max_length, 20 tokens (first at line 31)" in said
        monkeypatch.setattr(corpus, "learn_tokenizer", None)
        monkeypatch.setattr(corpus, "encode_pairs", None)
    monkeypatch.undo()
    assert prepare([*pairs[::-1], ("one " * 30, "eins")]) == pairs[::-1]


@pytest.mark.parametrize("seed", range(10))
def test_pieces_fit_and_lose_nothing(vocabulary, seed):
    chance = random.Random(seed)
    words = ["one", " two", ". ", "Three", ", ", "你好", "。", "！", "😀", " ", '" ', "x" * 30]
    text, limit = "".join(chance.choices(words, k=300)), chance.randrange(6, 40)
    pieces = list(in_pieces(text, vocabulary, limit))
    assert max(map(len, pieces)) <= limit
    assert "".join(map(vocabulary.decode, pieces)).replace(" ", "") == text.replace(" ", "")


def test_a_paragraph_is_cut_between_its_sentences(vocabulary):
    sentences = ['He said "go."', "J. Smith paid 3.50, e.g. on 1. Mai!", "你好。", "世界！"]
    pieces = in_pieces(" ".join(sentences), vocabulary, 99)
    assert list(map(vocabulary.decode, pieces)) == sentences


def test_bleu_suits_the_language_and_refuses_unequal_lists():
    ours, references = ["我喜欢吃苹果和香蕉。"], ["我喜欢吃苹果和梨。"]
    scores = corpus_scores(ours, references, "zh-CN")
    assert scores["bleu"] == sacrebleu.corpus_bleu(ours, [references], tokenize="zh").score > 50
    assert scores["chrf"] == sacrebleu.corpus_chrf(ours, [references]).score
    assert "tok:zh" in scores["bleu_signature"]
    with pytest.raises(UserError, match="1 translations and 2 references"):
        corpus_scores(ours, 2 * ours, "de")
