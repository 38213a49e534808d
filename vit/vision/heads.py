"""A classifier is a ViT with a head: for classes, label sets, numbers or masks.

Shapes: B batch, N patches, D width, Q queries, K outputs, H × W pixels.
"""

import copy
import math
from dataclasses import asdict
from typing import Any, cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vit.errors import require

from .config import ClassifierConfig
from .model import ViT

QUERIES = 32


class AttentionPool(nn.Module):
    """Each learned query pools the patches into its own slice of the output.

    This is efficient probing (Psomas et al., 2025), on tokens that fixed statistics standardise.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        queries = math.gcd(QUERIES, width)
        self.queries = nn.Parameter(nn.init.normal_(torch.empty(queries, width), std=0.02))
        self.values = nn.Linear(width, width, bias=False)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:  # [B, N, D] -> [B, D]
        x = (tokens - self.mean) / self.std
        weights = (x @ self.queries.T * x.shape[2] ** -0.5).softmax(dim=1)  # [B, N, Q]
        slices = self.values.weight.unflatten(0, (len(self.queries), -1))  # [Q, D / Q, D]
        return torch.einsum("bqd,qed->bqe", weights.mT @ x, slices).flatten(1)


class Classifier(nn.Module):
    target_mean: Tensor
    target_std: Tensor

    def __init__(self, config: ClassifierConfig, encoder: ViT | None = None) -> None:
        super().__init__()
        self.config = config
        self.encoder = encoder or ViT(config.encoder)
        self.attn_pool = AttentionPool(config.encoder.width) if config.pool == "attention" else None
        width = config.encoder.width * (2 if config.pool == "both" else 1)
        self.batch_norm = nn.BatchNorm1d(width, 1e-6, affine=False) if config.batch_norm else None
        self.head = nn.Linear(width, len(config.classes) * config.cells**2)
        nn.init.normal_(self.head.weight, std=0.01 if config.batch_norm else 2e-5)
        nn.init.zeros_(self.head.bias)
        self.head_dist = copy.deepcopy(self.head) if config.distilled else None
        for name, values in (
            ("mean", config.target_mean or 0.0),
            ("std", config.target_std or 1.0),
        ):
            self.register_buffer(f"target_{name}", torch.tensor(values, device="cpu"), False)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits [B, K]; a regression's values [B, K]; or a mask's logits [B, K, H, W]."""
        if self.head_dist is not None:
            return torch.stack(self.both_logits(images)).mean(dim=0)
        outputs = self.outputs(self.features(images))
        if self.config.task == "segmentation":
            return self.as_map(outputs, self.encoder.patchify.grid_of(images), images.shape[2:])
        return outputs

    def both_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:  # [B, K] each
        """Return a DeiT's logits from its class token, and from its distillation token."""
        assert self.head_dist is not None
        tokens = self.encoder.prefix_tokens(images)
        with torch.autocast(tokens.device.type, enabled=False):
            return self.outputs(tokens[:, 0]), self.head_dist(
                tokens[:, -1].to(self.head.weight.dtype)
            )

    def features(self, images: Tensor) -> Tensor:  # [B, D], or patch tokens [B, N, D]
        if self.config.pool == "attention" or self.config.task == "segmentation":
            return self.encoder(images)[:, self.encoder.num_prefix_tokens :]
        return self.encoder.embed(images, self.config.pool)

    def outputs(self, features: Tensor) -> Tensor:  # [B, K], or [B, N, cells² K]
        features = self.attn_pool(features) if self.attn_pool else features
        # A head on features with a large mean has large terms that cancel, which bf16 would round.
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(self.head.weight.dtype)
            outputs = self.head(self.batch_norm(features) if self.batch_norm else features)
        return outputs * self.target_std + self.target_mean if self.config.target_std else outputs

    def as_map(self, outputs: Tensor, grid: tuple[int, int], size: Any) -> Tensor:  # [B, K, *size]
        cells = self.config.cells
        pattern = "b (h w) (y x k) -> b k (h y) (w x)"
        logits = rearrange(outputs, pattern, h=grid[0], y=cells, x=cells)
        return F.interpolate(logits, tuple(size), mode="bilinear")

    def description(self) -> dict[str, Any]:
        return {"kind": "classifier"} | asdict(self.config)

    def plain_head(self) -> tuple[Tensor, Tensor]:
        """Return the head's weight and bias, with any BatchNorm and target scale folded in."""
        weight, bias, norm = self.head.weight.detach(), self.head.bias.detach(), self.batch_norm
        if norm is not None:
            assert norm.running_mean is not None and norm.running_var is not None
            std = (norm.running_var + norm.eps).sqrt()
            weight, bias = fold_standardisation(weight, bias, norm.running_mean, std)
        return weight * self.target_std[..., None], bias * self.target_std + self.target_mean


Encoder = ViT | Classifier


def encoder_of(model: nn.Module) -> ViT:
    """Return a ViT itself, or the one inside a classifier or an MAE."""
    encoder = getattr(model, "encoder", model)
    require(isinstance(encoder, ViT), f"A {type(model).__name__} takes no images.")
    return cast(ViT, encoder)


def fold_standardisation(
    weight: Tensor, bias: Tensor, mean: Tensor, std: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the layer on x that equals the given layer on (x - mean) / std."""
    return weight / std, bias - (weight / std) @ mean
