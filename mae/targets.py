"""A target is what the decoder predicts, with its loss and its way back to pixels.

Shapes are as in `mae.model`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import reduce, repeat
from torch import Tensor

from vit.errors import require
from vit.vision.model import Patchify

from .config import CELLS, LEVELS, Target

VARIANCE_EPS = 1e-6

LossFunction = Callable[[Tensor, Tensor], Tensor]  # predictions and targets -> unreduced losses


@dataclass(frozen=True)
class PixelTarget:
    is_normalised: bool
    loss: LossFunction | None = None  # the squared error by default

    def losses(self, predicted: Tensor, patches: Tensor, patchify: Patchify) -> Tensor:  # [B]
        if self.is_normalised:
            mean, std = patch_statistics(patches)
            patches = (patches - mean) / std
        if self.loss is None:
            return (predicted - patches).square().mean(dim=2).mean(dim=1)
        losses = self.loss(predicted.float(), patches)
        require(losses.ndim == 0 or len(losses) == len(patches), "loss must keep the batch axis.")
        return (
            losses.reshape(len(patches), -1).mean(dim=1)
            if losses.ndim
            else losses.expand(len(patches))
        )

    def to_patches(self, predicted: Tensor, patchify: Patchify) -> Tensor:  # [B, N, P]
        return predicted


@dataclass(frozen=True)
class ColourTarget:
    """As in the ViT paper, each cell of a patch has its colour classified, at 3 bits a channel."""

    cells: int  # along a side

    def losses(self, predicted: Tensor, patches: Tensor, patchify: Patchify) -> Tensor:  # [B]
        classes = self._classes(patches, patchify)
        logits = predicted.reshape(classes.numel(), -1)
        losses = F.cross_entropy(logits, classes.flatten(), reduction="none")
        return losses.view_as(classes).mean(dim=2).mean(dim=1)

    def to_patches(self, predicted: Tensor, patchify: Patchify) -> Tensor:  # [B, N, P]
        """Give each cell the mean of the colours, weighted by their probabilities."""
        channels, side = patchify.config.channels, patchify.config.patch_size // self.cells
        classes = torch.arange(LEVELS**channels, device=predicted.device)[:, None]
        palette = (classes // _place_values(patchify) % LEVELS + 0.5) / LEVELS  # [classes, C]
        colours = predicted.unflatten(2, (self.cells**2, -1)).softmax(dim=3) @ palette
        pixels = repeat(colours, "b n (y x) c -> b n (y p x q c)", y=self.cells, p=side, q=side)
        return (pixels - patchify.mean) / patchify.std

    def _classes(self, patches: Tensor, patchify: Patchify) -> Tensor:  # [B, N, cells²]
        side = patchify.config.patch_size // self.cells
        pixels = ((patches * patchify.std + patchify.mean) * 255).round()
        pattern = "b n (y p x q c) -> b n (y x) c"
        colours = reduce(pixels, pattern, "mean", y=self.cells, x=self.cells, p=side, q=side)
        levels = (colours * (LEVELS / 256)).long().clamp(0, LEVELS - 1)
        return (levels * _place_values(patchify)).sum(dim=3)


def target_named(name: Target, loss: LossFunction | None = None) -> PixelTarget | ColourTarget:
    require(
        not (loss and name in CELLS), "A loss of your own needs model.target raw or normalised."
    )
    return ColourTarget(CELLS[name]) if name in CELLS else PixelTarget(name == "normalised", loss)


def patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:  # [B, N, P] -> 2 × [B, N, 1]
    """Return the mean and std. The variance is the unbiased one, as in the official code."""
    mean = patches.mean(dim=-1, keepdim=True)
    variance = (patches - mean).square().sum(dim=-1, keepdim=True) / max(patches.shape[-1] - 1, 1)
    return mean, (variance + VARIANCE_EPS).sqrt()


def _place_values(patchify: Patchify) -> Tensor:  # [C]
    return LEVELS ** torch.arange(patchify.config.channels, device=patchify.mean.device)
