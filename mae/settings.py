"""These are the settings of `vitmae pretrain`. This module imports no torch."""

from dataclasses import dataclass, field, replace

from vit.errors import require, require_positive
from vit.fields import overrides_in, overriding, require_fits_init, require_same, setting
from vit.igpt.config import IGPTOptions
from vit.vision.config import CropConfig, MonitorConfig, ViTOptions
from vit.vision.settings import ImageRunConfig

from .config import CELLS, MAEConfig, paper_decoder


@overriding(MAEConfig)
class MAEOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the paper

    Args:
        decoder_width: Width of a token in the decoder.
        decoder_depth: Number of blocks in the decoder. With 0, it is a linear head.
        decoder_heads: Number of attention heads in the decoder.
        layer_decay: Each block of the encoder has this times the next one's learning rate.
        last_blocks: Of the encoder, train only this many blocks at the end. All by default.
    """

    decoder_width: int | None = setting(None, fixed=True)
    decoder_depth: int | None = setting(None, fixed=True)
    decoder_heads: int | None = setting(None, fixed=True)
    layer_decay: float = 1.0
    last_blocks: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.layer_decay <= 1, "model.layer_decay must be in (0, 1].")
        require((self.last_blocks or 0) >= 0, "model.last_blocks cannot be negative.")

    def mae(self, init: MAEConfig | None = None) -> MAEConfig:
        sizes = {name: getattr(self, f"decoder_{name}") for name in ("width", "depth", "heads")}
        shape = {name: size for name, size in sizes.items() if size is not None}
        task = overrides_in(self, MAEConfig)
        if init is None:
            if self.decoder_depth == 0:
                task = {"encoder_mask_tokens": True} | task
                return MAEConfig(encoder=self.encoder(), decoder=None, **task)
            decoder = replace(paper_decoder(), **shape)
            return MAEConfig(encoder=self.encoder(), decoder=decoder, **task)
        for name, size in shape.items():
            require_same(f"model.decoder_{name}", size, getattr(init.decoder, name, 0))
        require_fits_init(task, init)
        if {target := task.get("target", init.target), init.target} & CELLS.keys():
            require_same("model.target", target, init.target)
        return replace(init, encoder=self.encoder(init.encoder), **task)


@dataclass(kw_only=True)
class PretrainAugment(CropConfig):
    """Augmentation

    Args:
        masks: Samples made from each decoded crop, each with a mask of its own. An epoch still has
            as many samples as there are images, so it takes this many epochs to see them all.
        growth: Stages of the run, as pairs of a share of the image size, and the share of the
            steps up to which it holds. After the last, images have their full size.
    """

    masks: int = 1
    growth: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "masks", prefix="augment.")
        ends = [end for _, end in self.growth]
        require(
            all(0 < share <= 1 for stage in self.growth for share in stage)
            and ends == sorted(ends),
            "augment.growth takes pairs of shares in (0, 1], in the order of the run.",
        )


@dataclass(kw_only=True)
class DistillConfig:
    """Learning from --teacher

    Args:
        cache: Encode each image once, into the run folder, in place of under every crop.
        grid: Patches along the teacher's longer side. By default, as many as the student has.
        images: Learn from at most this many of the images, which bounds a cache's time and size.
        pixel_weight: Weight of the MAE's own loss. With 0, the model has no decoder.
    """

    cache: bool = False
    grid: int | None = None
    images: int | None = None
    pixel_weight: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "grid", "images", prefix="distill.")
        require(self.pixel_weight >= 0, "distill.pixel_weight cannot be negative.")


@dataclass(kw_only=True)
class PretrainConfig(ImageRunConfig):
    """Pretrain an encoder

    Args:
        teacher: A frozen model whose features the masked encoder learns to predict.
    """

    FREE_SETTINGS = (*ImageRunConfig.FREE_SETTINGS, "monitor", "teacher")

    teacher: str | None = None
    distill: DistillConfig = field(default_factory=DistillConfig)
    igpt: IGPTOptions = field(default_factory=IGPTOptions)
    # These three are functions, and can be given from Python alone.
    loss: str | None = field(default=None, metadata={"python_only": True})
    mask: str | None = field(default=None, metadata={"python_only": True})
    transform: str | None = field(default=None, metadata={"python_only": True})
    model: MAEOptions = field(default_factory=MAEOptions)
    augment: PretrainAugment = field(default_factory=PretrainAugment)
    monitor: MonitorConfig = field(default_factory=MonitorConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.teacher is None or not self.augment.growth,
            "A teacher needs images of one size: set augment.growth to [].",
        )
        if self.igpt.objective:
            others = [
                getattr(self.model, "mask_ratio", None),
                self.model.last_blocks,
                self.teacher,
                self.loss,
                self.mask,
                self.transform,
                self.augment.growth,
            ]
            require(
                all(other in (None, ()) for other in others)
                and self.augment.masks == self.model.layer_decay == 1,
                "An iGPT takes no teacher, loss, mask, transform, augment.growth, augment.masks, "
                "model.mask_ratio, model.layer_decay or model.last_blocks.",
            )
        elif self.init is None:
            self.model.mae()  # refuses an impossible model before any slow import
