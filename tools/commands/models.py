"""Loading and exporting models. Torch is imported on call, so that --help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vit.errors import require
from vit.files import atomic_write
from vit.runtime.config import Device, InferencePrecision, Precision
from vit.text.translation.config import KIND as TRANSLATOR

if TYPE_CHECKING:
    from collections.abc import Sequence

    from PIL.Image import Image
    from torch import Tensor, nn

    from mae.model import MAE
    from vit.text.lm.model import LanguageModel
    from vit.text.translation.translator import Translator
    from vit.vision.heads import Classifier
    from vit.vision.model import ViT


def load(model: str | Path) -> "MAE | Classifier | ViT | Translator | LanguageModel":
    """The whole model in a run folder, model folder, file or Hub repository, on the CPU."""
    from vit.store.models import read_model

    stored = read_model(model)
    if stored.config.get("kind") == TRANSLATOR:
        from vit.text.translation.translator import Translator

        return Translator.from_stored(stored)
    from vit.text.lm import convert

    if convert.is_language_model(stored):
        return convert.from_stored(stored)
    from mae.convert import from_stored
    from vit.vision.convert.loading import as_vit, classifier_from, encoder_from

    stored = as_vit(stored)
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


def load_translator(
    model: str | Path, precision: InferencePrecision = "fp32", device: Device = "auto"
) -> "Translator":
    """A translator on its device, to use many times."""
    from vit.runtime.device import pick_device
    from vit.runtime.memory import keep_freed_memory
    from vit.store.models import read_model
    from vit.text.translation.translator import Translator

    translator = Translator.from_stored(read_model(model))
    translator.model.optimize_for_inference(pick_device(device), precision)
    keep_freed_memory()
    return translator


def load_language_model(
    model: str | Path, precision: Precision = "fp32", device: Device = "auto"
) -> "LanguageModel":
    """A language model on its device, to use many times. Its weights are frozen."""
    from vit.runtime.device import pick_device
    from vit.store.models import read_model
    from vit.text.lm.convert import from_stored

    return from_stored(read_model(model)).optimize_for_inference(pick_device(device), precision)


def prepare(model: "nn.Module", images: "Sequence[str | Path | Image]") -> "Tensor":
    """Files or Pillow images as a uint8 batch, resized and cropped as `model` expects."""
    from vit.vision.data import transforms
    from vit.vision.heads import encoder_of

    return transforms.prepare(images, encoder_of(model).config)


def export(
    model: str | Path,
    to: Literal["timm", "hf", "mae", "onnx", "ctranslate2"],
    out: str | Path,
    precision: Literal["fp32", "int8"] = "fp32",
) -> Path:
    """Write a model in another library's format.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        to: mae (the official layout) and onnx write a file, and the others a folder. hf is
            transformers; ctranslate2 is for translators.
        out: Where to write it. It must not exist yet.
        precision: Of the weights. int8 is for ctranslate2.
    """
    target = Path(out).expanduser()
    is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    require(is_free, f"{out} exists already. Remove it, or choose another --out.")
    require(
        to not in ("mae", "onnx") or not target.is_dir(), f"--to {to} writes a file, not a folder."
    )
    precisions = ("fp32", "int8") if to == "ctranslate2" else ("fp32",)
    require(precision in precisions, f"--to {to} takes --precision {' or '.join(precisions)}.")
    with atomic_write(target) as draft:
        if to == "ctranslate2":
            _export_translator(model, draft, precision == "int8")
        else:
            _export_vit(model, to, draft)
    return target


def _export_translator(model: str | Path, out: Path, int8: bool) -> None:
    from vit.store.models import read_model
    from vit.store.names import TOKENIZER
    from vit.text.translation import ctranslate2_format
    from vit.text.translation.translator import Translator

    translator = Translator.from_stored(read_model(model))
    tokenizer = translator.tokenizer
    ctranslate2_format.write(translator.model, tokenizer.pieces(range(len(tokenizer))), out, int8)
    (out / TOKENIZER).write_bytes(tokenizer.content)


def _export_vit(model: str | Path, to: str, out: Path) -> None:
    from mae.convert import write_official
    from mae.model import MAE
    from vit.vision.convert import hf, onnx_format, state_dict, timm_format
    from vit.vision.heads import Classifier
    from vit.vision.model import ViT

    formats = {"timm": timm_format, "hf": hf, "mae": state_dict, "onnx": onnx_format}
    require(to in formats, f"--to must be one of {', '.join(formats)} or ctranslate2.")
    loaded = load(model)
    require(
        isinstance(loaded, MAE | Classifier | ViT),
        f"--to {to} is for image models. A translator exports --to ctranslate2.",
    )
    if isinstance(loaded, MAE) and to == "mae":
        write_official(loaded, out)
    else:
        formats[to].write(loaded.encoder if isinstance(loaded, MAE) else loaded, out)
