"""This module loads an MAE from our files or another library's, and adapts it to new images."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from einops import reduce, repeat

from vit.console import log
from vit.data.dataset import Indices
from vit.errors import require
from vit.fields import require_expressible
from vit.inputs import ModelSource
from vit.store.keys import prefixed, renamed
from vit.store.stored import Stored
from vit.vision.convert import hf, state_dict
from vit.vision.convert.adapt import adapt_tensors
from vit.vision.convert.loading import read_vit
from vit.vision.heads import Encoder

from .config import CELLS, MAEConfig, Target, paper_decoder
from .masking import mask_order
from .model import MAE
from .targets import target_named

KIND = "mae"


def load(model: ModelSource) -> MAE:
    """Load a run folder, a model folder, a file or a Hub name, in evaluation mode."""
    return model if isinstance(model, MAE) else from_stored(read_vit(model))


def read_official(stored: Stored) -> Stored:
    return _with_decoder(replace(stored, tensors=state_dict.one_vit(stored)), state_dict.read)


def read_transformers(stored: Stored) -> Stored:
    names = {r"^decoder\.decoder_layers\.": "decoder_blocks.", r"^decoder\.": ""}
    theirs = replace(stored, tensors=hf.with_timm_names(renamed(stored.tensors, names)))
    return _with_decoder(theirs, partial(hf.read, usual_statistics=()))


def _with_decoder(stored: Stored, read_encoder: Callable[[Stored], Stored]) -> Stored:
    rules = {"^mask_token": "decoder.mask_token", "^decoder_": "decoder."}
    tensors = renamed(stored.tensors, rules)
    decoder = {name: tensor for name, tensor in tensors.items() if name.startswith("decoder.")}
    encoder = read_encoder(
        replace(stored, tensors={k: v for k, v in tensors.items() if k not in decoder})
    )
    if not decoder:
        return encoder
    config = encoder.config | {"kind": KIND, "source": stored.config}
    return Stored(stored.name, config, prefixed("encoder.", encoder.tensors) | decoder)


def from_stored(stored: Stored) -> MAE:
    require(
        not stored.config["encoder"].get("palette"),
        f"{stored.name} is an iGPT, and not an MAE. To train it further, give an igpt recipe as "
        "--config.",
    )
    require(
        stored.config["kind"] == KIND,
        f"{stored.name} is not a whole masked autoencoder: its decoder is missing. A run with a "
        "teacher has one only under distill.pixel_weight.",
    )
    settings = (
        stored.config if "decoder" in stored.config else stored.config | _decoder_settings(stored)
    )
    model = stored.build(lambda: MAE(MAEConfig.from_dict(settings)))
    if settings["target"] is None:
        model.config.target = _infer_target(model)
        model.target = target_named(model.config.target)
        log(f"{stored.name} does not state its target. It predicts {model.config.target} pixels.")
    return model


def adapt_mae(model: MAE, config: MAEConfig) -> MAE:
    """Return the same weights under `config`, which may have another size or other channels."""
    if config == model.config:
        return model
    old, new = model.config.encoder, config.encoder
    encoder = adapt_tensors(model.encoder.state_dict(), old, new)
    decoder = adapt_tensors(model.decoder.state_dict(), old, new)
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


def write_official(model: MAE | Encoder, path: Path) -> None:
    """Write a model as the official code saves it. An MAE keeps its decoder."""
    if not isinstance(model, MAE):
        state_dict.write(model, path)
        return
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


def write_transformers(model: MAE, folder: Path) -> None:
    """Write the whole model, for transformers' ViTMAEForPreTraining."""
    config, encoder, decoder = model.config, model.config.encoder, model.config.decoder
    target, advice = "transformers' ViTMAE", "--to hf writes the encoder alone."
    known = dict.fromkeys(("encoder", "decoder", "mask_ratio", "masking"))
    require_expressible(config, target, known | {"target": ("normalised", "raw")}, advice)
    require_expressible(encoder, target, state_dict.expressible(activation=hf.ACTIVATIONS), advice)
    assert decoder
    require(
        (encoder.activation, encoder.norm_eps) == (decoder.activation, decoder.norm_eps),
        f"{target} has one activation and one norm_eps for the encoder and the decoder. {advice}",
    )
    require(len(set(encoder.image_size)) == 1, f"{target} takes only square images. {advice}")
    if config.masking != "random":
        log(f"{target} masks at random, and this model was trained with {config.masking} masks.")
    description = hf.described(encoder) | {
        "model_type": "vit_mae",
        "architectures": ["ViTMAEForPreTraining"],
        "decoder_hidden_size": decoder.width,
        "decoder_num_hidden_layers": decoder.depth,
        "decoder_num_attention_heads": decoder.heads,
        "decoder_intermediate_size": decoder.mlp_width,
        "mask_ratio": config.mask_ratio,
        "norm_pix_loss": config.target == "normalised",
    }
    tensors = prefixed("vit.", hf.with_their_names(state_dict.their_names(model.encoder)))
    blocks = hf.with_their_names(
        {k: v for k, v in model.decoder.state_dict().items() if k.startswith("blocks.")}
    )
    tensors |= renamed(blocks, {r"^encoder\.layer": "decoder.decoder_layers"})
    rules = {"^blocks": None, "^(?!mask_token)": "decoder_", "^": "decoder."}
    hf.write_folder(
        folder, model.encoder, description, tensors | renamed(model.decoder.state_dict(), rules)
    )


def _decoder_settings(stored: Stored) -> dict[str, Any]:
    """Return what another library's file says or shows of the decoder and the task."""
    source, first = stored.config["source"], "decoder.blocks.0.mlp.fc2.weight"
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
    visible = model.config.visible
    order = mask_order("random", encoder.grid, visible, Indices.of([0, 1]))
    predicted = model.predict(images, order)[torch.arange(2)[:, None], order[:, visible:]]
    shown, drawn = (x.mean(dim=(1, 2)).diff() for x in (model.encoder.patchify(images), predicted))
    return "raw" if drawn > shown / 4 else "normalised"
