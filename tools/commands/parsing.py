"""These commands parse sentences and score trees. Torch is imported on call."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import require
from vit.inputs import ModelSource
from vit.lines import input_blocks, read_lines
from vit.runtime.config import Device, InferencePrecision
from vit.text.parsing.evalb import Rules, bracket_scores
from vit.text.parsing.trees import tree_of, trees_in
from vit.text.translation.config import Search

from .models import load

if TYPE_CHECKING:
    from vit.text.parsing.parser import Parser


def parse(
    model: ModelSource,
    text: str | Iterable[str],
    beam: int = 4,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
) -> str | list[str]:
    """Return trees line for line: a string for a string, or a list for a list."""
    parser = _load_parser(model, precision, device)
    if isinstance(text, str):
        return "\n".join(parser.parse(text.split("\n"), beam))
    return parser.parse(text, beam)


def parse_file(
    model: ModelSource,
    data: str | Path | None = None,
    beam: int = 4,
    encoding: str = "utf-8",
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
) -> Iterator[dict[str, str]]:
    """Write a constituency tree for each line of a file or of standard input.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: Sentences, with spaces around all words and marks. By default, standard input.
        beam: Hypotheses followed at once. 1 is greedy.
        encoding: Encoding of a file that has no byte-order mark.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few trees.
        device: auto takes a GPU if there is one.
    """
    Search(beam)  # refuses a wrong beam before any slow import
    blocks, parser = input_blocks(data, encoding), _load_parser(model, precision, device)
    return (
        {"source": line, "tree": tree}
        for lines in blocks
        for line, tree in zip(lines, parser.parse(lines, beam), strict=True)
    )


def score_trees(
    gold: str | Path,
    predicted: str | Path,
    rules: str | Path | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Score any parser's trees against gold ones, as evalb does.

    Args:
        gold: A file of trees.
        predicted: A file with one tree a line, in the same order. A blank line skips a sentence.
        rules: One of evalb's parameter files. By default, the rules of COLLINS.prm.
        encoding: Encoding of the files that have no byte-order mark.
    """
    for name in (gold, predicted):
        require(Path(name).expanduser().is_file(), f"There is no file of trees at {name}.")
    wanted = list(trees_in(Path(gold).expanduser(), encoding))
    lines = enumerate(read_lines(Path(predicted).expanduser(), encoding), 1)
    found = [tree_of(line, f"The tree at {predicted}, line {number},") for number, line in lines]
    while len(found) > len(wanted) and not found[-1].words:
        found.pop()
    require(
        len(found) == len(wanted),
        f"{gold} has {len(wanted):,} trees, and {predicted} {len(found):,} lines.",
    )
    chosen = Rules.read(Path(rules).expanduser()) if rules else Rules()
    return bracket_scores(zip(wanted, found, strict=True), chosen)


def _load_parser(model: ModelSource, precision: InferencePrecision, device: Device) -> "Parser":
    from vit.runtime.device import pick_device
    from vit.text.parsing.parser import Parser

    require(isinstance(loaded := load(model), Parser), "The model is not one of `train-parser`.")
    return loaded.optimize_for_inference(pick_device(device), precision)
