"""These pictures show what a model predicts under a mask.

Shapes: B batch, C channels, H × W pixels, h × w patches.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from vit.data.dataset import Indices
from vit.errors import UserError, require
from vit.inputs import is_path
from vit.store.registry import kind_named, resolved
from vit.vision.heads import encoder_of
from vit.vision.pictures.drawing import enlarged, labelled_grid, to_picture, with_holes

from .config import ShownMasking, visible_count
from .masking import mask_order


@dataclass
class Column:
    title: str
    panels: list[Image.Image]  # one for each image
    losses: list[float] | None = None


@dataclass
class Subject:
    """This is a model, with the images as it takes them."""

    name: str
    model: Any
    images: Tensor  # [B, C, H, W]


def drawn_mask(
    masking: ShownMasking, ratio: float, grid: tuple[int, int], count: int, seed: int
) -> Tensor:
    """Return which patches are hidden, as bool [count, h, w]."""
    visible = visible_count(grid[0] * grid[1], ratio)
    order = mask_order(masking, grid, visible, Indices.of(range(count), seed=seed))
    return (order.argsort() >= visible).view(count, *grid)


def own_mask(source: Any, grid: tuple[int, int]) -> Tensor:  # bool [h, w]
    """A patch is hidden if any of it is light in the mask, which is stretched over the image."""
    try:
        picture = Image.open(Path(source).expanduser()) if is_path(source) else source
    except OSError as error:
        raise UserError(f"The mask cannot be read: {error}") from None
    if isinstance(picture, Image.Image):
        picture = ImageOps.exif_transpose(picture)
        if picture.has_transparency_data:
            picture = Image.alpha_composite(
                Image.new("RGBA", picture.size, "black"), picture.convert("RGBA")
            )
        picture = picture.convert("F")
    values = torch.from_numpy(np.array(picture, np.float32))
    require(
        values.ndim == 2, f"A mask has a height and a width, and this one is {list(values.shape)}."
    )
    hidden = F.adaptive_max_pool2d((values > values.max() / 2).float()[None], grid)[0].bool()
    require(
        hidden.any() and not hidden.all(),
        f"The mask hides {int(hidden.sum())} of the {hidden.numel()} patches. Paint the region to "
        "hide white, and the rest black.",
    )
    return hidden


def reconstruction_columns(
    subjects: list[Subject], masks: list[Tensor], seed: int = 0, raw: bool = False
) -> list[Column]:
    """Give each mask [B, h, w] with each model's reconstruction, and then the originals."""
    columns, originals = [], _pixels(subjects[0])
    for hidden in masks:
        share = f"masked {hidden.float().mean():.0%}"
        columns.append(Column(share, list(map(to_picture, with_holes(originals, hidden)))))
        for subject in subjects:
            model, device = subject.model, encoder_of(subject.model).pos_embed.device
            reconstruct = resolved(
                kind_named(model.description()["kind"], subject.name).reconstruct or ""
            )
            drawn, losses = reconstruct(model, subject.images.to(device), hidden.to(device), seed)
            pasted = drawn.cpu().where(enlarged(hidden[:, None], drawn), _pixels(subject))
            title = subject.name if len(subjects) > 1 else "reconstruction"
            is_estimated = model.description().get("target") == "normalised"
            note = "\n(brightness estimated)" if is_estimated else ""
            if raw:
                columns.append(Column(f"whole {title}{note}", list(map(to_picture, drawn))))
            columns.append(Column(title + note, list(map(to_picture, pasted)), losses.tolist()))
    return [*columns, Column("original", list(map(to_picture, originals)))]


def grid_of(columns: list[Column], names: list[str] | None = None) -> Image.Image:
    """With `names`, each stands under its original, and each loss under its reconstruction."""
    captions = [
        [*(f"loss {c.losses[row]:.3f}" if c.losses else "" for c in columns[:-1]), name]
        for row, name in enumerate(names or ())
    ]
    rows = list(zip(*(column.panels for column in columns), strict=True))
    return labelled_grid([column.title for column in columns], rows, captions)


def reconstruction_grid(model: Any, images: Tensor) -> Image.Image:
    masking, ratio = model.usual_masking
    hidden = drawn_mask(masking, ratio, model.config.encoder.grid, len(images), seed=0)
    return grid_of(reconstruction_columns([Subject("", model, images)], [hidden]))


def _pixels(subject: Subject) -> Tensor:
    return encoder_of(subject.model).patchify.to_pixels(subject.images)
