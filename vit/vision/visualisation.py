"""These pictures show what an encoder attends to, and how it groups patches.

Shapes: B batch, C channels, H × W pixels, h × w patches, D width.
"""

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from PIL.Image import Image
from torch import Tensor

from .drawing import labelled_grid, to_picture
from .model import ViT

HEAT = (255, 220, 0)


@torch.no_grad()
def attention_and_pca_grid(
    encoder: ViT, images: Tensor, layer: int = -1
) -> Image:  # uint8 [B, C, H, W]
    """Draw each image, the class token's attention on it, and the PCA of its features."""
    on_device = images.to(encoder.pos_embed.device)
    images = encoder.patchify.to_pixels(images)
    attention = encoder.attention_maps(on_device, layer).mean(dim=1, keepdim=True).cpu()
    colours = principal_colours(encoder.feature_maps(on_device, [layer], norm=True)[0].cpu())

    def enlarged(maps: Tensor) -> Tensor:
        return F.interpolate(maps, images.shape[2:], mode="nearest")

    heat = enlarged(_spread(attention, dims=(2, 3), tail=0.02))
    dimmed = images.float().mean(dim=1, keepdim=True) * 0.6
    overlay = dimmed.lerp(torch.tensor(HEAT).float()[:, None, None], 0.85 * heat)
    rows = zip(images, overlay.byte(), (255 * enlarged(colours)).byte(), strict=True)
    block = f"block {layer % encoder.config.depth}"
    titles = ["original", f"class token's attention\n{block}", f"feature PCA\n{block}"]
    return labelled_grid(titles, [[to_picture(panel) for panel in row] for row in rows])


def principal_colours(maps: Tensor) -> Tensor:  # [B, D, h, w] -> [B, 3, h, w], in 0 to 1
    """Take three principal components over all the images, so that their colours compare."""
    # Centred image by image; otherwise the components would only tell the images apart.
    centred = maps - maps.mean(dim=(2, 3), keepdim=True)
    patches = rearrange(centred, "b d h w -> (b h w) d")
    axes = torch.linalg.eigh(patches.T @ patches).eigenvectors[:, -3:].flip(1)
    return _spread(torch.einsum("bdhw,dc->bchw", centred, axes), dims=(0, 2, 3), tail=0.02)


def _spread(values: Tensor, dims: tuple[int, ...], tail: float) -> Tensor:
    """Map onto 0 to 1 by quantiles: ViTs have a few tokens whose values dwarf the rest."""
    low, high = torch.from_numpy(np.quantile(values, [tail, 1 - tail], dims, keepdims=True)).float()
    return ((values - low) / (high - low + 1e-12)).clamp(0, 1)
