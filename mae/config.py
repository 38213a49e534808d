"""What an MAE is, and the settings of a pretraining run. Imports no torch."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from vit.core.config import StackConfig
from vit.errors import require
from vit.vision.config import (
    ViTConfig,
)

Target = Literal["normalised", "raw", "mean_colour", "downsized"]
Masking = Literal["random", "block", "grid"]

CELLS = {"mean_colour": 1, "downsized": 4}  # along a patch's side, for the colour targets
LEVELS = 8  # of each of their channels
TASK = ("mask_ratio", "masking", "target", "encoder_mask_tokens", "decoys")


def paper_decoder() -> StackConfig:
    return StackConfig(width=512, depth=8, heads=16)


def visible_count(patches: int, mask_ratio: float) -> int:
    require(0 < mask_ratio < 1, f"A mask ratio must be between 0 and 1, not {mask_ratio}.")
    # In floating point, 100 * (1 - 0.9) falls just short of 10.
    count = math.floor(round(patches * (1 - mask_ratio), 6))
    require(
        0 < count < patches,
        f"A mask ratio of {mask_ratio} leaves {count} of {patches} patches visible; "
        "at least one must be visible and one hidden.",
    )
    return count


@dataclass(kw_only=True)
class MAEConfig:
    encoder: ViTConfig
    decoder: StackConfig | None = field(default_factory=paper_decoder)  # None for a linear head
    mask_ratio: float = 0.75
    masking: Masking = "random"
    target: Target = "normalised"
    encoder_mask_tokens: bool = False
    decoys: float = 0.0

    def __post_init__(self) -> None:
        encoder, decoder = self.encoder, self.decoder
        visible_count(encoder.patches, self.mask_ratio)
        if decoder:
            width = decoder.width
            require(width % 4 == 0, f"The decoder's width must be a multiple of 4, not {width}.")
        require(
            self.encoder_mask_tokens or (decoder and not self.decoys),
            "model.decoder_depth 0 and model.decoys need model.encoder_mask_tokens true.",
        )
        require(0 <= self.decoys < 0.5, "model.decoys must be in [0, 0.5).")
        if cells := CELLS.get(self.target):
            require(
                encoder.channels <= 3 and encoder.patch_size % cells == 0,
                f"model.target {self.target} needs up to 3 channels, and a patch size that is a "
                f"multiple of {cells}.",
            )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "MAEConfig":
        return cls(
            encoder=ViTConfig(**stored["encoder"]),
            decoder=StackConfig(**stored["decoder"]) if stored["decoder"] else None,
            **{name: stored[name] for name in TASK if name in stored},
        )

    def scaled(self, share: float) -> "MAEConfig":
        """For images of about this share of the size, with a patch to see and one to predict."""
        side = self.encoder.patch_size
        rows, columns = (max(round(share * patches), 1) for patches in self.encoder.grid)
        if rows * columns * (1 - self.mask_ratio) < 1:
            return self
        return replace(
            self, encoder=replace(self.encoder, image_size=(rows * side, columns * side))
        )

    @property
    def visible(self) -> int:
        return visible_count(self.encoder.patches, self.mask_ratio)

    @property
    def predicted_values(self) -> int:
        """For each patch."""
        cells = CELLS.get(self.target)
        return cells**2 * LEVELS**self.encoder.channels if cells else self.encoder.patch_values

    @property
    def training_flops(self) -> int:
        """Matrix operations for one training image, forward and back, in the published code."""
        encoder, decoder = self.encoder, self.decoder
        seen = 1 + (encoder.patches if self.encoder_mask_tokens else self.visible)
        total = encoder.flops(seen) + 2 * encoder.patches * encoder.patch_values * encoder.width
        if decoder:
            total += 2 * seen * encoder.width * decoder.width + decoder.flops(1 + encoder.patches)
        last = (decoder or encoder).width
        return 3 * (total + 2 * encoder.patches * self.predicted_values * last)
