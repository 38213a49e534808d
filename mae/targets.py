"""What the decoder predicts, and how that is scored and drawn. Shapes as in `mae.model`.

The ViT paper's colour targets cut a patch into cells, and classify each cell's mean colour, at
3 bits a channel.
"""

import torch
import torch.nn.functional as F
from einops import reduce, repeat
from torch import Tensor

from vit.vision.model import Patchify

from .config import CELLS, LEVELS, Target

VARIANCE_EPS = 1e-6


def patch_errors(predicted: Tensor, patches: Tensor, target: Target, patchify: Patchify) -> Tensor:
    """[B, N]: the mean squared error, or for colours the mean cross-entropy."""
    if target in CELLS:
        classes = _colour_classes(patches, CELLS[target], patchify)
        logits = predicted.reshape(classes.numel(), -1)
        losses = F.cross_entropy(logits, classes.flatten(), reduction="none")
        return losses.view_as(classes).mean(dim=2)
    if target == "normalised":
        mean, std = patch_statistics(patches)
        patches = (patches - mean) / std
    return (predicted - patches).square().mean(dim=2)


def patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:  # [B, N, P] -> 2 × [B, N, 1]
    """Mean and standard deviation. The variance is the unbiased one, as in the official code."""
    mean = patches.mean(dim=-1, keepdim=True)
    variance = (patches - mean).square().sum(dim=-1, keepdim=True) / max(patches.shape[-1] - 1, 1)
    return mean, (variance + VARIANCE_EPS).sqrt()


def expected_colours(logits: Tensor, cells: int, patchify: Patchify) -> Tensor:  # [B, N, P]
    """Patchify in which each cell has its colours' mean, weighted by their chances."""
    channels, side = patchify.config.channels, patchify.config.patch_size // cells
    classes = torch.arange(LEVELS**channels, device=logits.device)[:, None]
    palette = (classes // _place_values(patchify) % LEVELS + 0.5) / LEVELS  # [classes, C]
    colours = logits.unflatten(2, (cells**2, -1)).softmax(dim=3) @ palette
    pixels = repeat(colours, "b n (y x) c -> b n (y p x q c)", y=cells, p=side, q=side)
    return (pixels - patchify.mean) / patchify.std


def _colour_classes(patches: Tensor, cells: int, patchify: Patchify) -> Tensor:  # [B, N, cells²]
    side = patchify.config.patch_size // cells
    pixels = ((patches * patchify.std + patchify.mean) * 255).round()
    pattern = "b n (y p x q c) -> b n (y x) c"
    colours = reduce(pixels, pattern, "mean", y=cells, x=cells, p=side, q=side)
    levels = (colours * (LEVELS / 256)).long().clamp(0, LEVELS - 1)
    return (levels * _place_values(patchify)).sum(dim=3)


def _place_values(patchify: Patchify) -> Tensor:  # [C]
    return LEVELS ** torch.arange(patchify.config.channels, device=patchify.mean.device)
