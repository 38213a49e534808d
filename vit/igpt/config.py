"""This is what an iGPT is, with the settings that ask for one. The module imports no torch."""

from dataclasses import dataclass
from typing import Literal

from vit.errors import require
from vit.vision.config import ViTConfig

KIND = "igpt"
MAX_PIXELS = 64 * 64  # the paper's longest sequence
MAX_COLOURS = 4096

Objective = Literal["next_pixel", "masked"]


@dataclass
class IGPTConfig:
    """Its encoder is a ViT with a palette, whose class token is the start token."""

    encoder: ViTConfig

    def __post_init__(self) -> None:
        height, width = self.encoder.image_size
        require(
            1 < self.encoder.patches <= MAX_PIXELS,
            f"An iGPT takes from 2 to {MAX_PIXELS:,} tokens, and images of {height}×{width} px "
            "have "
            f"{self.encoder.patches:,}. Change model.image_size.",
        )


@dataclass(kw_only=True)
class IGPTOptions:
    """iGPT, in place of an MAE

    Args:
        objective: Predict each next pixel, or hidden ones as BERT does. The igpt recipes set it.
        colours: Size of the palette, which k-means learns from the training images.
    """

    objective: Objective | None = None
    colours: int = 512

    def __post_init__(self) -> None:
        require(2 <= self.colours <= MAX_COLOURS, f"igpt.colours is from 2 to {MAX_COLOURS}.")
