import shutil
import subprocess

import numpy as np
import pytest
import sacrebleu
import torch

import vitmae
from tests.helpers import (
    assert_same_run,
    command,
    losses,
    number_pairs,
    rows,
    tiny_text,
    write_pairs,
)
from vit import UserError
from vit.text.translation.alignment import cross_attention
from vit.text.translation.model import EncoderDecoder
from vit.text.translation.settings import TranslationConfig
from vit.train.optim.schedule import Schedule
from vitmae.settings import resolve

SOURCES, REFERENCES = map(list, zip(*number_pairs(21, seed=1), strict=True))


def test_a_run_learns_and_reports(translator):
    final = rows(translator)[-1]
    assert final["val_bleu"] > 90 and final["val_count"] == 21 and final["val_loss"] < 0.3
    page = (translator / "report.html").read_text()
    assert "Held-out BLEU" in page and "alignment, step 200" in page and "zwei" in page


def test_evaluate_is_sacrebleu_on_what_translate_gives(translator, tmp_path):
    references = [reference.replace("zwei", "zwo") for reference in REFERENCES]
    data = write_pairs(tmp_path / "test", [*zip(SOURCES, references, strict=True), ("one", "")])
    figures, ours = vitmae.evaluate(translator, data), vitmae.translate(translator, SOURCES)
    assert 20 < figures["bleu"] == pytest.approx(sacrebleu.corpus_bleu(ours, [references]).score)
    assert figures["chrf"] == pytest.approx(sacrebleu.corpus_chrf(ours, [references]).score)
    assert (figures["count"], figures["dropped"]) == (21, 1)
    with pytest.raises(UserError, match="from en to de only"):
        vitmae.evaluate(translator, data, source="de", target="en")


def test_a_paragraph_is_translated_in_pieces(translator):
    loaded = vitmae.load(translator)
    paragraph = " ".join(SOURCES)
    pieces = loaded.translate([paragraph, "", " "])
    assert pieces[1:] == ["", ""]
    assert len(pieces[0].split()) >= 0.9 * len(paragraph.split())
    ranked = loaded.n_best(paragraph, 3)
    assert ranked[0].translation == pieces[0]
    assert ranked[0].score >= ranked[1].score >= ranked[2].score


def test_a_pipe_gets_each_answer_before_it_sends_the_next_line(translator):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command("translate", "--model", translator), **pipes) as process:
        for line, answer in [("\n", "\n"), ("five one.\r\n", "fünf eins!\n")]:
            process.stdin.write(line.encode())
            assert process.stdout.readline().decode() == answer
        assert process.communicate("a\u2028b\rc\ntwo.".encode())[0].split(b"\n")[1:] == [
            b"zwei!",
            b"",
        ]
    assert process.returncode == 0


def test_n_best_of_a_file(translator, numbers):
    results = list(vitmae.translate_file(translator, numbers / "val.en", n_best=5))
    assert [result["source"] for result in results] == SOURCES
    for result in results:
        scores = [candidate["score"] for candidate in result["top"]]
        assert len(scores) == 5 and scores == sorted(scores, reverse=True) and scores[0] < 0


def test_the_heat_map_shows_the_alignment(translator, tmp_path):
    loaded = vitmae.load(translator)
    source, target = loaded.tokenizer.encode(["six two four.", "sechs zwei vier!"])
    weights = cross_attention(loaded.model, source, target[:-1])
    torch.testing.assert_close(weights.sum(dim=2), torch.ones(1, len(target)))
    assert weights[0].argmax(dim=1).tolist()[:3] == [0, 1, 2]
    picture = vitmae.align(translator, "six two five.", tmp_path / "map.png")
    assert (tmp_path / "map.png").exists() and np.asarray(picture).std() > 20


@pytest.mark.parametrize(
    "model", [{"norm": "post"}, {"norm": "pre", "activation": "swiglu", "positions": "learned"}]
)
def test_real_ctranslate2_gives_the_same_greedy_translations(tmp_path, numbers, model):
    import ctranslate2
    import sentencepiece

    settings = tiny_text(train__steps=30, model__depth=2, optim__lr=0.01) | {"model": model}
    run = vitmae.train_translator(data=numbers / "train", out=tmp_path / "run", **settings).folder
    ours = [vitmae.load(run).n_best(source, 1, 1, 0)[0] for source in SOURCES]
    for precision, tolerance in (("fp32", 1e-4), ("int8", 0.3)):
        folder = vitmae.export(run, "ctranslate2", tmp_path / precision, precision)
        pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
        peer, tokens = ctranslate2.Translator(str(folder)), pieces.encode(SOURCES, out_type=str)
        assert peer.compute_type.startswith("int8") == (precision == "int8")
        outputs = [result.hypotheses[0] for result in peer.translate_batch(tokens, beam_size=1)]
        scores = [sum(result.log_probs) for result in peer.score_batch(tokens, outputs)]
        same = [n for n in range(21) if ours[n].translation == pieces.decode(outputs[n])]
        assert len(same) >= (21 if precision == "fp32" else 15)
        assert max(abs(ours[n].score - scores[n]) for n in same) < tolerance


