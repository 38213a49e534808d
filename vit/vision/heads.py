"""A classifier is a ViT with a linear head. Shapes: B batch, D width, K classes."""

from dataclasses import asdict
from typing import Any, cast

from torch import Tensor, nn

from vit.errors import require

from .config import ClassifierConfig
from .model import ViT


class Classifier(nn.Module):
    def __init__(self, config: ClassifierConfig, encoder: ViT | None = None) -> None:
        super().__init__()
        self.config = config
        self.encoder = encoder or ViT(config.encoder)
        width = config.encoder.width
        self.batch_norm = nn.BatchNorm1d(width, 1e-6, affine=False) if config.batch_norm else None
        self.head = nn.Linear(width, len(config.classes))
        nn.init.normal_(self.head.weight, std=0.01 if config.batch_norm else 2e-5)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:  # logits [B, K]
        features = self.encoder.embed(images, self.config.pool)
        return self.head(self.batch_norm(features) if self.batch_norm else features)

    def description(self) -> dict[str, Any]:
        return {"kind": "classifier"} | asdict(self.config)

    def plain_head(self) -> tuple[Tensor, Tensor]:
        """Return the head's weight and bias, with any batch normalisation folded in."""
        weight, bias, norm = self.head.weight.detach(), self.head.bias.detach(), self.batch_norm
        if norm is None:
            return weight, bias
        assert norm.running_mean is not None and norm.running_var is not None
        return fold_standardisation(
            weight, bias, norm.running_mean, (norm.running_var + norm.eps).sqrt()
        )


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
