"""These are the settings of `vitmae pretrain`. This module imports no torch."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from vit.errors import require, require_positive
from vit.train.config import RunConfig
from vit.vision.config import (
    CropConfig,
    MonitorConfig,
    ViTOptions,
    require_same_weights,
    without_none,
)

from .config import CELLS, TASK, MAEConfig, Masking, Target, paper_decoder


@dataclass(kw_only=True)
class MAEOptions(ViTOptions):
    """Model. What is left unset comes from --init, or else from the paper

    Args:
        decoder_width: Token width of the decoder: 512.
        decoder_depth: Blocks in the decoder: 8. With 0, it is a linear head.
        decoder_heads: Attention heads in the decoder: 16.
        mask_ratio: Share of the patches that is hidden: 0.75.
        masking: Hide patches one by one at random, in rectangles, or all but a regular grid.
        target: Each patch's pixels, normalised by its own mean and variance or raw; or the colour
            of the whole patch, or of a 4×4 copy.
        encoder_mask_tokens: Give the encoder a token for each hidden patch too: false.
        decoys: Share of those that keep their patch in training. As many get another one: 0.
    """

    decoder_width: int | None = None
    decoder_depth: int | None = None
    decoder_heads: int | None = None
    mask_ratio: float | None = None
    masking: Masking | None = None
    target: Target | None = None
    encoder_mask_tokens: bool | None = None
    decoys: float | None = None

    def mae(self, init: MAEConfig | None = None) -> MAEConfig:
        shape = without_none(
            {"width": self.decoder_width, "depth": self.decoder_depth, "heads": self.decoder_heads}
        )
        task = without_none({name: getattr(self, name) for name in TASK})
        if init is None:
            if self.decoder_depth == 0:
                task = {"encoder_mask_tokens": True} | task
                return MAEConfig(encoder=self.encoder(), decoder=None, **task)
            decoder = replace(paper_decoder(), **shape)
            return MAEConfig(encoder=self.encoder(), decoder=decoder, **task)
        before = init.decoder or SimpleNamespace(width=None, depth=0, heads=None)
        require_same_weights(shape, before, tuple(shape), "model.decoder_")
        fixed: tuple[str, ...] = ("encoder_mask_tokens",)
        if {self.target, init.target} & CELLS.keys():
            fixed += ("target",)
        require_same_weights(without_none(vars(self)), init, fixed, "model.")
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
class PretrainConfig(RunConfig):
    """Pretrain a masked autoencoder"""

    model: MAEOptions = field(default_factory=MAEOptions)
    augment: PretrainAugment = field(default_factory=PretrainAugment)
    monitor: MonitorConfig = field(default_factory=MonitorConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init is None:
            self.model.mae()  # refuses an impossible model before any slow import
