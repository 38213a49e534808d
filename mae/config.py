"""What an MAE is, and the settings of a pretraining run. Imports no torch."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from vit.core.config import StackConfig
from vit.errors import require
from vit.train.config import RunConfig
from vit.vision.config import (
    CropConfig,
    MonitorConfig,
    ViTConfig,
    ViTOptions,
    require_same_weights,
    without_none,
)

Target = Literal["normalised", "raw"]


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
    decoder: StackConfig = field(default_factory=paper_decoder)
    mask_ratio: float = 0.75
    target: Target = "normalised"

    def __post_init__(self) -> None:
        visible_count(self.encoder.patches, self.mask_ratio)
        width = self.decoder.width
        require(width % 4 == 0, f"The decoder's width must be a multiple of 4, not {width}.")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "MAEConfig":
        return cls(
            encoder=ViTConfig(**stored["encoder"]),
            decoder=StackConfig(**stored["decoder"]),
            mask_ratio=stored["mask_ratio"],
            target=stored["target"],
        )

    @property
    def visible(self) -> int:
        return visible_count(self.encoder.patches, self.mask_ratio)

    @property
    def training_flops(self) -> int:
        """Matrix operations for one training image, forward and back, in the paper's model."""
        encoder, decoder = self.encoder, self.decoder
        stacks = encoder.flops(1 + self.visible) + decoder.flops(1 + encoder.patches)
        pixels = 2 * encoder.patches * encoder.patch_values * (encoder.width + decoder.width)
        bridge = 2 * (1 + self.visible) * encoder.width * decoder.width
        return 3 * (stacks + pixels + bridge)


@dataclass(kw_only=True)
class MAEOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the paper

    Args:
        decoder_width: Token width of the decoder: 512.
        decoder_depth: Blocks in the decoder: 8.
        decoder_heads: Attention heads in the decoder: 16.
        mask_ratio: Share of the patches that is hidden: 0.75.
        target: Predict each patch's pixels normalised by its own mean and variance, or raw.
    """

    decoder_width: int | None = None
    decoder_depth: int | None = None
    decoder_heads: int | None = None
    mask_ratio: float | None = None
    target: Target | None = None

    def mae(self, init: MAEConfig | None = None) -> MAEConfig:
        shape = without_none(
            {"width": self.decoder_width, "depth": self.decoder_depth, "heads": self.decoder_heads}
        )
        task = without_none({"mask_ratio": self.mask_ratio, "target": self.target})
        if init is None:
            decoder = replace(paper_decoder(), **shape)
            return MAEConfig(encoder=self.encoder(), decoder=decoder, **task)
        require_same_weights(shape, init.decoder, tuple(shape), "model.decoder_")
        return replace(init, encoder=self.encoder(init.encoder), **task)


@dataclass(kw_only=True)
class PretrainConfig(RunConfig):
    """Pretrain a masked autoencoder"""

    model: MAEOptions = field(default_factory=MAEOptions)
    augment: CropConfig = field(default_factory=CropConfig)
    monitor: MonitorConfig = field(default_factory=MonitorConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init is None:
            self.model.mae()  # refuses an impossible model before any slow import
