"""This is the masked autoencoder.

Shapes: B batch, N patches, V visible ones, P values in a patch or its prediction, D width. `images`
are as for `vit.vision.model.Patchify`, and `order` [B, N] is a mask as in `mae.masking`.
"""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from vit.core.fusion import CompileRegion
from vit.vision.model import ViT, learned_token

from .config import MAEConfig, visible_count
from .decoders import Decoder, LinearHead
from .masking import random_order
from .targets import target_named


class MAE(nn.Module):
    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = ViT(config.encoder)
        self.decoder = Decoder(config) if config.decoder else LinearHead(config)
        self.target = target_named(config.target)
        self.fused = CompileRegion()
        if config.encoder_mask_tokens:
            self.mask_token = learned_token(config.encoder.width)

    def forward(self, images: Tensor, order: Tensor | None = None) -> Tensor:  # [B]
        """Return each image's loss over its hidden patches. By default the masks are fresh ones."""
        if order is None:
            rows, columns = self.encoder.patchify.grid_of(images)
            return self.losses(images, random_order(rows * columns, len(images)).to(images.device))
        return self.losses(images, self._checked(images, order))

    def losses(self, images: Tensor, order: Tensor) -> Tensor:  # [B]
        """Do as `forward` does, without the check of `order`, which waits for the device."""
        visible = visible_count(order.shape[1], self.config.mask_ratio)
        return self.pixel_losses(self.encode(images, order, visible), images, order)

    def pixel_losses(self, encoded: Tensor, images: Tensor, order: Tensor) -> Tensor:  # [B]
        visible = visible_count(order.shape[1], self.config.mask_ratio)
        predicted = self.decoder(encoded, order, self.encoder.patchify.grid_of(images), visible)
        return self.fused(self._against_target, predicted, images, order[:, visible:])

    def encode(self, images: Tensor, order: Tensor, visible: int) -> Tensor:  # [B, 1 + V or N, D]
        encoder = self.encoder
        if not self.config.encoder_mask_tokens:
            return encoder(images, order[:, :visible])
        # Of the hidden patches, some decoys stay as they are, and as many show another patch.
        decoys = int(self.config.decoys * (order.shape[1] - visible)) if self.training else 0
        shown, rest = order[:, : visible + decoys], order[:, visible + decoys :]
        others = encoder.patch_embed(encoder.patchify(images, order[:, :decoys]))
        blanks = self.mask_token.expand(len(order), rest.shape[1] - decoys, -1)
        positions = encoder.stretched(encoder.pos_embed, images)[0, rest + 1]
        stand_ins = torch.cat([others, blanks], dim=1) + positions
        x = torch.cat([encoder.tokenise(images, shown), stand_ins], dim=1)
        return encoder.norm(encoder.blocks(x, rope=encoder.rope(images, order)))

    @property
    def usual_masking(self) -> tuple[str, float]:
        return self.config.masking, self.config.mask_ratio

    def description(self) -> dict[str, Any]:
        return {"kind": "mae"} | asdict(self.config)

    def _against_target(self, predicted: Tensor, images: Tensor, hidden: Tensor) -> Tensor:  # [B]
        patchify = self.encoder.patchify
        return self.target.losses(predicted, patchify(images, hidden), patchify)

    def _checked(self, images: Tensor, order: Tensor) -> Tensor:
        rows, columns = self.encoder.patchify.grid_of(images)
        if order.shape != (len(images), rows * columns):
            raise ValueError(
                f"The {len(images)} images have {rows * columns} patches, and the order has the "
                f"shape {list(order.shape)}."
            )
        numbers = torch.arange(rows * columns, device=order.device)
        if not torch.compiler.is_compiling() and not (order.long().sort().values == numbers).all():
            raise ValueError(
                "Each row of the order must be a permutation of the patch numbers, visible ones "
                "first. For a mask that is 1 where a patch is hidden, give `mask.argsort()`."
            )
        return order.to(images.device, torch.long)

    def predict(self, images: Tensor, order: Tensor, visible: int | None = None) -> Tensor:
        """Return the decoder's output for every patch, in raster order: [B, N, P]."""
        order = self._checked(images, order)
        if visible is None:
            visible = visible_count(order.shape[1], self.config.mask_ratio)
        encoded = self.encode(images, order, visible)
        shuffled = self.decoder(encoded, order, self.encoder.patchify.grid_of(images), first=0)
        return shuffled.take_along_dim(order.argsort()[..., None], dim=1)
