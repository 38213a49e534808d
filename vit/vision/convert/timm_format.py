"""This module reads and writes timm's model folders."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from vit.console import log
from vit.errors import UserError, require
from vit.fields import require_expressible
from vit.store.checkpoint import write_tensors
from vit.store.keys import renamed
from vit.store.names import CONFIG, WEIGHTS
from vit.store.stored import Stored
from vit.vision.config import ViTConfig
from vit.vision.heads import Classifier, Encoder, encoder_of

from .state_dict import (
    USE_ONNX,
    classes_of,
    expressible,
    extras_of,
    in_our_layout,
    stack_shape,
    their_names,
    with_plain_positions,
    with_register_positions,
    without_register_positions,
)

TIMM_NORM_EPS = 1e-6
ACTIVATIONS = ("gelu", "relu")
PLAIN_CLASSES = ("VisionTransformer", "VisionTransformerDistilled")
POOLS = {"token": "cls", "avg": "mean"}


def read(stored: Stored) -> Stored:
    theirs, tensors = stored.config, stored.tensors
    data = theirs.get("pretrained_cfg", theirs)
    peer = _skeleton(stored)
    block = peer.blocks[0]
    pool = theirs.get("global_pool", peer.global_pool)
    activation: Any = type(block.mlp.act).__name__.lower()
    is_swiglu = activation == "silu" and getattr(block.mlp, "gate_last", True) is False
    activation = "swiglu" if is_swiglu else activation
    unsupported = {
        "activation": getattr(block.mlp.act, "approximate", "none") != "none"
        or activation not in (*ACTIVATIONS, "swiglu"),
        "normalisation": not isinstance(block.norm1, nn.LayerNorm),
        "class token": peer.cls_token is None,
        "pooling": pool not in POOLS or getattr(peer, "pool_include_prefix", False),
    }
    for part, differs in unsupported.items():
        require(not differs, f"{stored.name} is not supported: it differs in its {part}.")
    require("blocks.0.mlp.fc2.weight" in tensors, f"{stored.name} lacks the tensors of a ViT.")
    channels, *image_size = data["input_size"]
    tensors = renamed(tensors, {"^dist_token": "reg_token"})
    registers = peer.num_prefix_tokens - 1
    if peer.no_embed_class:
        tensors["pos_embed"] = F.pad(tensors["pos_embed"], (0, 0, 1, 0))
    elif registers:
        tensors = without_register_positions(tensors)
    encoder = ViTConfig(
        **stack_shape(tensors, "blocks."),
        heads=block.attn.num_heads,
        activation=activation,
        registers=registers,
        layer_scale="blocks.0.ls1.gamma" in tensors,
        antialias_positions="dinov2" in theirs["architecture"],  # as timm resizes them
        norm_eps=block.norm1.eps,
        norm_after_pool="fc_norm.weight" in tensors,
        patch_size=peer.patch_embed.patch_size[0],
        image_size=tuple(image_size),
        channels=channels,
        mean=data["mean"],
        std=data["std"],
        fit="stretch" if data.get("crop_mode") == "squash" else "crop",
        crop_share=min(data.get("crop_pct", 0.875), 1),
        interpolation="bilinear" if data.get("interpolation") == "bilinear" else "bicubic",
    )
    require(encoder.depth == len(peer.blocks), f"{stored.name} lacks some of its blocks.")
    config: dict[str, Any] = {
        "encoder": asdict(encoder) | theirs.get("vitmae", {}),
        "pool": POOLS[pool],
    }
    if count := theirs.get("num_classes", data.get("num_classes")):
        config["classes"] = theirs.get("label_names") or classes_of(stored, count)
        config["folder_order"] = "natural"
        config["task"] = theirs.get("vitmae_task", "classification")
    return in_our_layout(stored, config, tensors)


def created(stored: Stored, **options: Any) -> Any:
    """Have timm build the architecture. A file must not make it read or download anything."""
    import timm

    harmless = {"pretrained": False, "checkpoint_path": None, "pretrained_cfg": None}
    arguments = stored.config.get("model_args", {}) | options | harmless
    name = stored.config["architecture"]
    require(timm.is_model(name) and ":" not in name, f"timm has no architecture {name}.")
    return timm.create_model(name, **arguments)


def _skeleton(stored: Stored) -> Any:
    """Have timm build the architecture, with no weights: its name alone does not tell all."""
    import timm

    name = stored.config["architecture"]
    refusal = UserError(f"{stored.name} is a {name}, which is not a plain ViT.")
    if not timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        raise refusal
    with torch.device("meta"):
        peer = created(stored)
    if type(peer).__name__ not in PLAIN_CLASSES or not hasattr(peer.blocks[0], "mlp"):
        raise refusal
    return peer


def _ratio_for_timm(config: ViTConfig) -> float:
    """timm rounds the MLP's width down, and we round it to the nearest."""
    is_same = int(config.width * config.mlp_ratio) == config.mlp_width
    return config.mlp_ratio if is_same else (config.mlp_width + 0.25) / config.width


def write(model: Encoder, folder: Path) -> None:
    model = with_plain_positions(model if isinstance(model, Classifier) else encoder_of(model))
    config = encoder_of(model).config
    require_expressible(
        config,
        "timm's format",
        expressible(activation=ACTIVATIONS, registers=None, layer_scale=None),
        USE_ONNX,
    )
    classes, mean_pooled = [], config.norm_after_pool
    if isinstance(model, Classifier):
        require(model.config.pool != "both", f"timm cannot express model.pool both. {USE_ONNX}")
        classes, mean_pooled = model.config.classes, model.config.pool == "mean"
    pool = "avg" if mean_pooled else "token"
    description: dict[str, Any] = {
        "architecture": "vit_base_patch16_224",  # model_args replace all of its shape
        "num_classes": len(classes),
        "num_features": config.width,
        "global_pool": pool,
        "model_args": {
            "img_size": config.image_size,
            "patch_size": config.patch_size,
            "in_chans": config.channels,
            "embed_dim": config.width,
            "depth": config.depth,
            "num_heads": config.heads,
            "mlp_ratio": _ratio_for_timm(config),
            "act_layer": config.activation,
            "global_pool": pool,
            "fc_norm": config.norm_after_pool,
        }
        | ({"init_values": 1.0} if config.layer_scale else {})
        | ({"reg_tokens": config.registers} if config.registers else {}),
        "pretrained_cfg": {
            "input_size": (config.channels, *config.image_size),
            "fixed_input_size": True,
            "mean": config.mean,
            "std": config.std,
            "interpolation": config.interpolation,
            "crop_mode": "center" if config.fit == "crop" else "squash",
            "crop_pct": config.crop_share,
            "num_classes": len(classes),
            "first_conv": "patch_embed.proj",
            "classifier": "head",
        },
    } | ({"label_names": classes} if classes else {})
    description |= extras_of(config)
    if isinstance(model, Classifier) and model.config.task != "classification":
        description["vitmae_task"] = model.config.task
    if config.norm_eps != TIMM_NORM_EPS:
        log(
            f"timm's format cannot state this model's LayerNorm eps. For the very same outputs, "
            f"give create_model norm_layer=partial(torch.nn.LayerNorm, eps={config.norm_eps})."
        )
    tensors = with_register_positions(their_names(model))
    if "head_dist.weight" in tensors:
        require(config.registers == 1, f"timm's DeiT cannot have registers. {USE_ONNX}")
        description["architecture"] = "deit_base_distilled_patch16_224"
        del description["model_args"]["reg_tokens"]
        tensors["dist_token"] = tensors.pop("reg_token")
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps(description, indent=2) + "\n")
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})
