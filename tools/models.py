"""Loading and exporting models. Torch is imported on call, so that --help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vit.errors import require

if TYPE_CHECKING:
    from collections.abc import Sequence

    from PIL.Image import Image
    from torch import Tensor, nn

    from mae.model import MAE
    from vit.vision.classifier import Classifier
    from vit.vision.model import ViT


def load(model: str | Path) -> "MAE | Classifier | ViT":
    """The whole model in a run folder, model folder, file or Hub repository, on the CPU."""
    from mae.convert import from_stored
    from vit.vision.convert.loading import classifier_from, encoder_from, read_vit

    stored = read_vit(model)
    if stored.config["kind"] == "mae":
        return from_stored(stored)
    return (
        classifier_from(stored) if stored.config["kind"] == "classifier" else encoder_from(stored)
    )


def load_encoder(model: str | Path, **options: Any) -> "ViT":
    """The encoder of any model. `options`, such as `image_size` or `channels`, adapt it."""
    from vit.vision.config import ViTOptions
    from vit.vision.convert.loading import encoder_from, read_vit

    return encoder_from(read_vit(model), ViTOptions(**options))


def prepare(model: "nn.Module", images: "Sequence[str | Path | Image]") -> "Tensor":
    """Files or Pillow images as a uint8 batch, resized and cropped as `model` expects."""
    from vit.vision import views
    from vit.vision.classifier import encoder_of

    return views.prepare(images, encoder_of(model).config)


def export(model: str | Path, to: Literal["timm", "hf", "mae", "onnx"], out: str | Path) -> Path:
    """Write a model in another library's format.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        to: timm and hf (transformers) write a folder; mae (the official layout) and onnx a file.
        out: Where to write it. It must not exist yet.
    """
    target = Path(out).expanduser()
    is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    require(is_free, f"{out} exists already. Remove it, or choose another --out.")
    require(to in ("timm", "hf") or not target.is_dir(), f"--to {to} writes a file, not a folder.")
    from mae.convert import write_official
    from mae.model import MAE
    from vit.files import written_aside
    from vit.vision.convert import hf, official, onnx_format, timm_format

    formats = {"timm": timm_format, "hf": hf, "mae": official, "onnx": onnx_format}
    require(to in formats, f"--to must be one of {', '.join(formats)}.")
    loaded = load(model)
    with written_aside(target) as draft:
        if isinstance(loaded, MAE) and to == "mae":
            write_official(loaded, draft)
        else:
            formats[to].write(loaded.encoder if isinstance(loaded, MAE) else loaded, draft)
    return target
