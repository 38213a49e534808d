"""These are labelled bracket scores, by the rules of evalb. This module imports no torch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vit.console import log
from vit.errors import require
from vit.lines import read_lines

from .trees import ANY_TAG, EMPTY, ROOTS, Tree

PUNCTUATION = (",", ":", "``", "''", ".")


@dataclass
class Rules:
    """The defaults are those of evalb's COLLINS.prm. A root never counts."""

    deleted: set[str] = field(default_factory=lambda: {*ROOTS, EMPTY, *PUNCTUATION})
    same_labels: dict[str, str] = field(default_factory=lambda: {"PRT": "ADVP"})
    same_words: dict[str, str] = field(default_factory=dict)
    is_labelled: bool = True

    @classmethod
    def read(cls, path: Path) -> "Rules":
        rules = cls({""}, {})
        for line in read_lines(path):
            match line.split():
                case ["DELETE_LABEL", label]:
                    rules.deleted.add(label)
                case ["EQ_LABEL" | "EQ_WORD" as key, one, other]:
                    same = rules.same_labels if key == "EQ_LABEL" else rules.same_words
                    same[other] = same.get(one, one)
                case ["LABELED", value]:
                    rules.is_labelled = value != "0"
        require(rules != cls({""}, {}), f"{path} has none of evalb's rules, such as DELETE_LABEL.")
        return rules

    def applied(self, tree: Tree) -> tuple[list[str], list[str], Counter[tuple[str, int, int]]]:
        words, tags, brackets = tree.without(self.deleted)
        same = self.same_labels
        return (
            [self.same_words.get(word, word) for word in words],
            [same.get(tag, tag) for tag in tags],
            Counter(
                (same.get(b.label, b.label) if self.is_labelled else "", *b[1:]) for b in brackets
            ),
        )


def bracket_scores(pairs: Iterable[tuple[Tree, Tree]], rules: Rules) -> dict[str, Any]:
    """Score (gold, predicted) pairs. Those with no prediction, or other words, are left out."""
    sums = Counter[str]()
    for gold, predicted in pairs:
        if set(predicted.tags) == {ANY_TAG}:  # with no tags, it cannot say what is punctuation
            bare = gold.without([EMPTY])
            predicted = (
                predicted._replace(tags=bare.tags) if bare.words == predicted.words else predicted
            )
            sums["untagged"] += 1
        (words, tags, wanted), (their_words, their_tags, found) = map(
            rules.applied, (gold, predicted)
        )
        if not their_words or words != their_words:
            sums["mismatched" if their_words else "skipped"] += 1
            continue
        sums.update(
            count=1,
            matched=(wanted & found).total(),
            wanted=wanted.total(),
            found=found.total(),
            exact=int(wanted == found),
            words=len(words),
            tagged=sum(map(str.__eq__, tags, their_tags)),
        )
    require(sums["count"], "No predicted tree has the words of its gold tree.")
    if sums["mismatched"]:
        log(
            f"WARNING: {sums['mismatched']:,} trees are not scored, since their words or "
            "punctuation tags differ from the gold ones."
        )

    def percent(part: str, whole: str) -> float:
        return 100 * sums[part] / max(sums[whole], 1)

    return (
        {
            "f1": 200 * sums["matched"] / max(sums["wanted"] + sums["found"], 1),
            "precision": percent("matched", "found"),
            "recall": percent("matched", "wanted"),
            "exact_match": percent("exact", "count"),
        }
        | ({} if sums["untagged"] else {"tag_accuracy": percent("tagged", "words")})
        | {name: sums[name] for name in ("count", "skipped", "mismatched") if sums[name]}
    )
