"""A model's origins are the weights from elsewhere that it derives from. This imports no torch."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from vit.inputs import ModelSource, is_path, value_of

from .run_folder import RunFolder

CARD = "README.md"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

Origins = dict[str, str | None]  # each one's name, and its licence if that is known


def origins_of(source: ModelSource) -> Origins:
    """A run and an export keep their origins, so that these outlast the files they came from."""
    if not is_path(source := value_of(source)):
        return getattr(source, "origins", {"a model that was given from Python": None})
    name, path = str(getattr(source, "folder", source)), Path(source).expanduser()
    if is_hub_name(name):
        return {name: None}
    inside = path.resolve()
    for run in map(RunFolder, [inside, *inside.parents[:2]]):
        if run.path == inside or any(
            map(inside.is_relative_to, (run.model, run.models, run.checkpoints))
        ):
            with suppress(OSError):
                return json.loads(run.about.read_bytes())["origins"]
    front = front_matter(path / CARD)
    licence = front.get("license") and str(front["license"])
    return front.get("vitmae_origins", {short_name(name): licence})


def front_matter(card: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, IndexError, TypeError, yaml.YAMLError):
        return dict(yaml.safe_load(card.read_text("utf-8").split("---")[1]))
    return {}


def is_hub_name(name: str) -> bool:
    """A mistyped path under a folder that exists is none."""
    return bool(HUB_NAME.fullmatch(name)) and not Path(name).parent.is_dir()


def short_name(name: str) -> str:
    """Return enough of a path to recognise it by, and never a home folder's name."""
    path = Path(name)
    is_home = path.parent == Path.home() or path.parent.parent.name in ("home", "Users")
    is_common = path.stem in ("train", "val", "test", "model") and path.parent.name and not is_home
    return f"./{path.parent.name}/{path.name}" if is_common else f"./{path.name}"
