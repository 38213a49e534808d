"""Recipes, and the parsing of a recipe and its overrides into typed settings."""

import os
from argparse import ArgumentError
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from jsonargparse import Namespace

from vit.errors import UserError, require
from vit.train.config import RunConfig, flatten

from .flags import new_parser, suggest

C = TypeVar("C", bound=RunConfig)

RECIPES = Path(str(files("vitmae.recipes")))
# If the user gives the first of a pair, the recipe's value for the second must not overrule it.
ALTERNATIVES = (
    ("train.epochs", "train.steps"),
    ("train.epochs", "train.min_steps"),
    ("optim.base_lr", "optim.lr"),
    ("optim.warmup_epochs", "optim.warmup_steps"),
    ("optim.ema", "optim.average_last"),
    ("optim.average_last", "optim.ema"),
    *(("model.size", f"model.{name}") for name in ("width", "depth", "heads")),
)
# In the recipes that we ship, these are for a start from random weights. --init brings its own.
SHAPE = ("size", "width", "depth", "heads", "patch_size", "image_size")
TEXT_SHAPE = ("mlp_ratio", "norm", "vocabulary", "activation", "positions", "context")
DECODER = ("decoder_width", "decoder_depth", "decoder_heads", "target")
METHOD = (0, "mean_colour")  # but no decoder, or that target, is what its recipe is for


def list_recipes() -> dict[str, str]:
    """Each recipe's name, with the first line of its file: what it is for."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(RECIPES.glob("*.yaml"))
    }


def recipe_path(recipe: str | Path) -> Path:
    if str(recipe) in list_recipes():
        return RECIPES / f"{recipe}.yaml"
    path = Path(recipe).expanduser()
    require(
        path.is_file(),
        f"There is no recipe or file called {recipe}.{suggest(str(recipe), list(list_recipes()))} "
        "`vitmae recipes` lists the recipes.",
    )
    return path


def resolve(kind: type[C], recipe: str | Path, overrides: dict[str, Any]) -> C:
    """The recipe's settings, with `overrides` on top: nested dictionaries or dotted names."""
    given = Namespace()
    for name, value in flatten(overrides).items():
        given[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    for name, rival in ALTERNATIVES:
        if given.get(name) is not None and rival not in given:
            given[rival] = None
    parser = new_parser()
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(kind)
    places = [f"--{name}={given[name]}" for name in ("data", "out") if name in given]
    try:
        # Read by way of the flag, a mistake in the file is reported with its line.
        written = parser.parse_args([f"--config={recipe_path(recipe)}", *places])
        if given.get("init") and str(recipe) in list_recipes():
            for name in {*SHAPE, *TEXT_SHAPE, *DECODER} & set(written["model"].keys()):
                if written[f"model.{name}"] not in METHOD:
                    written[f"model.{name}"] = None
        merged = parser.parse_object(given, namespace=written)
    except ArgumentError as error:
        is_foreign = str(recipe) in list_recipes() and "does not accept" in str(error)
        raise UserError(f"{error}" + f" Is {recipe} for another command?" * is_foreign) from None
    del merged["config"]
    return kind(**vars(parser.instantiate(merged)))
