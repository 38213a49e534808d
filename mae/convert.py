"""Loads an MAE from our own files or another library's, and adapts it to new images."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from einops import reduce, repeat

from vit.console import log
from vit.errors import require
from vit.store.models import Stored
from vit.vision.convert import state_dict
from vit.vision.convert.adapt import adapt_encoder, adapt_positions
from vit.vision.convert.loading import read_vit

from .config import CELLS, MAEConfig, Target, paper_decoder
from .masking import random_order
from .model import MAE

KIND = "mae"


def load(model: str | Path) -> MAE:
    """From a run folder, a model folder, a file or a Hub name; in evaluation mode."""
    return from_stored(read_vit(model))


def from_stored(stored: Stored) -> MAE:
    require(
        stored.config["kind"] == KIND,
        f"{stored.name} is not a whole masked autoencoder: its decoder is missing.",
    )
    settings = (
        stored.config if "decoder" in stored.config else stored.config | _decoder_settings(stored)
    )
    model = stored.build(lambda: MAE(MAEConfig.from_dict(settings)))
    if settings["target"] is None:
        model.config.target = _infer_target(model)
        log(f"{stored.name} does not state its target. It predicts {model.config.target} pixels.")
    return model


def adapted(model: MAE, config: MAEConfig) -> MAE:
    """The same weights under `config`, which may have another image size or channel count."""
    if config == model.config:
        return model
    old, new = model.config.encoder, config.encoder
    encoder = adapt_encoder(model.encoder.state_dict(), old, new)
    decoder = adapt_positions(model.decoder.state_dict(), old, new)
    if new.channels != old.channels:
        require(config.target not in CELLS, f"model.target {config.target} fixes the channels.")
        for name in ("pred.weight", "pred.bias"):
            grey = reduce(decoder[name], "(pixel c) ... -> pixel ...", "mean", c=old.channels)
            decoder[name] = repeat(grey, "pixel ... -> (pixel c) ...", c=new.channels)
    result = MAE(config)
    result.encoder.load_state_dict(encoder)
    result.decoder.load_state_dict(decoder)
    if config.encoder_mask_tokens:
        result.mask_token = model.mask_token
    return result


def write_official(model: MAE, path: Path) -> None:
    """Encoder and decoder, as the official code's pretraining saves them."""
    config = model.config
    if config.encoder_mask_tokens or config.target in CELLS:
        state_dict.write(model.encoder, path)
        log("The official code has no decoder of this kind, so the file holds the encoder alone.")
        return
    decoder = {
        name if name == "mask_token" else f"decoder_{name}": tensor
        for name, tensor in model.decoder.state_dict().items()
    }
    state_dict.save(state_dict.their_names(model.encoder) | decoder, asdict(config), path)


def _decoder_settings(stored: Stored) -> dict[str, Any]:
    """For another library's file, what it says or shows of the decoder and the task."""
    source, first = stored.config["source"], "decoder.blocks.0.mlp.fc1.weight"
    require(first in stored.tensors, f"{stored.name} lacks tensors: {first}.")
    decoder = state_dict.stack_shape(stored.tensors, "decoder.blocks.") | {
        "heads": source.get("decoder_num_attention_heads", paper_decoder().heads),
        **{name: stored.config["encoder"][name] for name in ("norm_eps", "activation")},
    }
    decoder["depth"] = source.get("decoder_num_hidden_layers", decoder["depth"])
    flags = source.get("args", source)
    flags = flags if isinstance(flags, dict) else vars(flags)
    target = {True: "normalised", False: "raw", None: None}[flags.get("norm_pix_loss")]
    return {"decoder": decoder, "mask_ratio": flags.get("mask_ratio", 0.75), "target": target}


@torch.no_grad()
def _infer_target(model: MAE) -> Target:
    """The released files do not say. But only a raw-pixel model follows an image's brightness."""
    encoder = model.config.encoder
    shades = torch.tensor([40, 215], dtype=torch.uint8)[:, None, None, None]
    images = shades.expand(-1, encoder.channels, *encoder.image_size)
    order, visible = random_order(encoder.patches, 2), model.config.visible
    predicted = model.predict(images, order)[torch.arange(2)[:, None], order[:, visible:]]
    shown, drawn = (x.mean(dim=(1, 2)).diff() for x in (model.encoder.patchify(images), predicted))
    return "raw" if drawn > shown / 4 else "normalised"
