"""Reads the ViTs that transformers saves."""

import re
from typing import Any

import torch

from ..errors import require
from ..train.store import Stored
from ..train.task import Tensors
from .config import Interpolation, ViTConfig

MODEL_TYPES = ("vit_mae",)
PILLOW_FILTERS: dict[int, Interpolation] = {2: "bilinear", 3: "bicubic"}
# Their name and ours, applied in order. Ours are also the official MAE's.
NAMES = (
    ("vit.", ""),
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.patch_embeddings.projection.", "patch_embed.proj."),
    ("encoder.layer.", "blocks."),
    ("decoder.decoder_layers.", "decoder_blocks."),
    ("decoder.decoder_", "decoder_"),
    ("decoder.mask_token", "mask_token"),
    ("layernorm_before.", "norm1."),
    ("layernorm_after.", "norm2."),
    ("layernorm.", "norm."),
    ("attention.output.dense.", "attn.proj."),
    ("attention.attention.", "attn."),
    ("intermediate.dense.", "mlp.fc1."),
    ("output.dense.", "mlp.fc2."),
)
PROJECTIONS = ("query", "key", "value")


def encoder_config(stored: Stored) -> ViTConfig:
    config = stored.config
    for key, supported in (("hidden_act", "gelu"), ("qkv_bias", True)):
        found = config.get(key, supported)
        require(found == supported, f"{stored.name} has {key} {found}, which is not supported.")
    return ViTConfig(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_ratio=config["intermediate_size"] / config["hidden_size"],
        norm_eps=config["layer_norm_eps"],
        patch_size=config["patch_size"],
        image_size=config["image_size"],
        channels=config["num_channels"],
        **_preprocessing(config.get("preprocessor")),
    )


def renamed(tensors: Tensors) -> Tensors:
    """Under the official names, with query, key and value fused."""
    ours = {}
    for name, tensor in tensors.items():
        for theirs, replacement in NAMES:
            name = name.replace(theirs, replacement)
        ours[name] = tensor
    for name in [name for name in ours if re.search(r"\.attn\.query\.", name)]:
        parts = [name.replace("query", projection) for projection in PROJECTIONS]
        if all(part in ours for part in parts):
            ours[name.replace("query", "qkv")] = torch.cat([ours.pop(part) for part in parts])
    return ours


def _preprocessing(processor: dict[str, Any] | None) -> dict[str, Any]:
    if processor is None:
        return {}
    return {
        "mean": processor.get("image_mean", ()),
        "std": processor.get("image_std", ()),
        "fit": "stretch",
        "interpolation": PILLOW_FILTERS.get(processor.get("resample", 2), "bicubic"),
    }
