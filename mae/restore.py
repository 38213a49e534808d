"""This module turns normalised predictions back into pixels, without a look at the hidden patches.

A model trained on normalised pixels predicts a patch's pattern, but not its brightness or
contrast. Taking those from the original would leak the answer into the picture. Here contrast is
interpolated from the visible patches, and brightness is whatever makes neighbouring patches meet
best at their seams.

Shapes: N patches of P values, E seams between neighbours.
"""

import numpy as np
import torch
from einops import rearrange
from scipy import sparse
from torch import Tensor

from .targets import patch_statistics


def restore_statistics(
    predicted: Tensor,  # [N, P], normalised
    known: Tensor,  # [V, P], the visible patches
    visible: Tensor,  # [V], their numbers
    grid: tuple[int, int],
    side: int,  # of a patch
) -> Tensor:  # [N, P]
    numbers = torch.arange(patches := len(predicted)).view(grid)
    before = torch.cat([numbers[:, :-1].flatten(), numbers[:-1].flatten()])  # [E]: left or above
    after = torch.cat([numbers[:, 1:].flatten(), numbers[1:].flatten()])
    known_mean, known_std = patch_statistics(known)
    std = _fill(known_std, visible, before, after, torch.zeros(len(before), 1), patches)

    patterns = predicted * std
    pasted = patterns.index_put((visible,), known - known_mean)
    pixels = rearrange(pasted, "(h w) (p q c) -> h w p q c", h=grid[0], p=side, q=side)
    across = (pixels[:, :-1, :, -1] - pixels[:, 1:, :, 0]).mean(dim=(-1, -2))
    down = (pixels[:-1, :, -1] - pixels[1:, :, 0]).mean(dim=(-1, -2))
    steps = torch.cat([across.flatten(), down.flatten()])[:, None]
    return patterns + _fill(known_mean, visible, before, after, steps, patches)


def _fill(
    known: Tensor, visible: Tensor, before: Tensor, after: Tensor, steps: Tensor, patches: int
) -> Tensor:  # [N, 1]
    """Return the values x, `known` at `visible`, whose x[after] - x[before] is nearest `steps`."""
    values, identity = np.zeros(patches), sparse.eye_array(patches, format="csr")
    values[visible.numpy()] = known[:, 0].numpy()
    free = np.setdiff1d(np.arange(patches), visible.numpy())
    differences = identity[after.numpy()] - identity[before.numpy()]  # [E, N]
    unknown, missing = differences[:, free], steps[:, 0].numpy() - differences @ values
    values[free] = sparse.linalg.spsolve(unknown.T @ unknown, unknown.T @ missing)
    return torch.from_numpy(values).float()[:, None]
