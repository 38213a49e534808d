"""Parallel text is a table, or two files with one prefix. This module imports no torch."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from vit.console import log
from vit.errors import UserError, require
from vit.files import digest_of
from vit.lines import read_lines, tidy
from vit.tables import PairColumns, suffix_of

from .table import PairTable


class Dropped(dict[str, list[int]]):
    """This has, for each reason, the number of pairs and the line of the first."""

    def add(self, reason: str, line: int) -> None:
        self.setdefault(reason, [0, line])[0] += 1

    def __str__(self) -> str:
        reasons = (f"{n:,} {reason} (first at line {line:,})" for reason, (n, line) in self.items())
        return f"Dropped pairs: {'; '.join(reasons)}."


class ParallelText:
    def __init__(self, name: str | Path, source: str, target: str, encoding: str = "utf-8") -> None:
        self.name, self.languages, self.encoding = str(name), (source, target), encoding
        require(source != target, f"--source and --target are both {source}.")
        self.paths = _find(Path(name).expanduser(), self.languages)
        self.held_out: frozenset[tuple[str, str]] = frozenset()  # pairs to leave out
        self.table = None
        if len(self.paths) == 1:
            chosen = getattr(name, "columns", PairColumns())
            self.table = PairTable(self.paths[0], self.languages, encoding, chosen)

    def describe(self) -> None:
        if self.table:
            choice, (source, target) = self.table.choice, self.languages
            reason = choice.reason or "by assumption; --table.source and --table.target state it"
            log(
                f"{self.name} has {source} in column {choice.source + 1} and {target} in column "
                f"{choice.target + 1}, {reason}."
            )

    def share_order_with(self, other: "ParallelText") -> None:
        """A table that does not state its order has that of the command's other table."""
        if self.table and other.table and not self.table.choice.reason:
            theirs, reason = other.table.choice, f"as in {other.name}"
            if theirs.reason and theirs.source > theirs.target:
                self.table.choice = self.table.choice.reversed(reason)

    def digest(self) -> tuple[object, ...]:
        """Return what changes with anything that decides the pairs."""
        columns = self.table and (self.table.choice.source, self.table.choice.target)
        settings = suffix_of(self.paths[0]), columns, self.languages, self.encoding
        return *map(digest_of, self.paths), settings, sorted(self.held_out)

    def pairs(self, dropped: Dropped) -> Iterator[tuple[int, str, str]]:
        """Yield each pair's line, source and target."""
        for line, pair in self.table.pairs() if self.table else self._zip():
            if pair is None:
                dropped.add("with more cells than the other rows", line)
            elif pair in self.held_out:
                dropped.add("that are also held-out pairs", line)
            elif all(pair):
                yield line, *pair
            elif any(pair):
                dropped.add("blank on one side", line)

    def _zip(self) -> Iterator[tuple[int, tuple[str, str]]]:
        files = [read_lines(path, self.encoding) for path in self.paths]
        counts = [0, 0]
        for line, (source, target) in enumerate(zip_longest(*files), 1):
            counts[0] += source is not None
            counts[1] += target is not None
            if source is not None and target is not None:
                yield line, (tidy(source), tidy(target))
            elif (source or target or "").strip():  # blank lines at the end shift nothing
                counts = [n + sum(1 for _ in rest) for n, rest in zip(counts, files, strict=True)]
                raise UserError(
                    f"{self.paths[0]} has {counts[0]:,} lines and {self.paths[1]} has "
                    f"{counts[1]:,}. Each line must translate the same line of the other."
                )


def _find(path: Path, languages: tuple[str, str]) -> list[Path]:
    # The name of either file stands for the prefix.
    prefix = str(path).removesuffix(".gz")
    prefixes = [str(path), *(prefix.removesuffix(f".{language}") for language in languages)]
    if path.is_file() and prefixes[1] == prefixes[2]:
        return [path]
    endings = (".gz", "") if path.suffix == ".gz" else ("", ".gz")
    for prefix in prefixes:
        choices = [[Path(f"{prefix}.{side}{gz}") for gz in endings] for side in languages]
        found = [next(filter(Path.is_file, side), None) for side in choices]
        if found[0] and found[1]:
            return [found[0], found[1]]
    if path.is_dir():
        inside = sorted(path.glob(f"*.{languages[0]}")) or [path / "train"]
        raise UserError(
            f"{path} is a folder. Name a TSV or a prefix, like {inside[0].with_suffix('')}."
        )
    wanted = " and ".join(f"{min(prefixes, key=len)}.{language}" for language in languages)
    raise UserError(f"There is no parallel text at {path}: it takes a TSV file, or {wanted}.")
