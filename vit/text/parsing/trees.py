"""This module reads and writes trees in the Penn Treebank's brackets. It imports no torch."""

import re
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from vit.console import log
from vit.errors import UserError, require, some
from vit.lines import read_lines

SUFFIXES = (".mrg", ".tree", ".trees", ".ptb", ".parse", ".psd", ".fid")  # in a folder
COMMENTS = ("*x*", "<", "#", ";")  # how lines between the trees of distributed treebanks begin
ROOTS = ("", "TOP", "ROOT")
EMPTY = "-NONE-"
ANY_TAG = "XX"
# Only ASCII spaces part words. Treebanks have words with a hair space or a no-break space inside.
TOKEN = re.compile(r"[()]|[^()\s]+", re.ASCII)
WORD = re.compile(r"\S+", re.ASCII)


class Bracket(NamedTuple):
    label: str
    start: int  # its first word
    end: int  # after its last word


class Tree(NamedTuple):
    """A tree is flat, so that no depth can overflow the stack. Brackets are in opening order."""

    words: list[str]
    tags: list[str]
    brackets: list[Bracket]

    def without(self, labels: Collection[str]) -> "Tree":
        """Delete the words and brackets that have these labels, and then all empty brackets."""
        kept = [tag not in labels for tag in self.tags]
        before = [0, *accumulate(kept)]
        return Tree(
            [word for word, is_kept in zip(self.words, kept, strict=True) if is_kept],
            [tag for tag in self.tags if tag not in labels],
            [
                Bracket(label, before[start], before[end])
                for label, start, end in self.brackets
                if label not in labels and before[start] < before[end]
            ],
        )

    def depth_first(self) -> Iterator[tuple[str, str]]:
        """Yield ("(", label), (")", label) and ("word", tag), in the order of writing."""
        waiting, stack = self.brackets[::-1], list[Bracket]()
        for position, tag in enumerate(self.tags):
            while waiting and waiting[-1].start == position:
                stack.append(waiting.pop())
                yield "(", stack[-1].label
            yield "word", tag
            while stack and stack[-1].end == position + 1:
                yield ")", stack.pop().label

    def __str__(self) -> str:
        words, parts = iter(self.words), []
        for kind, label in self.depth_first():
            parts.append(")" if kind == ")" else f" ({label}")
            parts.append(f" {next(words)})" if kind == "word" else "")
        return f"(TOP{''.join(parts)})" if self.words else ""


def words_of(line: str) -> list[str]:
    """Split a tokenised sentence, and spell its round brackets as treebanks do."""
    return WORD.findall(line.replace("(", "-LRB-").replace(")", "-RRB-"))


def tree_of(text: str, place: str) -> Tree:
    """Read brackets. Function tags and indices, as in NP-SBJ=2, are dropped."""
    tree, stack, tokens, at = Tree([], [], []), list[int](), TOKEN.findall(text), 0
    while at < len(tokens):
        token, (label, word, last) = tokens[at], [*tokens[at + 1 : at + 4], "", "", ""][:3]
        if token == ")":
            require(stack, f"{place} has a ) that closes nothing.")
            number, at = stack.pop(), at + 1
            tree.brackets[number] = tree.brackets[number]._replace(end=len(tree.words))
        elif token != "(":
            raise UserError(f"{place} has the word {token[:40]} with no tag. A word is (TAG word).")
        elif label not in "()" and word not in "()" and last == ")":
            tree.words.append(word)
            tree.tags.append(label)
            at += 4
        else:
            label = "" if label in "()" else label
            is_blank = tokens[at + 1 : at + 2] == [")"]  # as in (()), which marks a failed parse
            require(
                label or is_blank or not stack,
                f"{place} has a bracket with no label, or lacks a ).",
            )
            stack.append(len(tree.brackets))
            plain = label if label[:1] == "-" else re.split("[-=]", label)[0]
            tree.brackets.append(Bracket(plain, len(tree.words), 0))
            at += 2 if label else 1
    require(not stack, f"{place} has a ( that is never closed.")
    return tree


def trees_in(path: Path, encoding: str) -> Iterator[Tree]:
    """A tree may have several lines, and a line several trees."""
    depth, first, parts = 0, 0, list[str]()
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.lstrip("\ufeff")
        if not depth and line.lstrip().startswith(COMMENTS):
            continue
        for token in TOKEN.findall(line):
            first = first if depth else number
            parts.append(token)
            depth += (token == "(") - (token == ")")
            if depth <= 0:
                yield tree_of(" ".join(parts), f"The tree at {path}, line {first},")
                parts.clear()
    require(not depth, f"The tree at {path}, line {first}, has a ( that is never closed.")


def read_treebank(name: str | Path, encoding: str = "utf-8") -> list[Tree]:
    """Read a file, or a folder's files of trees. Roots and empty elements are dropped."""
    root = Path(name).expanduser()
    require(root.exists(), f"There is no treebank at {name}.")
    paths = [root]
    if root.is_dir():
        files = sorted(p for p in root.rglob("*") if p.is_file() and p.name[0] != ".")
        paths = [p for p in files if p.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
        require(paths, f"{name} has no file that ends in {some(SUFFIXES, 9)}. Name the file.")
        splits = {p.name.split(".")[0].lower() for p in paths} | {p.parent.name for p in paths}
        require(
            not ("train" in splits and splits & {"val", "dev", "test"}),
            f"{name} holds both training and held-out trees. Name one file or folder in it.",
        )
        if others := sorted(p.name for p in set(files) - set(paths)):
            log(f"Passed over, as they are not named like trees: {some(others)}.")
    found = (tree.without((*ROOTS, EMPTY)) for path in paths for tree in trees_in(path, encoding))
    trees = [tree for tree in found if tree.words]
    require(trees, f"{name} has no trees.")
    log(f"{len(trees):,} trees of {sum(len(tree.words) for tree in trees):,} words in {name}.")
    return trees
