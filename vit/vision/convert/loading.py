"""This module builds our models from any stored ViT."""

from dataclasses import fields, replace
from typing import Any

from vit.errors import require
from vit.inputs import ModelSource, is_path
from vit.store.models import load_model, read_model
from vit.store.stored import Stored
from vit.vision.config import ClassifierConfig, Pool, ViTConfig, ViTOptions
from vit.vision.heads import Classifier, encoder_of
from vit.vision.model import ViT

from .adapt import adapt_encoder


def read_vit(model: ModelSource) -> Stored:
    stored = read_model(model)
    kind = stored.config["kind"]
    require("encoder" in stored.config, f"{stored.name} is a {kind}, and takes no images.")
    return stored


def load_encoder(model: ModelSource) -> tuple[ViT, Pool]:
    """Return the encoder of any model, and its classifier's pooling. Loaded ones are not copied."""
    if is_path(model):
        stored = read_vit(model)
        return encoder_from(stored), stored.config.get("pool", "cls")
    loaded = load_model(model)
    return encoder_of(loaded), loaded.config.pool if isinstance(loaded, Classifier) else "cls"


def encoder_from(stored: Stored, options: ViTOptions | None = None, **changes: Any) -> ViT:
    """Build the encoder of any kind of model, adapted to another size or channels if asked."""
    old = ViTConfig(**stored.config["encoder"])
    encoder = stored.build(
        lambda: ViT(old), "" if stored.config["kind"] == "encoder" else "encoder."
    )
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
