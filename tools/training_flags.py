"""A training command's flags follow from its settings, and its help from its default recipe."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from vit.errors import require
from vit.train.config import RunConfig, flatten

from .flags import new_parser, parse_flags, with_json_flag
from .settings import read_recipe

# For these commands, another flag can change the default recipe.
USUAL_RECIPES = {"pretrain": "mae-base", "finetune": "finetune-transfer", "train_lm": "gpt-tiny"}
OVERRULED_BY = {
    "train.epochs": "train.steps",
    "optim.base_lr": "optim.lr",
    "optim.warmup_epochs": "optim.warmup_steps",
}


def training_flags(
    prog: str,
    call: Callable[..., Any],
    kind: type[RunConfig],
    flags: Sequence[str],
    usual_out: str | None = None,
) -> dict[str, Any]:
    """Return the recipe and the settings that `flags` name. The recipe has its own defaults."""
    recipe = inspect.signature(call).parameters["config"].default
    shown = recipe or USUAL_RECIPES[call.__name__]
    for flag, value in zip(flags, [*flags[1:], ""], strict=False):
        if flag.partition("=")[0] == "--config":
            shown = flag.partition("=")[2] or value
    parser = new_parser(
        prog,
        usage="%(prog)s [--config RECIPE] --data DATA --out OUT [OPTIONS]",
        description=f"The defaults below are those of the recipe {shown}.".replace("%", "%%"),
    )
    parser.add_argument("--config", type=str, default=recipe, help="A recipe, or a YAML file.")
    if "models" in inspect.signature(call).parameters:
        parser.usage = "%(prog)s MODEL... --data DATA --val VAL [--out PICTURE_OR_FOLDER] [OPTIONS]"
        parser.add_argument("models", nargs="+", help="The encoders to compare.")
    hidden = {known.name for known in fields(kind) if known.metadata.get("python_only")}
    with_json_flag(parser).add_class_arguments(kind, skip=set(hidden))
    if {"-h", "--help"} & set(flags):
        _show_values(parser, kind, flatten(read_recipe(shown)))
    # The file may hold `data` and `out`, so whether they are missing is not yet known.
    given = dict(parse_flags(parser, flags, defaults=False, _skip_validation=True).items())
    given = ({"out": usual_out} if usual_out else {}) | given
    has_out = "out" in given or ("config" in given and read_recipe(given["config"]).get("out"))
    require(has_out, "--out is required: it names the run folder.")
    return given


def _show_values(parser: Any, kind: type, recipe: dict[str, Any]) -> None:
    declared = dict(_leaves(kind))
    for action in parser._actions:
        if known := declared.get(action.dest):
            action.help = known.metadata.get("help") or action.help
            usual = known.metadata.get("usual", action.default)
            value = recipe.get(action.dest, usual)
            action.default = list(value) if isinstance(value, tuple) else value
            if recipe.get(OVERRULED_BY.get(action.dest, "")) is not None:
                action.default = None


def _leaves(kind: Any, prefix: str = "") -> Iterator[tuple[str, "Field[Any]"]]:
    for known in fields(kind):
        if known.default_factory is not MISSING and is_dataclass(known.default_factory):
            yield from _leaves(known.default_factory, f"{prefix}{known.name}.")
        else:
            yield prefix + known.name, known
