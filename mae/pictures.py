"""These pictures show what an MAE predicts."""

from collections.abc import Sequence

import torch
from einops import rearrange
from PIL.Image import Image
from torch import Tensor

from vit.data.dataset import Indices
from vit.vision.drawing import labelled_grid, to_picture

from .config import visible_count
from .masking import mask_order
from .model import MAE
from .restore import restore_statistics

MASK_GREY = 128


@torch.no_grad()
def reconstruct(model: MAE, images: Tensor, order: Tensor, visible: int) -> dict[str, Tensor]:
    """Return the `masked`, `prediction` and `pasted` images, each uint8 [B, C, H, W]."""
    config, patchify = model.config.encoder, model.encoder.patchify
    images, order = images.to(patchify.mean.device), order.to(patchify.mean.device)
    predicted, shown = model.predict(images, order, visible).float(), order[:, :visible]
    if model.config.target == "normalised":
        each = zip(predicted.cpu(), patchify(images, shown).cpu(), shown.cpu(), strict=True)
        predicted = torch.stack([restore_statistics(*one, config) for one in each]).to(predicted)
    prediction = patchify.to_images(model.target.to_patches(predicted, patchify))
    images = patchify.to_pixels(images)

    seen = (order.argsort() < visible).view(-1, 1, *config.grid)
    seen = seen.repeat_interleave(config.patch_size, 2).repeat_interleave(config.patch_size, 3)
    return {
        "masked": images.where(seen, MASK_GREY).cpu(),
        "prediction": prediction.cpu(),
        "pasted": images.where(seen, prediction).cpu(),
    }


def reconstruction_grid(
    model: MAE,
    images: Tensor,  # uint8 [B, C, tiles * H, tiles * W]
    mask_ratios: Sequence[float] = (),
    seed: int = 0,
) -> Image:
    """Draw a row for each image: the original, then three panels for each mask ratio.

    An image larger than the model's input is cut into tiles, which are masked one by one.
    """
    config = model.config.encoder
    tiles = images.shape[2] // config.image_size[0]
    pieces = rearrange(images, "b c (y h) (x w) -> b (y x) c h w", y=tiles, x=tiles)
    indices = Indices.of(range(len(images) * tiles**2), seed=seed)
    titles, rows = (
        ["original"],
        [[to_picture(image)] for image in model.encoder.patchify.to_pixels(images)],
    )
    for ratio in mask_ratios or [model.config.mask_ratio]:
        titles += [f"masked {ratio:.0%}", "prediction", "prediction + visible"]
        if model.config.target == "normalised":
            titles[-2] += "\n(brightness estimated)"
        visible = visible_count(config.patches, ratio)
        orders = mask_order(model.config.masking, config.grid, visible, indices)
        for row, batch, order in zip(rows, pieces, orders.chunk(len(images)), strict=True):
            for panel in reconstruct(model, batch, order, visible).values():
                row.append(to_picture(rearrange(panel, "(y x) c h w -> c (y h) (x w)", y=tiles)))
    return labelled_grid(titles, rows)
