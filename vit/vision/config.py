"""This is what a ViT is, with the settings that choose one. The module imports no torch."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from vit.core.config import POSITIONS_HELP, Positions, StackConfig
from vit.errors import require, require_positive
from vit.fields import overrides_in, overriding, require_fits_init, setting

Size = Literal["tiny", "small", "base", "large", "huge"]
Pool = Literal["cls", "mean", "both"]  # `both` joins the class token and the patches' mean
HeadPool = Literal["cls", "mean", "both", "attention"]
TaskName = Literal["classification", "multi_label", "regression", "segmentation"]
Interpolation = Literal["bicubic", "bilinear"]

SIZES: dict[str, dict[str, Any]] = {
    "tiny": {"width": 192, "depth": 12, "heads": 3, "patch_size": 16},
    "small": {"width": 384, "depth": 12, "heads": 6, "patch_size": 16},
    "base": {"width": 768, "depth": 12, "heads": 12, "patch_size": 16},
    "large": {"width": 1024, "depth": 24, "heads": 16, "patch_size": 16},
    "huge": {"width": 1280, "depth": 32, "heads": 16, "patch_size": 14},
}
PIXEL_FORMAT = ("channels", "bands", "value_range", "bit_depth")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(kw_only=True)
class ViTConfig(StackConfig):
    """This is a ViT's architecture, and the preprocessing that it expects."""

    positions: Positions = setting("sincos", POSITIONS_HELP, fixed=True)
    patch_size: int = setting(16, "Side of a patch in pixels.", fixed=True)
    image_size: tuple[int, int] = setting(
        (224, 224),
        "Side of the input in pixels, or [height, width].",
        from_init=True,
        flag_type=int | tuple[int, int],
    )
    channels: int = setting(3, "Image channels: 3 for colour, 1 for grey, or any number of bands.")
    palette: int = 0  # with this many colours, each patch becomes the token of the nearest
    registers: int = 0  # learned tokens after the class token, which get no positions
    # DINOv2 keeps a position table of another grid than its input's, and stretches it in each call.
    position_grid: tuple[int, int] | None = None
    antialias_positions: bool = False
    norm_after_pool: bool = False  # whether the final LayerNorm follows mean pooling
    bands: tuple[int, ...] = setting((), "The bands to read, numbered from 1, such as [4,3,2].")
    value_range: tuple[tuple[float, float], ...] = setting(
        (),
        "The values that are black and white in 16-bit, signed and float files: [low,high], or "
        "such a pair for each channel. By default they are measured.",
        flag_type=tuple[float, float] | tuple[tuple[float, float], ...],
    )
    bit_depth: int | None = setting(None, "Bits in use in 16-bit files, in place of a value range.")
    mean: tuple[float, ...] = setting(
        (), "Pixel mean by channel, from 0 to 1. By default ImageNet's for colour, and else 0.5."
    )
    std: tuple[float, ...] = setting(
        (), "Pixel standard deviation by channel. By default ImageNet's for colour, and else 0.25."
    )
    fit: Literal["crop", "stretch"] = setting(
        "crop", "Outside training, scale an image and keep its aspect (crop), or stretch it."
    )
    crop_share: float = setting(0.875, "Share of the scaled image's side that the model then sees.")
    interpolation: Interpolation = setting("bicubic", "Filter with which the image is scaled.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "patch_size", "channels", "bit_depth")
        size: Any = self.image_size
        height, width = self.image_size = (size, size) if isinstance(size, int) else tuple(size)
        require(
            min(height, width) > 0 and height % self.patch_size == width % self.patch_size == 0,
            f"Patches of {self.patch_size} px do not divide images of {height}×{width} px: "
            "change model.image_size or model.patch_size.",
        )
        require(self.width % 4 == 0, f"The width must be a multiple of 4, not {self.width}.")
        if self.positions == "rotary":
            self.require_rope_width(axes=2)
        require(0 < self.crop_share <= 1, f"crop_share must be in (0, 1], not {self.crop_share}.")
        self.bands = tuple(self.bands)
        if self.position_grid:
            self.position_grid = self.position_grid[0], self.position_grid[1]
        require(
            len(self.bands) in (0, self.channels) and min(self.bands, default=1) > 0,
            f"model.bands needs {self.channels} numbers, one for each channel, counted from 1.",
        )
        ranges: Any = self.value_range
        if ranges and not isinstance(ranges[0], tuple | list):
            ranges = [ranges] * self.channels
        self.value_range = tuple((float(low), float(high)) for low, high in ranges)
        require(
            len(ranges) in (0, self.channels) and all(low < high for low, high in ranges),
            f"model.value_range needs [low,high], or {self.channels} such pairs, with low < high.",
        )
        colour = self.channels == 3
        self.mean = tuple(self.mean or (IMAGENET_MEAN if colour else [0.5] * self.channels))
        self.std = tuple(self.std or (IMAGENET_STD if colour else [0.25] * self.channels))
        require(
            len(self.mean) == len(self.std) == self.channels and min(self.std) > 0,
            f"mean and std need {self.channels} values each, one a channel, and std above 0.",
        )

    @classmethod
    def sized(cls, size: Size, **changes: Any) -> "ViTConfig":
        return cls(**SIZES[size] | changes)

    @property
    def grid(self) -> tuple[int, int]:
        return self.image_size[0] // self.patch_size, self.image_size[1] // self.patch_size

    @property
    def num_prefix_tokens(self) -> int:
        return 1 + self.registers

    @property
    def pixel_format(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PIXEL_FORMAT}

    @property
    def size_before_crop(self) -> tuple[int, int]:
        height, width = (int(side / self.crop_share + 1e-6) for side in self.image_size)
        return height, width

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def patch_values(self) -> int:
        return self.patch_size**2 * self.channels


@dataclass
class ClassifierConfig:
    encoder: ViTConfig
    classes: list[str]
    pool: HeadPool = "cls"
    batch_norm: bool = False  # before the head, as in the paper's linear probe
    task: TaskName = "classification"
    # For a head with no class names, this is how its library sorts class folders.
    folder_order: Literal["alphabetical", "natural"] = "alphabetical"
    # A regression head works in units of these, one for each output.
    target_mean: list[float] | None = None
    target_std: list[float] | None = None
    cells: int = 1  # a segmentation head predicts this many cells along each side of a patch
    distilled: bool = False  # as in DeiT, a second head reads the encoder's last register
    ignore_label: int | None = None  # the value in masks that has no class


@overriding(ViTConfig, without=("norm", "dropout"))
class ViTOptions:
    """Model. What is left unset comes from --init, or else from the size

    Args:
        size: A named width, depth and number of heads. It is base unless --init is given.
        measure_mean_std: Compute model.mean and model.std from the training images.
        key: Which ViT to take from a checkpoint that holds several, such as teacher.
        head_task: What a loaded head was trained for, if its file does not say.
        head_pool: What a loaded head reads, if its file does not say.
        classes: The names of a loaded head's classes in their order, or a file with one a line.
    """

    size: Size | None = setting(None, from_init=True)
    measure_mean_std: bool | None = None
    key: str | None = None
    head_task: Literal["classification", "multi_label", "regression"] | None = None
    head_pool: Literal["cls", "mean"] | None = None
    classes: list[str] | str | None = None

    def encoder(self, init: ViTConfig | None = None, **more: Any) -> ViTConfig:
        """Return the encoder that these options describe, starting from `init` if it is given."""
        chosen = overrides_in(self, ViTConfig) | more
        require(
            not (self.measure_mean_std and chosen.keys() & {"mean", "std"}),
            "Give mean and std, or measure them.",
        )
        require(self.size in (None, *SIZES), f"model.size must be one of {', '.join(SIZES)}.")
        chosen = SIZES.get(self.size or "", {}) | chosen
        if chosen.get("bands"):
            chosen = {"channels": len(chosen["bands"])} | chosen
        if init is None:
            return ViTConfig.sized("base", **chosen)
        require_fits_init(chosen, init)
        if chosen.get("channels", init.channels) != init.channels:
            chosen = dict.fromkeys(("mean", "std", "bands", "value_range"), ()) | chosen
        elif tuple(chosen.get("bands", init.bands)) != init.bands or "bit_depth" in chosen:
            chosen = {"value_range": ()} | chosen
        return replace(init, **chosen)


@dataclass(kw_only=True)
class CropConfig:
    """Augmentation

    Args:
        crop: resized draws the area and aspect. relative does so around the image's own aspect.
            fixed has 7/8 of the short side. none is the view of evaluation, with no mirroring.
        area: Least and greatest share of an image's area in a random crop.
        aspect: Greatest factor by which a crop is wider or taller than the model's input.
        clamp: Cut a crop that is too large down to the image, in place of drawing again.
        flip: Mirror half of the crops.
        flip_vertical: Turn half of the crops upside down, for images that have no up.
        quarter_turns: Rotate each crop by a random multiple of 90 degrees.
    """

    crop: Literal["resized", "relative", "fixed", "none"] = "resized"
    area: tuple[float, float] = (0.2, 1.0)
    aspect: float = 4 / 3
    clamp: bool = False
    flip: bool = True
    flip_vertical: bool = False
    quarter_turns: bool = False

    def __post_init__(self) -> None:
        least, greatest = self.area
        require(0 < least <= greatest <= 1, "augment.area must be [low, high], within (0, 1].")
        require(self.aspect >= 1, f"augment.aspect must be at least 1, not {self.aspect}.")


@dataclass(kw_only=True)
class MonitorConfig:
    """Scores of the encoder's features, logged at each evaluation

    Args:
        data: Labelled images. With none, there are no such scores.
        images: Greatest number of those images to use.
    """

    data: str | None = None
    images: int = 2000

    def __post_init__(self) -> None:
        require(self.images >= 10, "monitor.images must be at least 10.")
