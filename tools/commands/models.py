"""These calls load, save and export models. Torch is imported on call, so --help is instant."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vit.errors import UserError, require, some
from vit.files import atomic_write
from vit.inputs import ModelSource, is_path
from vit.runtime.config import Device, InferencePrecision, Precision
from vit.store.origins import CARD, origins_of
from vit.store.registry import kind_of, resolved
from vit.vision.config import ViTOptions

if TYPE_CHECKING:
    from vit.text.lm.model import LanguageModel
    from vit.text.translation.translator import Translator
    from vit.vision.model import ViT


def load(model: ModelSource, **options: Any) -> Any:
    """Return the whole model in a run folder, model folder, file or Hub repository, on the CPU.

    For an image model, `options` are the `--model.*` settings. They state what another library's
    file does not, such as `heads`, and adapt the model, as `image_size` does.
    """
    from vit.store.models import load_model

    if not options:
        return _with_origins(load_model(model), model)
    from vit.vision.convert.loading import with_options

    stored = with_options(model, _options(options))
    return _with_origins(resolved(kind_of(stored).load)(stored), model)


def load_encoder(model: ModelSource, **options: Any) -> "ViT":
    """Return a copy of any model's encoder. `options`, such as `image_size`, adapt it."""
    from vit.vision.convert.loading import encoder_from, with_options

    return _with_origins(encoder_from(with_options(model, _options(options))), model)


def load_translator(
    model: ModelSource, precision: InferencePrecision = "fp32", device: Device = "auto"
) -> "Translator":
    """Return a translator on its device, to use many times. Its weights are frozen."""
    from vit.runtime.device import pick_device
    from vit.text.translation.translator import Translator

    require(isinstance(loaded := load(model), Translator), f"{_name(model)} is not a translator.")
    return loaded.optimize_for_inference(pick_device(device), precision)


def load_language_model(
    model: ModelSource, precision: Precision = "fp32", device: Device = "auto"
) -> "LanguageModel":
    """Return a language model on its device, to use many times. Its weights are frozen."""
    from vit.runtime.device import pick_device
    from vit.text.lm.model import LanguageModel

    require(
        isinstance(loaded := load(model), LanguageModel),
        f"{_name(model)} is not a GPT-2, a BERT or a `train-lm` model.",
    )
    return loaded.optimize_for_inference(pick_device(device), precision)


def save(model: ModelSource, folder: str | Path) -> Path:
    """Store a model so that every command takes it. Only a model that vitmae saved is replaced."""
    from vit.store.models import is_our_model, read_model, save_model

    target, stored = Path(folder).expanduser(), read_model(model)
    require(is_free(target) or is_our_model(target), f"{folder} holds other files. Choose another.")
    try:
        built = resolved(kind_of(stored).load)(stored)
    except UserError as error:
        raise UserError(
            f"The model could not be loaded again, so it is not saved: {error}"
        ) from None
    tensors = {k: v.float() if v.is_floating_point() else v for k, v in built.state_dict().items()}
    save_model(target, built.description(), tensors, stored.files)
    return target


def export(
    model: ModelSource, to: str, out: str | Path, precision: Literal["fp32", "int8"] = "fp32"
) -> Path:
    """Write a model in another library's format.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        to: The format: timm, hf (transformers), onnx or mae (the official layout) for an image
            model; hf-mae for a whole MAE in transformers; ctranslate2 for a translator. onnx and
            mae are files. The others are folders, with a model card.
        out: Where to write it. It must not exist yet.
        precision: Precision of the weights. int8 is for ctranslate2.
    """
    target = Path(out).expanduser()
    require(is_free(target), f"{out} exists already. Remove it, or choose another --out.")
    from vit.store.models import read_model

    from ..card import write_card

    stored = read_model(model)
    kind = kind_of(stored)
    require(
        to in kind.exporters,
        f"{stored.name} is of the kind {stored.config['kind']}, which has no export to {to}. "
        f"Its exports are: {', '.join(kind.exporters) or 'none'}.",
    )
    write, options = resolved(kind.exporters[to]), {"int8": True} if precision == "int8" else {}
    is_taken = precision == "fp32" or (options and "int8" in inspect.signature(write).parameters)
    require(is_taken, f"--to {to} does not take --precision {precision}.")
    with atomic_write(target) as draft:
        write(resolved(kind.load)(stored), draft, **options)
        require(draft.is_dir() or not target.is_dir(), f"--to {to} writes a file, not a folder.")
        if draft.is_dir() and not (draft / CARD).exists():
            write_card(draft, to, model, stored.config)
    return target


def _with_origins(loaded: Any, source: ModelSource) -> Any:
    """Its licences then reach the card of whatever is made of it."""
    if is_path(source) or hasattr(source, "origins"):
        loaded.origins = origins_of(source)
    return loaded


def _options(given: dict[str, Any]) -> ViTOptions:
    unknown = sorted(given.keys() - vars(ViTOptions()).keys())
    require(not unknown, f"There is no setting model.{some(unknown)}.")
    return ViTOptions(**given)


def is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _name(model: ModelSource) -> str:
    return str(model) if is_path(model) else f"The {type(model).__name__}"
