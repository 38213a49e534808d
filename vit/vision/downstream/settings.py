"""The settings of fine-tuning and probing. Imports no torch."""

from dataclasses import dataclass, field
from typing import Literal

from vit.errors import require
from vit.vision.config import CropConfig, Pool, ViTOptions
from vit.vision.settings import ImageRunConfig


@dataclass(kw_only=True)
class AugmentConfig(CropConfig):
    """Augmentation

    Args:
        rand_augment: A RandAugment policy in timm's notation, such as rand-m9-mstd0.5-inc1.
        erase: Share of the images in which a rectangle is replaced with noise.
        mixup: Alpha of the Beta distribution that blends two images; 0 for none.
        cutmix: Alpha for pasting a part of one image into another; 0 for none.
        smoothing: Label smoothing.
    """

    area: tuple[float, float] = (0.08, 1.0)
    rand_augment: str | None = None
    erase: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.mixup, self.cutmix) >= 0, "augment.mixup and cutmix cannot be negative.")
        for name in ("erase", "smoothing"):
            require(0 <= getattr(self, name) <= 1, f"augment.{name} must be from 0 to 1.")


@dataclass(kw_only=True)
class FinetuneOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the size

    Args:
        pool: Classify by the mean of the patch tokens, or by the class token.
        drop_path: Chance that the last block is skipped; earlier blocks have less.
        layer_decay: Each block's learning rate is this times the next one's.
        last_blocks: Train only this many blocks at the end, and the head. All by default.
    """

    pool: Pool = "mean"
    drop_path: float = 0.1
    layer_decay: float = 1.0
    last_blocks: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.layer_decay <= 1, "model.layer_decay must be in (0, 1].")
        require((self.last_blocks or 0) >= 0, "model.last_blocks cannot be negative.")


@dataclass(kw_only=True)
class FinetuneConfig(ImageRunConfig):
    """Fine-tune a classifier on class folders"""

    model: FinetuneOptions = field(default_factory=FinetuneOptions)
    augment: AugmentConfig = field(default_factory=AugmentConfig)


@dataclass(kw_only=True)
class ProbeOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the size

    Args:
        pool: Probe the class token or the mean of the patches: a classifier's own, else cls.
    """

    pool: Pool | None = None


@dataclass(kw_only=True)
class ProbeConfig(ImageRunConfig):
    """Train a linear classifier on a frozen encoder

    Args:
        protocol: quick encodes each image once; paper encodes new crops in every epoch.
        sweep: The quick protocol's learning rates, as multiples of the one in optim.
    """

    protocol: Literal["quick", "paper"] = "quick"
    sweep: tuple[float, ...] = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
    model: ProbeOptions = field(default_factory=ProbeOptions)
    augment: CropConfig = field(default_factory=CropConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sweep and min(self.sweep) > 0, "sweep needs one or more factors above 0.")
