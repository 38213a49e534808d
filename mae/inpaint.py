"""An MAE fills in any hidden patches, of an image of any size.

Shapes: B batch, h × w = N patches, P values in a patch or its prediction.
"""

from itertools import product

import torch
from torch import Tensor

from vit.console import log

from .model import MAE
from .restore import restore_statistics


@torch.no_grad()
def reconstruct(model: MAE, images: Tensor, hidden: Tensor, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Return the prediction as uint8 images, and each one's loss. `hidden` is bool [B, h, w]."""
    patchify, grid, drawn, losses = (
        model.encoder.patchify,
        (hidden.shape[1], hidden.shape[2]),
        [],
        [],
    )
    for image, holes in zip(images.split(1), hidden, strict=True):
        predicted, patches, is_hidden = (
            _predict(model, image, holes),
            patchify(image),
            holes.flatten(),
        )
        losses.append(model.target.losses(predicted[:, is_hidden], patches[:, is_hidden], patchify))
        if model.config.target == "normalised":
            visible = (~is_hidden).nonzero()[:, 0]
            known = predicted[0].cpu(), patches[0, visible].cpu(), visible.cpu()
            predicted = restore_statistics(*known, grid, patchify.config.patch_size)[None].to(
                predicted
            )
        drawn.append(patchify.to_images(model.target.to_patches(predicted, patchify), grid[0]))
    return torch.cat(drawn), torch.cat(losses)


def _predict(model: MAE, image: Tensor, hidden: Tensor) -> Tensor:  # [1, N, P]
    """A large image is covered by tiles that overlap by half, and fade into one another."""
    config = model.config.encoder
    (rows, columns), side = config.grid, config.patch_size
    down, across = (1 + torch.arange(n).minimum(torch.arange(n).flip(0)) for n in config.grid)
    fade = (down[:, None] * across)[..., None].square().to(image.device)
    sums = torch.zeros(*hidden.shape, model.config.predicted_values, device=image.device)
    weights = torch.zeros_like(sums[..., :1])
    starts = list(product(*map(_starts, hidden.shape, config.grid)))
    if blind := sum(bool(hidden[y : y + rows, x : x + columns].all()) for y, x in starts):
        log(f"{blind} of the {len(starts)} tiles have no visible patch. Fewer --tiles would help.")
    for y, x in starts:
        tile = slice(y, y + rows), slice(x, x + columns)
        pixels = image[..., y * side : (y + rows) * side, x * side : (x + columns) * side]
        holes = hidden[tile].flatten()
        predicted = model.predict(
            pixels, holes.byte().argsort(stable=True)[None], int((~holes).sum())
        )
        sums[tile] += fade * predicted.view(rows, columns, -1)
        weights[tile] += fade
    return (sums / weights).flatten(0, 1)[None]


def _starts(whole: int, tile: int) -> list[int]:
    return [*range(0, whole - tile, max(tile // 2, 1)), whole - tile]
