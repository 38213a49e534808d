"""These pictures show what an encoder attends to, and how it groups patches.

Shapes: B batch, C channels, H × W pixels, h × w patches, D width.
"""

import numpy as np
import torch
from einops import rearrange
from PIL.Image import Image
from torch import Tensor

from vit.vision.model import ViT

from .drawing import heat_over, labelled_grid, to_picture, with_colour_bar

TAIL = 0.02  # ViTs have a few tokens whose values dwarf the rest, so scales end at quantiles


@torch.no_grad()
def attention_and_pca_grid(
    encoder: ViT, images: Tensor, names: list[str], layer: int = -1, each_head: bool = True
) -> Image:
    """Draw each image, the PCA of its features, and its attention maps, all on one scale."""
    on_device = images.to(encoder.pos_embed.device)
    attention = encoder.attention_maps(on_device, layer).cpu()
    attention = attention * attention[0, 0].numel()
    maps = torch.cat(
        [attention.mean(dim=1, keepdim=True), attention[:, : None if each_head else 0]], 1
    )
    top = max(float(np.quantile(maps, 1 - TAIL)), 1e-6)
    colours = principal_colours(encoder.feature_maps(on_device, [layer], norm=True)[0].cpu())
    rows = []
    for pixels, pca, own in zip(encoder.patchify.to_pixels(images), colours, maps, strict=True):
        image = to_picture(pixels)
        rows.append([image, to_picture(pca), *(heat_over(image, one / top) for one in own)])
    block = f"block {layer % encoder.config.depth}"
    titles = ["original", f"feature PCA\n{block}", f"attention in {block}\nmean of the heads"]
    titles += [f"head {number}" for number in range(maps.shape[1] - 1)]
    grid = labelled_grid(titles, rows, [[name] for name in names])
    token = "last" if encoder.config.causal else "class"
    return with_colour_bar(grid, f"The {token} token's attention. An even spread is 1.", top)


def principal_colours(maps: Tensor) -> Tensor:  # [B, D, h, w] -> [B, 3, h, w], in 0 to 1
    """One projection serves all the images, so like features have like colours in all of them."""
    # The axes come from within the images; otherwise they would only tell the images apart.
    patches = rearrange(maps - maps.mean(dim=(2, 3), keepdim=True), "b d h w -> (b h w) d")
    axes = torch.linalg.eigh(patches.T @ patches).eigenvectors[:, -3:].flip(1)
    values = torch.einsum("bdhw,dc->bchw", maps, axes)
    low, high = torch.from_numpy(
        np.quantile(values, [TAIL, 1 - TAIL], (0, 2, 3), keepdims=True)
    ).float()
    return ((values - low) / (high - low + 1e-12)).clamp(0, 1)
