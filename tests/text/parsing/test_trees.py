import gzip

import pytest

import vitmae
from vit import UserError
from vit.text.parsing.trees import read_treebank, tree_of

AS_DISTRIBUTED = """*x* Copyright (C) 1990 *x*
<S ID=1>
( (S
    (NP-SBJ-1 (DT The) (NN cat\u200adog) )
    (VP=2 (VBD sat)
      (S (NP (-NONE- *-1) ))
      (PRN (-LRB- -LRB-) (NN here) (-RRB- -RRB-) ))
    (. .) ))
</S>
(ROOT (NP (NN Title))) (TOP (UH Hi))
"""
PLAIN = [
    "(TOP (S (NP (DT The) (NN cat\u200adog)) (VP (VBD sat) (PRN (-LRB- -LRB-) (NN here) "
    "(-RRB- -RRB-))) (. .)))",
    "(TOP (NP (NN Title)))",
    "(TOP (UH Hi))",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_treebank_reads_as_it_is_distributed(tmp_path, encoding):
    (tmp_path / "02").mkdir()
    content = AS_DISTRIBUTED.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "02/wsj_0201.mrg.gz").write_bytes(gzip.compress(content))
    (tmp_path / "README").write_text("Not (a tree")
    assert list(map(str, read_treebank(tmp_path))) == PLAIN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (N a))\n(S (N b)\n(S (N c))\n", "line 2, has a . that is never closed"),
        ("(S (N a))\n\n(S (N b)))\n", "line 3, has a . that closes nothing"),
        ("(S (N a b))\n", "line 1, has the word a with no tag"),
        ("The cat sat.\n", "line 1, has the word The with no tag"),
        ("\n", "has no trees"),
    ],
)
def test_a_malformed_tree_is_named_before_any_training(tmp_path, text, message):
    (tmp_path / "a.tree").write_text(text)
    with pytest.raises(UserError, match=message):
        vitmae.train_parser(data=tmp_path / "a.tree", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_no_depth_overflows_the_stack():
    text = "(X " * 20_000 + "(N a)" + ")" * 20_000
    assert str(tree_of(text, "")) == f"(TOP {text})"


def test_scores_follow_the_rules_of_evalb(tmp_path):
    pairs = [
        # Punctuation, empty elements, function tags and the root do not count: 3 of 3.
        (
            "( (S (NP-SBJ (N a)) (VP (V b) (NP (-NONE- *))) (. .)) )",
            "(TOP (S (NP (N a)) (VP (V b) (. .))))",
        ),
        ("(VP (V a) (PRT (R b)))", "(VP (V a) (ADVP (X b)))"),  # 2 of 2, with a wrong tag
        ("(NP (NP (N a)))", "(NP (NP (NP (NP (N a)))))"),  # a multiset: 2 right, 2 too many
        ("(S (A (N a)) (N b))", "(S (N a) (N b))"),  # 1 of 2
        ("(S (N a))", ""),
        ("(S (N a))", "(S (N other))"),
    ]
    files = tmp_path / "gold", tmp_path / "found"
    for path, lines in zip(files, zip(*pairs, strict=True), strict=True):
        path.write_text("\n".join(lines) + "\n")
    expected = {"precision": 80, "recall": 800 / 9, "f1": 1600 / 19, "exact_match": 50}
    expected |= {"tag_accuracy": 600 / 7, "count": 4, "skipped": 1, "mismatched": 1}
    assert vitmae.score_trees(*files) == pytest.approx(expected)

    (tmp_path / "own.prm").write_text("## Rules\nDELETE_LABEL TOP\nEQ_WORD a other\nLABELED 0\n")
    own = vitmae.score_trees(*files, rules=tmp_path / "own.prm")
    assert (own["count"], own["mismatched"]) == (4, 1)  # now the empty element is a word


def test_untagged_trees_are_scored_and_failed_parses_skipped(tmp_path):
    (tmp_path / "gold").write_text("(S (A (N a) (-NONE- *)) (. .))\n(S (N b))\n")
    (tmp_path / "found").write_text("(S (XX a) (XX .))\n(())\n")
    found = vitmae.score_trees(tmp_path / "gold", tmp_path / "found")
    assert (found["recall"], found["skipped"]) == (50, 1) and "tag_accuracy" not in found
