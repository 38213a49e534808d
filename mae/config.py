"""This is what an MAE is. The module imports no torch."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from vit.core.config import StackConfig
from vit.errors import require
from vit.fields import setting
from vit.vision.config import (
    ViTConfig,
)

Target = Literal["normalised", "raw", "mean_colour", "downsized"]
Masking = Literal["random", "block", "grid"]
ShownMasking = Literal["random", "block", "grid", "bottom", "centre"]  # in a picture

CELLS = {"mean_colour": 1, "downsized": 4}  # along a patch's side, for the colour targets
LEVELS = 8  # of each of their channels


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
    mask_ratio: float = setting(0.75, "Share of the patches that is hidden.")
    masking: Masking = setting(
        "random", "Hide patches one by one at random, in rectangles, or all but a regular grid."
    )
    target: Target = setting(
        "normalised",
        "Predict each patch's pixels, normalised by its own mean and variance or raw; or the "
        "colour of the whole patch, or of a 4×4 copy.",
        from_init=True,
    )
    encoder_mask_tokens: bool = setting(
        False, "Give the encoder a token for each hidden patch too.", fixed=True
    )
    decoys: float = setting(
        0.0, "Share of those tokens that keep their patch in training. As many get another patch."
    )

    def __post_init__(self) -> None:
        encoder, decoder = self.encoder, self.decoder
        visible_count(encoder.patches, self.mask_ratio)
        require(not encoder.registers, "An MAE's encoder cannot have registers.")
        require(not encoder.palette, "An iGPT goes on under an igpt recipe, such as igpt-small.")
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
            **{f.name: stored[f.name] for f in fields(cls) if f.metadata and f.name in stored},
        )

    def scaled(self, share: float) -> "MAEConfig":
        """Return the config for about this share of the size, if a patch is left to see."""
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
        """Count the values that are predicted for each patch."""
        cells = CELLS.get(self.target)
        return cells**2 * LEVELS**self.encoder.channels if cells else self.encoder.patch_values

    @property
    def training_flops(self) -> int:
        """Count the published code's matrix operations for one image, forward and back."""
        encoder, decoder = self.encoder, self.decoder
        seen = 1 + (encoder.patches if self.encoder_mask_tokens else self.visible)
        total = encoder.flops(seen) + 2 * encoder.patches * encoder.patch_values * encoder.width
        if decoder:
            total += 2 * seen * encoder.width * decoder.width + decoder.flops(1 + encoder.patches)
        last = (decoder or encoder).width
        return 3 * (total + 2 * encoder.patches * self.predicted_values * last)
