"""These show how a run's picture changed, as one picture or as an animation."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from vit.errors import require
from vit.results import LAYOUT

from .drawing import FONT_SIZE, GAP, grid_columns, labelled_grid

Pictures = list[tuple[int, Path]]  # by step


def frames_of(pictures: Pictures) -> list[Image.Image]:
    frames = []
    for step, path in pictures:
        with Image.open(path) as picture:
            frame = ImageOps.expand(picture.convert("RGB"), (0, FONT_SIZE + 2 * GAP, 0, 0), "white")
        ImageDraw.Draw(frame).text(
            (GAP, GAP), f"step {step:,}", "black", ImageFont.load_default(FONT_SIZE)
        )
        frames.append(frame)
    return frames


def over_time(pictures: Pictures) -> Image.Image:
    """The first column that changes is drawn for each step, and those that never do, once."""
    grids = []
    for _, path in pictures:
        with Image.open(path) as picture:
            require(
                LAYOUT in picture.info,
                f"{path} is no grid of panels. Give an --out that ends in .gif.",
            )
            grids.append(grid_columns(picture))
    columns, has_changing = [], False
    for versions in zip(*grids, strict=True):
        if all(version == versions[0] for version in versions):
            columns.append(versions[0])
        elif not has_changing:
            has_changing = True
            note = "".join(versions[0][0].partition("\n")[1:])
            columns += [
                (f"step {step:,}{note}", cells)
                for (step, _), (_, cells) in zip(pictures, versions, strict=True)
            ]
    titles, cells = zip(*columns, strict=True)
    return labelled_grid(titles, list(zip(*cells, strict=True)))
