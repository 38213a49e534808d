"""This module reads and writes the model folders of Hugging Face transformers."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import require
from vit.fields import require_expressible
from vit.store.checkpoint import write_tensors
from vit.store.keys import fuse_qkv, renamed, split_qkv
from vit.store.names import CONFIG, PREPROCESSOR, WEIGHTS
from vit.store.stored import Stored
from vit.vision.config import Interpolation, ViTConfig
from vit.vision.heads import Classifier, Encoder, encoder_of

from .state_dict import (
    USE_ONNX,
    classes_of,
    expressible,
    extras_of,
    in_our_layout,
    their_names,
    with_register_positions,
    without_register_positions,
)

ACTIVATIONS = ("gelu", "relu")
PILLOW_FILTERS: dict[Interpolation, int] = {"bilinear": 2, "bicubic": 3}
PROBLEM_TYPES = {
    "classification": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}
SETTINGS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "activation": "hidden_act",
    "norm_eps": "layer_norm_eps",
    "patch_size": "patch_size",
    "image_size": "image_size",
    "channels": "num_channels",
}
# Their part of a name, and timm's. Applied in this order in both directions.
NAMES = (
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.distillation_token", "dist_token"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.patch_embeddings.projection.", "patch_embed.proj."),
    ("encoder.layer.", "blocks."),
    ("layernorm.", "norm."),
    ("layernorm_before.", "norm1."),
    ("layernorm_after.", "norm2."),
    ("attention.output.dense.", "attn.proj."),
    ("attention.attention.", "attn."),
    ("intermediate.dense.", "mlp.fc1."),
    ("output.dense.", "mlp.fc2."),
    ("distillation_classifier.", "head_dist."),
    ("classifier.", "head."),
)


def read(stored: Stored, usual_statistics: float | tuple[()] = 0.5) -> Stored:
    """`usual_statistics` is the mean and std to assume with no processor; () is ImageNet's."""
    theirs: dict[str, Any] = {
        "num_channels": 3,
        "hidden_act": "gelu",
        "qkv_bias": True,
    } | stored.config
    for key, supported in (
        ("hidden_act", ACTIVATIONS),
        ("qkv_bias", [1]),
    ):
        require(theirs[key] in supported, f"{stored.name} has {key} {theirs[key]}: not supported.")
    tensors = with_timm_names(stored.tensors)
    if "dist_token" in tensors:
        tensors = without_register_positions(tensors)
    encoder = ViTConfig(
        registers=int("reg_token" in tensors),
        norm_after_pool="fc_norm.weight" in tensors,
        **{ours: theirs[key] for ours, key in SETTINGS.items()},
        mlp_ratio=theirs["intermediate_size"] / theirs["hidden_size"],
        **read_preprocessing(theirs, usual_statistics),
    )
    config: dict[str, Any] = {"encoder": asdict(encoder) | theirs.get("vitmae", {})}
    return in_our_layout(stored, config | head_of(stored, tensors), tensors)


def head_of(stored: Stored, tensors: Tensors) -> dict[str, Any]:
    theirs = stored.config
    if "head.weight" not in tensors and "ViTForImageClassification" not in theirs.get(
        "architectures", ()
    ):
        return {}
    labels = theirs.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # their default
    names = [labels[str(index)] for index in range(len(labels))]
    # With no problem type, transformers takes one output for a regression.
    usual = "regression" if len(names) == 1 else "classification"
    return {
        "classes": classes_of(stored, len(names)) if names[0] == "LABEL_0" else names,
        "task": {v: k for k, v in PROBLEM_TYPES.items()}.get(theirs.get("problem_type", ""), usual),
    }


def read_preprocessing(config: dict[str, Any], default: Any) -> dict[str, Any]:
    channels = config["num_channels"]
    processor = config.get("preprocessor", {})
    mean, std = processor.get("image_mean", default), processor.get("image_std", default)
    if not processor:
        log(
            "The model has no preprocessor_config.json. Taking its library's usual mean and std; "
            "--model.mean and --model.std state them."
        )
    if not processor.get("do_normalize", True):
        mean, std = 0.0, 1.0
    size, crop = processor.get("size"), processor.get("crop_size")
    keeps_aspect = isinstance(size, dict) and size.get("shortest_edge")
    return {
        "mean": (mean,) * channels if isinstance(mean, int | float) else mean,
        "std": (std,) * channels if isinstance(std, int | float) else std,
        "fit": "crop" if keeps_aspect else "stretch",
        "crop_share": _side(crop) / _side(size) if processor.get("do_center_crop") else 1.0,
        "interpolation": "bilinear" if processor.get("resample", 2) == 2 else "bicubic",
    }


