"""Loads an MAE from our own files or another library's, and adapts it to new images."""

from pathlib import Path

from einops import reduce, repeat

from vit.core.config import StackConfig
from vit.errors import require
from vit.train.store import Stored, read_model, under
from vit.vision import from_transformers
from vit.vision.adapt import adapt_encoder, adapt_positions

from .config import MAEConfig
from .model import MAE

KIND = "mae"


def load(model: str | Path) -> MAE:
    """From a run folder, a model folder, a checkpoint file or a Hub name; in evaluation mode."""
    return from_stored(read_model(model))


def from_stored(stored: Stored) -> MAE:
    if not stored.is_ours:
        stored = _from_transformers(stored)
    require(
        stored.config["kind"] == KIND and under("decoder.", stored.tensors),
        f"{stored.name} is not a whole masked autoencoder: its decoder is missing.",
    )
    return stored.build(lambda: MAE(MAEConfig.from_dict(stored.config)))


def adapted(model: MAE, config: MAEConfig) -> MAE:
    """The same weights under `config`, which may have another image size or channel count."""
    if config == model.config:
        return model
    old, new = model.config.encoder, config.encoder
    encoder = adapt_encoder(model.encoder.state_dict(), old, new)
    decoder = model.decoder.state_dict()
    decoder["pos_embed"] = adapt_positions(decoder["pos_embed"], old, new)
    if new.channels != old.channels:
        for name in ("pred.weight", "pred.bias"):
            grey = reduce(decoder[name], "(pixel c) ... -> pixel ...", "mean", c=old.channels)
            decoder[name] = repeat(grey, "pixel ... -> (pixel c) ...", c=new.channels)
    result = MAE(config)
    result.encoder.load_state_dict(encoder)
    result.decoder.load_state_dict(decoder)
    return result


def _from_transformers(stored: Stored) -> Stored:
    theirs = stored.config
    require(theirs.get("model_type") == "vit_mae", f"{stored.name} is not a masked autoencoder.")
    encoder = from_transformers.encoder_config(stored)
    decoder = StackConfig(
        width=theirs["decoder_hidden_size"],
        depth=theirs["decoder_num_hidden_layers"],
        heads=theirs["decoder_num_attention_heads"],
        mlp_ratio=theirs["decoder_intermediate_size"] / theirs["decoder_hidden_size"],
        norm_eps=encoder.norm_eps,
    )
    config = {
        "kind": KIND,
        "encoder": vars(encoder),
        "decoder": vars(decoder),
        "mask_ratio": theirs["mask_ratio"],
        "target": "normalised" if theirs["norm_pix_loss"] else "raw",
    }
    official = from_transformers.renamed(stored.tensors)
    return Stored(stored.name, config, {_our_name(k): v for k, v in official.items()})


def _our_name(official: str) -> str:
    if official == "mask_token" or official.startswith("decoder_"):
        return "decoder." + official.removeprefix("decoder_")
    return "encoder." + official
