"""These are the settings of fine-tuning and probing. This module imports no torch."""

from dataclasses import dataclass, field
from typing import Literal

from vit.errors import require, require_positive
from vit.vision.config import CropConfig, HeadPool, TaskName, ViTOptions
from vit.vision.settings import ImageRunConfig


@dataclass(kw_only=True)
class SupervisedConfig(ImageRunConfig):
    """A run on labelled images

    Args:
        task: The kind of label: one class, a set, numbers or a mask. By default, one class.
        masks: For segmentation, the masks. Each has the stem of its image.
        val_masks: The masks of --val, if they are not among --masks.
        ignore_label: The value of the pixels in a mask that have no class.
        balance: Weight the loss, so that rare classes count as much as common ones.
    """

    FREE_SETTINGS = (*ImageRunConfig.FREE_SETTINGS, "task", "masks", "val_masks")

    task: TaskName | None = None
    masks: str | None = None
    val_masks: str | None = None
    ignore_label: int | None = None
    balance: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            (self.task == "segmentation") == (self.masks is not None),
            "--task segmentation and --masks go together.",
        )


@dataclass(kw_only=True)
class AugmentConfig(CropConfig):
    """Augmentation

    Args:
        rand_augment: A RandAugment policy in timm's notation, such as rand-m9-mstd0.5-inc1.
        erase: Share of the images in which a rectangle is replaced with noise.
        mixup: Alpha of the Beta distribution that blends two images; 0 for none.
        cutmix: Alpha for pasting a part of one image into another; 0 for none.
        smoothing: Label smoothing.
        repeats: Crops of each image in its step: DeiT's repeated augmentation.
    """

    area: tuple[float, float] = (0.08, 1.0)
    rand_augment: str | None = None
    erase: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    smoothing: float = 0.0
    repeats: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.mixup, self.cutmix) >= 0, "augment.mixup and cutmix cannot be negative.")
        require_positive(self, "repeats", prefix="augment.")
        for name in ("erase", "smoothing"):
            require(0 <= getattr(self, name) <= 1, f"augment.{name} must be from 0 to 1.")


@dataclass(kw_only=True)
class FinetuneOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the size

    Args:
        pool: The head reads the class token, the patches' mean, both, or learned attention. auto
            is what the --init model's own head reads, and else the class token.
        head_init: Start the head from small random weights, or from a linear probe.
        drop_path: Probability that the last block is skipped; earlier blocks have less.
        layer_decay: Each block's learning rate is this times the next one's.
        relative_lr: Scale the encoder's learning rate by the RMS of its weights, over 0.05.
        last_blocks: Train only this many blocks at the end, and the head. All by default.
    """

    pool: HeadPool | Literal["auto"] = "mean"
    head_init: Literal["small", "probe"] = "small"
    drop_path: float = 0.1
    layer_decay: float = 1.0
    relative_lr: bool = False
    last_blocks: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.layer_decay <= 1, "model.layer_decay must be in (0, 1].")
        require((self.last_blocks or 0) >= 0, "model.last_blocks cannot be negative.")


@dataclass(kw_only=True)
class DistillConfig:
    """Learning from --teacher, by DeiT's distillation token

    Args:
        loss: hard predicts the teacher's top class, and soft its probabilities.
        weight: The teacher's share of the loss. By default 0.5 if hard, and 0.1 if soft.
        temperature: Both models' logits are divided by this in the soft loss.
    """

    loss: Literal["hard", "soft"] = "hard"
    weight: float | None = None
    temperature: float = 3.0

    def __post_init__(self) -> None:
        require(self.weight is None or 0 < self.weight < 1, "distill.weight must be in (0, 1).")
        require_positive(self, "temperature", prefix="distill.")


@dataclass(kw_only=True)
class FinetuneConfig(SupervisedConfig):
    """Fine-tune an encoder and a head

    Args:
        teacher: A classifier of the same classes to learn from too: any of ours, or of timm's.
    """

    FREE_SETTINGS = (*SupervisedConfig.FREE_SETTINGS, "teacher")

    teacher: str | None = None
    distill: DistillConfig = field(default_factory=DistillConfig)
    model: FinetuneOptions = field(default_factory=FinetuneOptions)
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        augment = self.augment
        require(
            self.teacher is not None or self.distill == DistillConfig(),
            "The distill settings need --teacher.",
        )
        if self.teacher is not None:
            require(
                self.task in (None, "classification"), "--teacher is for --task classification."
            )
            require(self.model.pool in ("cls", "auto"), "--teacher needs --model.pool cls.")
        require(
            self.task != "segmentation"
            or not (augment.rand_augment or augment.mixup or augment.cutmix),
            "RandAugment, mixup and cutmix do not move masks. Turn them off for segmentation.",
        )


@dataclass(kw_only=True)
class ProbeOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the size

    Args:
        pool: Probe the class token, the patches' mean, both, or learned attention. By default,
            what the --init model's own head reads, and else the class token.
        layer: Probe after this block, counted from 0. auto chooses one. By default, the last.
    """

    pool: HeadPool | None = None
    layer: int | Literal["auto"] | None = None


@dataclass(kw_only=True)
class ProbeConfig(SupervisedConfig):
    """Train a head on a frozen encoder

    Args:
        protocol: quick encodes each image once; paper encodes new crops in every epoch.
        sweep: Train by AdamW at these multiples of the learning rate, in place of the exact fit.
    """

    protocol: Literal["quick", "paper"] = "quick"
    sweep: tuple[float, ...] = ()
    model: ProbeOptions = field(default_factory=ProbeOptions)
    augment: CropConfig = field(default_factory=CropConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.sweep, default=1) > 0, "The factors in sweep must be above 0.")
        is_plain = self.task in (None, "classification") and self.model.pool != "attention"
        require(is_plain or not self.sweep, "sweep is for classes, and not for attention pooling.")
        is_exact = self.protocol == "quick" and not self.sweep and self.model.pool != "attention"
        require(
            self.model.layer != "auto" or (is_exact and self.task != "segmentation"),
            "model.layer auto needs the quick, linear probe of pooled features. Name a block.",
        )