def _side(size: Any) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def with_timm_names(tensors: Tensors) -> Tensors:
    rules: dict[str, str | None] = {
        r"^beit\.pooler\.layernorm\.": "fc_norm.",
        r"^(beit|deit|vit)\.|^cls_(?=classifier)": "",
    }
    rules[r"^pooler\."] = None  # this is a layer on top of the class token, which no head uses
    ours = renamed(tensors, rules | {re.escape(theirs): timms for theirs, timms in NAMES})
    for name in [name for name in ours if name.endswith("query.bias") and "fc_norm.weight" in ours]:
        ours.setdefault(name.replace("query", "key"), torch.zeros_like(ours[name]))  # BEiT has none
    return fuse_qkv(ours)


def with_their_names(tensors: Tensors) -> Tensors:
    rules = {"^fc_": ""} | {re.escape(timms): theirs for theirs, timms in NAMES}
    return split_qkv(renamed(tensors, rules))


def write(model: Encoder, folder: Path) -> None:
    model = model if isinstance(model, Classifier) else encoder_of(model)
    config = encoder_of(model).config
    require_expressible(
        config, "transformers' ViT", expressible(activation=ACTIVATIONS, registers=(0, 1)), USE_ONNX
    )
    description, tensors = described(config), their_names(model)
    family = "DeiT" if config.registers else "ViT"  # its distillation token is our one register
    description["model_type"] = family.lower()
    tensors = with_their_names(renamed(with_register_positions(tensors), {"^reg_": "dist_"}))
    if isinstance(model, Classifier):
        tensors = _as_classifier(model, family, description, tensors)
    else:
        # Left out, their pooler would be random. As the identity, it passes on the class token.
        description |= {"architectures": [f"{family}Model"], "pooler_act": "linear"}
        tensors["pooler.dense.weight"] = torch.eye(config.width)
        tensors["pooler.dense.bias"] = torch.zeros(config.width)
    write_folder(folder, model, description, tensors)


def described(config: ViTConfig) -> dict[str, Any]:
    description = {key: getattr(config, ours) for ours, key in SETTINGS.items()}
    if len(set(config.image_size)) == 1:
        description["image_size"] = config.image_size[0]
    return description | {"intermediate_size": config.mlp_width}


def write_folder(
    folder: Path, model: Encoder, description: dict[str, Any], tensors: Tensors
) -> None:
    config = encoder_of(model).config
    description = description | extras_of(config)
    if isinstance(model, Classifier):
        description["id2label"] = dict(enumerate(model.config.classes))
        description["label2id"] = {name: n for n, name in enumerate(model.config.classes)}
        description["problem_type"] = PROBLEM_TYPES[model.config.task]
    folder.mkdir()
    for name, content in ((CONFIG, description), (PREPROCESSOR, _processor(config))):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})


def _as_classifier(
    model: Classifier, family: str, description: dict[str, Any], tensors: Tensors
) -> Tensors:
    require(
        model.config.pool != "both", f"transformers' ViT cannot express model.pool both. {USE_ONNX}"
    )
    description["architectures"] = [f"{family}ForImageClassification"]
    if model.config.distilled:
        description["architectures"] = ["DeiTForImageClassificationWithTeacher"]
        tensors = renamed(tensors, {"^classifier": "cls_classifier"})
    if model.config.pool == "mean":
        require(family == "ViT", "transformers' DeiT has no mean pooling. Export to timm or onnx.")
        require(
            model.encoder.config.norm_after_pool,
            "transformers cannot take the mean of normalised tokens, as this head does. "
            "Export to timm or onnx.",
        )
        # Their ViT classifies by the class token alone. Their BEiT, with its extras off, is a ViT
        # with a mean-pooled head. It has no key bias, which softmax cancels in any case.
        description |= {
            "model_type": "beit",
            "architectures": ["BeitForImageClassification"],
            "use_mean_pooling": True,
            "use_absolute_position_embeddings": True,
            "layer_scale_init_value": 0.0,
            "drop_path_rate": 0.0,
        }
        tensors = {
            f"pooler.{name}" if name.startswith("layernorm.") else name: tensor
            for name, tensor in tensors.items()
            if not name.endswith("key.bias")
        }
    prefix = description["model_type"]
    return {k if "classifier." in k else f"{prefix}.{k}": v for k, v in tensors.items()}


def _processor(config: ViTConfig) -> dict[str, Any]:
    (height, width), (rows, columns) = config.image_size, config.size_before_crop
    keeps_aspect = config.fit == "crop" and height == width
    if config.fit == "crop" and not keeps_aspect:
        log("transformers has no crop for oblong inputs: its processor will stretch images.")
    mean, std = np.array(config.mean), np.array(config.std)
    if config.value_range:  # so that their processor takes the raw values
        low, high = np.array(config.value_range).T
        mean, std = low + mean * (high - low), std * (high - low)
    return {
        "image_processor_type": "BitImageProcessor",  # one that can both resize and crop
        "do_resize": True,
        "size": {"shortest_edge": rows} if keeps_aspect else {"height": rows, "width": columns},
        "resample": PILLOW_FILTERS[config.interpolation],
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_convert_rgb": config.channels == 3 and not config.value_range,
        "do_rescale": not config.value_range,
        "do_normalize": True,
        "image_mean": mean.tolist(),
        "image_std": std.tolist(),
    }
