"""This module knows ImageNet's classes, and the labels of its flat validation folder."""

import csv
from functools import cache
from pathlib import Path

from vit.console import log
from vit.errors import UserError
from vit.lines import read_lines

from .index import ImageFiles

SOLUTION = "LOC_val_solution.csv"
VAL_FOLDERS = ("ILSVRC/Data/CLS-LOC/val", "val", "ILSVRC2012_img_val", "ILSVRC2012_img_val.tar")
LEVELS_SEARCHED = 5


@cache
def class_names() -> dict[str, str]:
    """Return each WordNet id's name, in the order of every ImageNet head."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return {name: info.label_name_to_description(name) for name in info.label_names()}


def is_imagenet(classes: list[str]) -> bool:
    return len(classes) == 1000 and classes[0].startswith("tench")


def wordnet_ids_for(classes: list[str]) -> list[str]:
    """ImageNet's names differ from copy to copy, and some repeat. Other classes are kept."""
    return list(class_names()) if is_imagenet(classes) else classes


def is_flat_validation(files: ImageFiles) -> bool:
    return (
        files.labels is None
        and Path(files.name(0)).name.startswith("ILSVRC2012_val_")
        and (
            len({name.rpartition("/")[0] for name in (files.name(0), files.name(len(files) - 1))})
            == 1
        )
    )


def with_solution(files: ImageFiles, solution: Path | None = None) -> ImageFiles:
    """Label them by Kaggle's CSV, if it lies in their folder or one of those above."""
    folders = [files.root.absolute(), *files.root.absolute().parents][:LEVELS_SEARCHED]
    solution = solution or next(filter(Path.is_file, (f / SOLUTION for f in folders)), None)
    if solution is None:
        return files
    log(f"Taking the labels from {solution}")
    # A row is an image's id, and then a class and a box for each object. All have one class.
    rows = (row for row in csv.reader(read_lines(solution)) if len(row) > 1)
    labels = {row[0]: row[1].partition(" ")[0] for row in rows}
    return files.labelled([labels.get(Path(name).stem) for name in files.names()])


def images_beside(solution: Path) -> Path:
    for folder in VAL_FOLDERS:
        if (solution.parent / folder).exists():
            return solution.parent / folder
    raise UserError(f"Beside {solution}, there is none of {', '.join(VAL_FOLDERS)}.")
