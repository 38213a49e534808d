"""Any stored ViT, as one of our models."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vit.errors import UserError, require
from vit.store.models import Stored, read_model
from vit.vision.config import ClassifierConfig, ViTConfig, ViTOptions
from vit.vision.heads import Classifier
from vit.vision.model import ViT

from . import hf, state_dict, timm_format
from .adapt import adapt_encoder


def read_vit(model: str | Path) -> Stored:
    return as_vit(read_model(model))


def as_vit(stored: Stored) -> Stored:
    """In our layout, whoever wrote it. Its `kind` is encoder, classifier or mae."""
    if stored.is_ours:
        kind = stored.config["kind"]
        require("encoder" in stored.config, f"{stored.name} is a {kind}, and takes no images.")
        return stored
    theirs = stored.config
    reader = (
        hf if "model_type" in theirs else timm_format if "architecture" in theirs else state_dict
    )
    try:
        config, tensors = reader.read(stored)
    except (KeyError, TypeError, IndexError) as error:
        raise UserError(f"{stored.name} has settings that vitmae cannot read: {error!r}") from None
    tensors = state_dict.our_names(tensors)
    has_decoder = any(name.startswith("decoder.") for name in tensors)
    kind = "classifier" if "classes" in config else "mae" if has_decoder else "encoder"
    config.setdefault("pool", "mean" if config["encoder"].get("norm_after_pool") else "cls")
    return Stored(stored.name, config | {"kind": kind, "source": theirs}, tensors)


def encoder_from(stored: Stored, options: ViTOptions | None = None, **changes: Any) -> ViT:
    """The encoder of any kind of model, adapted to another image size or channel count if asked."""
    old = ViTConfig(**stored.config["encoder"])
    encoder = stored.build(lambda: ViT(old), "encoder.")
    new = replace(options.encoder(old) if options else old, **changes)
    if new == old:
        return encoder
    return Stored(stored.name, {}, adapt_encoder(encoder.state_dict(), old, new)).build(
        lambda: ViT(new)
    )


def classifier_from(stored: Stored) -> Classifier:
    require(
        stored.config["kind"] == "classifier",
        f"{stored.name} has no classification head. `vitmae probe` or `finetune` trains one.",
    )
    settings = {
        f.name: stored.config[f.name] for f in fields(ClassifierConfig) if f.name in stored.config
    }
    settings["encoder"] = ViTConfig(**settings["encoder"])
    config = ClassifierConfig(**settings)
    return stored.build(lambda: Classifier(config))
