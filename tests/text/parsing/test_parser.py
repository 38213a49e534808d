import subprocess
from functools import partial

import numpy as np
import pytest
import torch

import vitmae
from tests.helpers import command, randomised
from vit.text.parsing.trees import tree_of, words_of

SETTINGS = {
    "model": {"width": 32, "depth": 1, "heads": 2, "dropout": 0.0, "vocabulary": 330},
    "train": {"steps": 6, "batch_size": 400, "log_every": 1, "precision": "fp32", "device": "cpu"},
}


def write_trees(path, count, seed):
    random = np.random.default_rng(seed)

    def phrase(depth):
        noun = f"(NP (D the) (N {random.choice(['cat', 'dog', 'mouse', 'hat', 'tree'])}))"
        more = depth and random.random() < 0.4
        return f"(NP {noun} (PP (P near) {phrase(depth - 1)}))" if more else noun

    lines = [f"( (S {phrase(2)} (VP (V sees) {phrase(1)}) (. .)) )\n" for _ in range(count)]
    path.write_text("".join(lines))
    return path


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    return {"data": write_trees(folder / "a", 400, 0), "val": write_trees(folder / "b", 15, 1)}


@pytest.fixture(scope="module")
def parser(tmp_path_factory, trees):
    more = {"train.steps": 150, "train.eval_every": 150, "optim.lr": 0.02}
    return vitmae.train_parser(**trees, out=tmp_path_factory.mktemp("parser"), **SETTINGS, **more)


def test_it_learns_a_grammar_and_its_output_scores_as_evaluate_says(tmp_path, parser, trees):
    scores = vitmae.evaluate(parser, trees["val"])
    assert scores["f1"] > 95 and scores["tag_accuracy"] > 99
    gold = [tree_of(line, "") for line in trees["val"].read_text().splitlines()]
    text = "".join(" ".join(tree.words) + "\n" for tree in gold).encode()
    done = subprocess.run(
        command("parse", "--model", parser.model), input=text, capture_output=True
    )
    (tmp_path / "found").write_bytes(done.stdout)
    assert vitmae.score_trees(trees["val"], tmp_path / "found")["f1"] == scores["f1"]


@pytest.mark.parametrize("beam", [1, 5])
@pytest.mark.parametrize("bias", ["none", "opening", "closing"])
def test_any_weights_give_one_whole_tree_over_exactly_the_words(parser, beam, bias):
    loaded = parser.load()
    model = randomised(loaded.model)
    liked = {"opening": 4, "closing": model.first_closing}.get(bias)
    if liked:
        with torch.no_grad():
            model.embedding.weight[liked] = 100 * model.decoder_norm.bias
    lines = ["a", "", "f(x) ( ) 猫 ▁ a▁b \xa0 the\tcat", "x" * 500, "the dog " * 30]
    for line, text in zip(lines, vitmae.parse(loaded, lines, beam), strict=True):
        tree = tree_of(text, "")
        assert tree.words == words_of(line)
        assert all(start < end for _, start, end in tree.brackets)


def test_held_out_sentences_are_not_trained_on(tmp_path, trees, capfd):
    (tmp_path / "both").write_text(trees["val"].read_text() + "(S (N new) (N words))\n")
    vitmae.train_parser(data=tmp_path / "both", val=trees["val"], out=tmp_path / "run", **SETTINGS)
    assert "on 1 samples" in capfd.readouterr().err


@pytest.mark.parametrize("recipe", ["parse-small", "parse-wsj"])
def test_a_run_resumes_exactly_and_is_the_same_on_two_ranks(
    assert_resumes_and_shares, trees, recipe
):
    assert_resumes_and_shares(partial(vitmae.train_parser, recipe, data=trees["data"], **SETTINGS))
