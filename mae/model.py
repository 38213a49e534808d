"""The masked autoencoder.

Shapes: B batch, N patches, V visible ones, P values in a patch or its prediction, D width. `images`
are as for `vit.vision.model.Patchify`, and `order` [B, N] is a mask as in `mae.masking`.
"""

import torch
from torch import Tensor, nn

from vit.vision.model import ViT, learned_token

from .config import MAEConfig, visible_count
from .decoders import Decoder, LinearHead
from .targets import patch_errors


class MAE(nn.Module):
    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = ViT(config.encoder)
        self.decoder = Decoder(config) if config.decoder else LinearHead(config)
        if config.encoder_mask_tokens:
            self.mask_token = learned_token(config.encoder.width)

    def forward(self, images: Tensor, order: Tensor) -> Tensor:  # [B]
        """Each image's loss over its hidden patches."""
        grid = self.encoder.patchify.grid_of(images)
        if (patches := grid[0] * grid[1]) != order.shape[1]:
            raise ValueError(f"The images have {patches} patches, and the order {order.shape[1]}.")
        visible = visible_count(patches, self.config.mask_ratio)
        encoded = self.encode(images, order, visible)
        return self.error(self.decoder(encoded, order, grid, visible), images, order[:, visible:])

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

    def error(self, predicted: Tensor, images: Tensor, hidden: Tensor) -> Tensor:  # [B]
        patchify = self.encoder.patchify
        errors = patch_errors(predicted, patchify(images, hidden), self.config.target, patchify)
        return errors.mean(dim=1)

    def predict(self, images: Tensor, order: Tensor, visible: int | None = None) -> Tensor:
        """The decoder's output for every patch, in raster order: [B, N, P]."""
        visible = visible or visible_count(order.shape[1], self.config.mask_ratio)
        encoded = self.encode(images, order, visible)
        shuffled = self.decoder(encoded, order, self.encoder.patchify.grid_of(images), first=0)
        return shuffled.take_along_dim(order.argsort()[..., None], dim=1)
