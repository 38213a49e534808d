"""The masked autoencoder.

Shapes: B batch, N patches, V visible ones, P values in a patch, D width. `images` are as for
`vit.vision.model.Patches`, and `order` [B, N] is a mask as in `mae.masking`.
"""

import torch
from torch import Tensor, nn

from vit.core.block import Stack, init_linear_layers
from vit.vision.model import ViT, learned_token, position_table

from .config import MAEConfig

VARIANCE_EPS = 1e-6


class Decoder(nn.Module):
    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        width = config.decoder.width
        self.embed = nn.Linear(config.encoder.width, width)
        self.mask_token = learned_token(width)
        self.pos_embed = position_table(config.encoder.grid, width)
        self.blocks = Stack(config.decoder)
        self.norm = nn.LayerNorm(width, config.decoder.norm_eps)
        self.pred = nn.Linear(width, config.encoder.patch_values)
        init_linear_layers(self)

    def forward(self, encoded: Tensor, order: Tensor, first: int) -> Tensor:  # [B, N - first, P]
        """Predict the patches `order[:, first:]` from the encoder's tokens [B, 1 + V, D]."""
        return self.pred(self.norm(self.blocks(self.tokenise(encoded, order), first=1 + first)))

    def tokenise(self, encoded: Tensor, order: Tensor) -> Tensor:  # [B, 1 + N, D]
        # Attention does not care for order, so the tokens stay shuffled and their positions
        # are shuffled to match.
        x = self.embed(encoded)
        hidden = self.mask_token.expand(len(x), 1 + order.shape[1] - x.shape[1], -1)
        rows = nn.functional.pad(order + 1, (1, 0))
        return torch.cat([x, hidden], dim=1) + self.pos_embed[0, rows]


class MAE(nn.Module):
    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = ViT(config.encoder)
        self.decoder = Decoder(config)

    def forward(self, images: Tensor, order: Tensor) -> Tensor:  # [B]
        """Each image's loss: the mean squared error over its hidden patches."""
        if images.shape[2:] != (size := self.config.encoder.image_size):
            raise ValueError(f"Expected images of {size} pixels, not {tuple(images.shape[2:])}.")
        visible = self.config.visible
        encoded = self.encoder(images, order[:, :visible])
        return self.error(self.decoder(encoded, order, first=visible), images, order[:, visible:])

    def error(self, predicted: Tensor, images: Tensor, hidden: Tensor) -> Tensor:  # [B]
        target = self.encoder.patches(images, hidden)
        if self.config.target == "normalised":
            mean, std = patch_statistics(target)
            target = (target - mean) / std
        return (predicted - target).square().mean(dim=2).mean(dim=1)

    def predict(self, images: Tensor, order: Tensor, visible: int | None = None) -> Tensor:
        """The decoder's output for every patch, in raster order: [B, N, P]."""
        encoded = self.encoder(images, order[:, : visible or self.config.visible])
        shuffled = self.decoder(encoded, order, first=0)
        return shuffled.take_along_dim(order.argsort()[..., None], dim=1)


def patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:  # [B, N, P] -> 2 × [B, N, 1]
    """Mean and standard deviation. The variance is the unbiased one, as in the official code."""
    mean = patches.mean(dim=-1, keepdim=True)
    variance = (patches - mean).square().sum(dim=-1, keepdim=True) / max(patches.shape[-1] - 1, 1)
    return mean, (variance + VARIANCE_EPS).sqrt()
