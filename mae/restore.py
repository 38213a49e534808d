"""This module turns normalised predictions back into pixels, without a look at the hidden patches.

A model trained on normalised pixels predicts a patch's pattern, but not its brightness or
contrast. Taking those from the original would leak the answer into the picture. Here contrast is
interpolated from the visible patches, and brightness is whatever makes neighbouring patches meet
best at their seams.

Shapes: N patches of P values, E seams between neighbours.
"""

import torch
from einops import rearrange
from torch import Tensor

from vit.vision.config import ViTConfig

from .targets import patch_statistics


def restore_statistics(
    predicted: Tensor,  # [N, P], normalised
    known: Tensor,  # [V, P], the visible patches
    visible: Tensor,  # [V], their numbers
    config: ViTConfig,
) -> Tensor:  # [N, P]
    numbers = torch.arange(config.patches).view(config.grid)
    before = torch.cat([numbers[:, :-1].flatten(), numbers[:-1].flatten()])  # [E]: left or above
    after = torch.cat([numbers[:, 1:].flatten(), numbers[1:].flatten()])
    known_mean, known_std = patch_statistics(known)
    std = _fill(known_std, visible, before, after, torch.zeros(len(before), 1), config.patches)

    patterns = predicted * std
    pasted = patterns.index_put((visible,), known - known_mean)
    side = config.patch_size
    pixels = rearrange(pasted, "(h w) (p q c) -> h w p q c", h=config.grid[0], p=side, q=side)
    across = (pixels[:, :-1, :, -1] - pixels[:, 1:, :, 0]).mean(dim=(-1, -2))
    down = (pixels[:-1, :, -1] - pixels[1:, :, 0]).mean(dim=(-1, -2))
    steps = torch.cat([across.flatten(), down.flatten()])[:, None]
    return patterns + _fill(known_mean, visible, before, after, steps, config.patches)


def _fill(
    known: Tensor, visible: Tensor, before: Tensor, after: Tensor, steps: Tensor, patches: int
) -> Tensor:  # [N, 1]
    """Return the values x, `known` at `visible`, whose x[after] - x[before] is nearest `steps`."""
    laplacian, pull = torch.zeros(patches, patches), torch.zeros(patches, 1)
    for here, there, sign in ((after, before, 1), (before, after, -1)):
        laplacian[here, there] = -1
        pull.index_add_(0, here, steps, alpha=sign)
    laplacian -= laplacian.sum(dim=1).diag()
    laplacian[visible] = 0
    laplacian[visible, visible] = 1
    pull[visible] = known
    return torch.linalg.solve(laplacian, pull)
