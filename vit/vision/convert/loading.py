"""This module builds our models from any stored ViT."""

from dataclasses import fields
from pathlib import Path

from vit.core.inference import frozen_copy
from vit.errors import require
from vit.inputs import ModelSource, is_path
from vit.lines import read_lines, tidy
from vit.store.models import load_model, read_model
from vit.store.stored import Stored, description_of
from vit.vision.config import ClassifierConfig, Pool, ViTConfig, ViTOptions
from vit.vision.heads import Classifier, encoder_of
from vit.vision.model import ViT

from .adapt import adapted


def read_vit(model: ModelSource, options: ViTOptions | None = None) -> Stored:
    """`options` fill in what another library's file does not state."""
    stated = {
        name: value for name, value in vars(options or ViTOptions()).items() if value is not None
    }
    stored = read_model(model, stated)
    kind = stored.config["kind"]
    require("encoder" in stored.config, f"{stored.name} is a {kind}, and takes no images.")
    if stored.config["kind"] == "classifier":
        facts = {name: stated.get(f"head_{name}") for name in ("task", "pool")}
        stored.config |= {name: value for name, value in facts.items() if value}
    if names := stated.get("classes"):
        if isinstance(names, str):
            names = list(filter(None, map(tidy, read_lines(Path(names).expanduser()))))
        count = len(stored.config.get("classes", ()))
        require(
            len(names) == count, f"--model.classes has {len(names)} names, and the model {count}."
        )
        stored.config["classes"] = list(map(str, names))
    return stored


def with_options(model: ModelSource, options: ViTOptions) -> Stored:
    stored = read_vit(model, options)
    return adapted(stored, options.encoder(ViTConfig(**stored.config["encoder"])))


def load_encoder(model: ModelSource) -> ViT:
    """Return the encoder of any model. A loaded one is not copied."""
    return encoder_from(read_vit(model)) if is_path(model) else encoder_of(load_model(model))


def encoder_for_features(model: ModelSource, layer: int | None = None) -> tuple[ViT, Pool]:
    """Return the encoder up to `layer`, and its pooling. The model's description has defaults."""
    if is_path(model):
        stored = read_vit(model)
        encoder, described = encoder_from(stored), stored.config
    else:
        encoder, described = encoder_of(loaded := load_model(model)), description_of(loaded)
    if (layer := described.get("layer") if layer is None else layer) is not None:
        (encoder := frozen_copy(encoder)).truncate(block_number(layer, encoder.config) + 1)
    pool = described.get("pool", "mean" if encoder.config.causal else "cls")
    return encoder, "mean" if pool == "attention" else pool


def block_number(layer: int, config: ViTConfig) -> int:
    depth = config.depth
    require(-depth <= layer < depth, f"There is no layer {layer}: the model has {depth} blocks.")
    return layer % depth


def encoder_from(stored: Stored) -> ViT:
    """Build the encoder of any kind of model."""
    config = ViTConfig(**stored.config["encoder"])
    return stored.build(
        lambda: ViT(config), "" if stored.config["kind"] == "encoder" else "encoder."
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
