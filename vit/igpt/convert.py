"""This module loads an iGPT from our own files, or from transformers' ImageGPT."""

import math
from dataclasses import asdict, replace

import torch

from vit.console import log
from vit.errors import require
from vit.store.keys import prefixed
from vit.store.names import PREPROCESSOR
from vit.store.stored import Stored
from vit.text.lm.convert import gpt2_shape, gpt2_tensors, require_plain_attention
from vit.vision.config import ViTConfig

from .config import KIND, IGPTConfig
from .model import IGPT, feature_defaults


def from_stored(stored: Stored) -> IGPT:
    require(stored.config["kind"] == KIND, f"{stored.name} is not an iGPT.")
    return stored.build(lambda: IGPT(IGPTConfig(ViTConfig(**stored.config["encoder"]))))


def read_transformers(stored: Stored) -> Stored:
    theirs, processor = stored.config, stored.config.get("preprocessor", {})
    require_plain_attention(stored)
    require(
        processor.get("clusters") is not None,
        f"{stored.name} has no palette. It needs its {PREPROCESSOR}, with `clusters`.",
    )
    palette, side = torch.tensor(processor["clusters"]), math.isqrt(theirs["n_positions"])
    require(
        palette.shape == (theirs["vocab_size"] - 1, 3),
        f"The palette of {stored.name} has {len(palette)} colours, and the model "
        f"{theirs['vocab_size'] - 1}.",
    )
    require(
        side**2 == theirs["n_positions"], f"The positions of {stored.name} are no square image."
    )
    encoder = ViTConfig(
        **gpt2_shape(theirs),
        positions="learned",
        rms_norm=True,
        causal=True,
        palette=len(palette),
        patch_size=1,
        image_size=(side, side),
        mean=(0.5,) * 3,
        std=(0.5,) * 3,
        fit="stretch",
        crop_share=1.0,
        interpolation="bicubic" if processor.get("resample") == 3 else "bilinear",
    )
    tensors = gpt2_tensors(stored.tensors)
    if tensors.pop("score.weight", None) is not None:
        log(f"The classification head of {stored.name} is left out. `vitmae probe` trains one.")
    embedding, positions = tensors.pop("embedding.weight"), tensors.pop("positions")
    tensors |= {
        "patch_embed.palette": palette,
        "patch_embed.embedding.weight": embedding[:-1],
        "cls_token": embedding[None, -1:],
        # Their model never reads the last pixel. Our encoder does, at the position before.
        "pos_embed": torch.cat([positions, positions[-1:]])[None],
    }
    config = {"encoder": asdict(encoder)} | feature_defaults(encoder)
    if (head := stored.tensors.get("lm_head.weight")) is None:
        return replace(stored, config=config | {"kind": "encoder"}, tensors=tensors)
    tensors = prefixed("encoder.", tensors) | {"head.weight": head}
    return replace(stored, config=config | {"kind": KIND}, tensors=tensors)