def test_a_rotary_translator_is_refused_by_ctranslate2(tmp_path, numbers):
    settings = tiny_text(train__steps=1, model__positions="rotary")
    run = vitmae.train_translator(data=numbers / "train", out=tmp_path / "run", **settings)
    with pytest.raises(UserError, match=r"model\.positions rotary"):
        vitmae.export(run.model, "ctranslate2", tmp_path / "out")


def test_a_run_resumes_bit_for_bit_without_its_cache(tmp_path, numbers, monkeypatch):
    settings = tiny_text(data=numbers / "train", val=numbers / "val", train__steps=24)
    settings |= {"train.save_every": 21, "optim.average_last": 3}
    whole = vitmae.train_translator(out=tmp_path / "whole", **settings).folder
    cut = shutil.copytree(whole, tmp_path / "cut")
    shutil.rmtree(cut / "model")
    (cut / "checkpoints/step-00000024.safetensors").unlink()
    assert vitmae.translate(cut, "one.")  # the checkpoint has the vocabulary
    monkeypatch.setenv("VITMAE_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UserError, match="vocabulary was 330"):
        vitmae.train_translator(out=cut, **settings | {"model.vocabulary": 320})
    vitmae.train_translator(out=cut, **settings)
    assert_same_run(cut, whole)
    assert not list((tmp_path / "empty").glob("vocabulary-*"))


def test_two_ranks_and_more_passes_than_pairs_learn_what_one_pass_does(tmp_path, numbers):
    settings = tiny_text(data=numbers / "train", val=numbers / "val", model__dropout=0)
    settings |= {"train.batch_size": 24, "train.steps": 4, "optim.name": "adamw"}
    one = vitmae.train_translator(out=tmp_path / "one", **settings)
    two = vitmae.train_translator(
        out=tmp_path / "two", devices=2, **settings | {"train.micro_batch": 2, "train.workers": 1}
    )
    assert losses(two.folder) == pytest.approx(losses(one.folder), rel=1e-4)
    for name in ("val_loss", "val_chrf", "val_count"):
        assert two.metrics[name] == pytest.approx(one.metrics[name], rel=1e-3)


def test_init_brings_the_vocabulary_the_languages_and_the_weights(tmp_path, translator, numbers):
    places = {"init": translator, "data": numbers / "val", "out": tmp_path}
    with pytest.raises(UserError, match="width 64, but the --init model has 32"):
        vitmae.train_translator(**places, model={"width": 64})
    vitmae.train_translator(**places, train={"steps": 1}, optim={"lr": 1e-6})
    assert vitmae.translate(tmp_path, SOURCES) == vitmae.translate(translator, SOURCES)


def test_the_wrong_kind_of_model_or_input_is_named(translator, pretrained, photos, tmp_path):
    for message, call in {
        "Line 2 is nan": lambda: vitmae.translate(translator, ["one", float("nan")]),
        "is not a translator": lambda: vitmae.translate(pretrained, "one"),
        "is a translator, and takes no images": lambda: vitmae.embed(translator, photos),
        "exports are: ctranslate2": lambda: vitmae.export(translator, "timm", tmp_path / "a"),
    }.items():
        with pytest.raises(UserError, match=message):
            call()


@pytest.mark.parametrize(("size", "millions"), [("base", 63), ("big", 214)])
def test_the_papers_recipes(size, millions):
    places = {"data": "a", "out": "b", "source": "en", "target": "de"}
    settings = resolve(TranslationConfig, f"translate-{size}", places)
    with torch.device("meta"):
        model = EncoderDecoder(settings.model.translator())
    assert round(sum(p.numel() for p in model.parameters()) / 1e6) == millions
    schedule = Schedule.of(settings.optim, 25_000, settings.train.steps, 5000)
    for step in (1, 100, 3999, 4000, 4001, 100_000):
        paper = model.config.width**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert schedule.lr(step - 1) == pytest.approx(paper, rel=1e-4)
