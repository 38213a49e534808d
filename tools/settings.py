"""This module finds recipes, and parses one with its overrides into typed settings."""

import os
import uuid
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import reduce
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, TypeVar, get_type_hints

import yaml
from jsonargparse import Namespace

from vit.console import log
from vit.errors import UserError, require
from vit.inputs import named
from vit.train.config import LoopConfig, flatten

from .flags import new_parser, suggest

C = TypeVar("C", bound=LoopConfig)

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
# An --init model's values replace a built-in recipe's, except for those that a recipe is about:
# having no decoder, or that target.
METHOD = (0, "mean_colour")
# From Python, these may be objects.
OBJECTS = (
    "data",
    "val",
    "init",
    "teacher",
    "monitor.data",
    "masks",
    "val_masks",
    "loss",
    "mask",
    "transform",
)


def list_recipes() -> dict[str, str]:
    """Return each recipe's name, with the first line of its file: what it is for."""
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


def resolve(kind: type[C], recipe: str | Path | None, overrides: dict[str, Any]) -> C:
    """Return the recipe's settings under `overrides`, which are nested or have dotted names."""
    given, objects = Namespace(), {}
    for name, value in flatten(overrides).items():
        if name in OBJECTS and not isinstance(value, str | float | os.PathLike | None):
            objects[name] = named(value)
        value = str(value) if name == "val" and isinstance(value, float) else value
        given[name] = str(objects[name]) if name in objects else _plain(value)
    for name, rival in ALTERNATIVES:
        if given.get(name) is not None and rival not in given:
            given[rival] = None
    parser = new_parser()
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(kind)
    is_built_in = str(recipe) in list_recipes()
    try:
        with _as_flag(recipe) as (flags, has_out):
            is_temporary = given.get("out") is None and not has_out
            if is_temporary:
                given["out"] = str(Path(gettempdir()) / f"vitmae-{uuid.uuid4().hex[:12]}")
            places = [f"--{name}={given[name]}" for name in ("data", "out") if name in given]
            written = parser.parse_args([*flags, *places])
        if given.get("init") and is_built_in:
            for known in fields(get_type_hints(kind)["model"]):
                if known.metadata.get("from_init") and written[f"model.{known.name}"] not in METHOD:
                    written[f"model.{known.name}"] = None
        merged = parser.parse_object(given, namespace=written)
    except ArgumentError as error:
        is_foreign = is_built_in and "does not accept" in str(error)
        hint = f" Is {recipe} for another command?" if is_foreign else ""
        raise UserError(f"{error}{hint}") from None
    del merged["config"]
    config = kind(**vars(parser.instantiate(merged)))
    for name, value in objects.items():
        *sections, last = name.split(".")
        setattr(reduce(getattr, sections, config), last, value)
    if is_temporary:
        log(f"No `out` was given, so the run goes into {config.out}.")
    return config


def read_recipe(recipe: str | Path) -> dict[str, Any]:
    """Parse its YAML, with no check of the settings. A repeated key would hide the earlier one."""
    path = recipe_path(recipe)
    try:
        nodes = [yaml.compose(content := path.read_bytes())]
        for node in nodes:
            seen = set()
            for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
                require(
                    str(key.value) not in seen,
                    f"{path}, line {key.start_mark.line + 1}: `{key.value}` is there twice. Join "
                    "the two.",
                )
                seen.add(str(key.value))
                nodes += [] if value in nodes else [value]
        settings = yaml.safe_load(content) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    require(isinstance(settings, dict), f"{path} must hold settings by name, such as `train:`.")
    return settings


@contextmanager
def _as_flag(recipe: str | Path | None) -> Iterator[tuple[list[str], bool]]:
    """Yield the flag that reads the recipe, and whether the recipe names a run folder."""
    if recipe is None:
        yield [], False
        return
    settings, path = read_recipe(recipe), recipe_path(recipe)
    stated = {name: value for name, value in settings.items() if value is not None}
    with TemporaryDirectory() as scratch:
        # Read from the file itself, a mistake is reported with its line. But the parser takes
        # neither an empty section nor UTF-16.
        if stated != settings or not stated or b"\0" in path.read_bytes():
            (path := Path(scratch) / path.name).write_text(yaml.safe_dump(stated))
        yield [f"--config={path}"], "out" in stated


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
