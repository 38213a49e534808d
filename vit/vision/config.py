"""What a ViT is, and the settings with which a user chooses one. Imports no torch."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from vit.core.config import Activation, Positions, StackConfig
from vit.errors import require, require_positive

Size = Literal["tiny", "small", "base", "large", "huge"]
Pool = Literal["cls", "mean"]
Interpolation = Literal["bicubic", "bilinear"]

SIZES: dict[str, dict[str, Any]] = {
    "tiny": {"width": 192, "depth": 12, "heads": 3, "patch_size": 16},
    "small": {"width": 384, "depth": 12, "heads": 6, "patch_size": 16},
    "base": {"width": 768, "depth": 12, "heads": 12, "patch_size": 16},
    "large": {"width": 1024, "depth": 24, "heads": 16, "patch_size": 16},
    "huge": {"width": 1280, "depth": 32, "heads": 16, "patch_size": 14},
}
ARCHITECTURE = ("width", "depth", "heads", "mlp_ratio", "activation", "positions", "patch_size")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(kw_only=True)
class ViTConfig(StackConfig):
    """A ViT's architecture, and the preprocessing that it expects."""

    positions: Positions = "sincos"
    patch_size: int = 16
    image_size: tuple[int, int] = (224, 224)  # height, width
    channels: int = 3
    norm_after_pool: bool = False  # whether the final LayerNorm follows mean pooling
    bit_depth: int | None = None  # of the values in 16-bit files; None judges each file by itself
    mean: tuple[float, ...] = ()  # of pixels in [0, 1], by channel; empty means the default
    std: tuple[float, ...] = ()
    # Outside training, an image is scaled (crop) or stretched to `size_before_crop`, and its
    # centre is cut out.
    fit: Literal["crop", "stretch"] = "crop"
    crop_share: float = 0.875
    interpolation: Interpolation = "bicubic"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "patch_size", "channels", "bit_depth")
        size: Any = self.image_size
        height, width = self.image_size = (size, size) if isinstance(size, int) else tuple(size)
        require(
            min(height, width) > 0 and height % self.patch_size == width % self.patch_size == 0,
            f"Patchify of {self.patch_size} px do not divide images of {height}×{width} px: "
            "change model.image_size or model.patch_size.",
        )
        require(self.width % 4 == 0, f"The width must be a multiple of 4, not {self.width}.")
        if self.positions == "rotary":
            self.require_rope_width(axes=2)
        require(0 < self.crop_share <= 1, f"crop_share must be in (0, 1], not {self.crop_share}.")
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
    def pixel_format(self) -> dict[str, Any]:
        return {"channels": self.channels, "bit_depth": self.bit_depth}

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
    pool: Pool = "cls"
    batch_norm: bool = False  # before the head, as in the paper's linear probe


@dataclass(kw_only=True)
class ViTOptions:
    """Model. What is left unset comes from --init, or else from the size

    Args:
        size: A named size, base unless --init is given.
        width: Token width, for a custom size.
        depth: Number of blocks, for a custom size.
        heads: Attention heads, for a custom size.
        mlp_ratio: Width of the loader-forward layers over the token width: 4.
        activation: Of those layers: gelu. swiglu has half as many weights again.
        positions: A fixed table, a learned one, or 2-D rotations in each attention: sincos.
        patch_size: Side of a patch in pixels: 16, or 14 for huge.
        image_size: Side of the input in pixels, or [height, width]: 224.
        channels: 3 for colour, 1 for grey, any number for TIFF and .npy files.
        bit_depth: Bits in use in 16-bit files. Judged from the training images if unset.
        mean: Pixel mean by channel, on a scale of 0 to 1: ImageNet's for colour, else 0.5.
        std: Pixel standard deviation by channel: ImageNet's for colour, else 0.25.
        measure_mean_std: Compute those two from the training images.
        fit: Outside training, whether an image keeps its aspect (crop) or not (stretch): crop.
        crop_share: Share of its short side that the model then sees: 0.875.
        interpolation: Filter for that resize: bicubic.
    """

    size: Size | None = None
    width: int | None = None
    depth: int | None = None
    heads: int | None = None
    mlp_ratio: float | None = None
    activation: Activation | None = None
    positions: Positions | None = None
    patch_size: int | None = None
    image_size: int | tuple[int, int] | None = None
    channels: int | None = None
    bit_depth: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    measure_mean_std: bool | None = None
    fit: Literal["crop", "stretch"] | None = None
    crop_share: float | None = None
    interpolation: Interpolation | None = None

    def encoder(self, init: ViTConfig | None = None) -> ViTConfig:
        """The encoder that these options describe, starting from the one in `init` if given."""
        chosen = without_none({f.name: getattr(self, f.name) for f in fields(ViTOptions)})
        is_measured = chosen.pop("measure_mean_std", False)
        require(
            not (is_measured and (self.mean or self.std)), "Give mean and std, or measure them."
        )
        chosen = SIZES.get(chosen.pop("size", ""), {}) | chosen
        if init is None:
            return ViTConfig.sized("base", **chosen)
        require_same_weights(chosen, init, ARCHITECTURE, "model.")
        if chosen.get("channels", init.channels) != init.channels:
            chosen = {"mean": (), "std": ()} | chosen
        return replace(init, **chosen)


def without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def require_same_weights(
    chosen: dict[str, Any], init: object, names: tuple[str, ...], prefix: str
) -> None:
    for name in names:
        have = getattr(init, name)
        require(
            chosen.get(name, have) == have,
            f"The settings ask for {prefix}{name} {chosen.get(name)}, but the --init model has "
            f"{have}. Leave that setting out.",
        )


@dataclass(kw_only=True)
class CropConfig:
    """Augmentation

    Args:
        crop: resized draws the area and aspect. fixed has 7/8 of the short side. none is the
            view that evaluation takes, with no flip.
        area: Least and greatest share of an image's area in a random crop.
        aspect: Greatest factor by which a crop is wider or taller than the model's input.
        clamp: Cut a crop that is too large down to the image, in place of drawing again.
        flip: Mirror half of the crops.
    """

    crop: Literal["resized", "fixed", "none"] = "resized"
    area: tuple[float, float] = (0.2, 1.0)
    aspect: float = 4 / 3
    clamp: bool = False
    flip: bool = True

    def __post_init__(self) -> None:
        least, greatest = self.area
        require(0 < least <= greatest <= 1, "augment.area must be [low, high], within (0, 1].")
        require(self.aspect >= 1, f"augment.aspect must be at least 1, not {self.aspect}.")


@dataclass(kw_only=True)
class MonitorConfig:
    """Scores of the encoder's features, logged at each evaluation

    Args:
        data: Images in class folders. With none, there are no such scores.
        images: Most of them to use.
    """

    data: str | None = None
    images: int = 2000

    def __post_init__(self) -> None:
        require(self.images >= 10, "monitor.images must be at least 10.")
