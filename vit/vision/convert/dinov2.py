"""This module reads and writes transformers' DINOv2 folders, with and without registers."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from vit.errors import require
from vit.fields import require_expressible
from vit.store.keys import renamed
from vit.store.stored import Stored
from vit.vision.config import ViTConfig
from vit.vision.heads import Classifier, encoder_of

from . import hf
from .state_dict import expressible, in_our_layout, stack_shape, their_names

# These are their parts of a name, and timm's, where they differ from those of their ViT.
NAMES = {
    "embeddings.register_tokens": "reg_token",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}
SWIGLU_NAMES = {"mlp.weights_in": "mlp.fc1", "mlp.weights_out": "mlp.fc2"}
SIZES = ("width", "depth", "heads", "norm_eps", "patch_size", "channels")


def read(stored: Stored) -> Stored:
    theirs: dict[str, Any] = {"num_channels": 3, "hidden_act": "gelu"} | stored.config
    is_swiglu = theirs.get("use_swiglu_ffn")
    require(is_swiglu or theirs["hidden_act"] == "gelu", f"{stored.name} needs hidden_act gelu.")
    rules: dict[str, str | None] = {r"^dinov2(_with_registers)?\.": "", "mask_token": None}
    tensors = hf.with_timm_names(renamed(stored.tensors, rules | NAMES | SWIGLU_NAMES))
    side = int(theirs["image_size"]) // int(theirs["patch_size"])
    processor: Any = theirs.get("preprocessor", {})
    size = processor.get("crop_size") or theirs["image_size"]
    encoder = ViTConfig(
        **{name: theirs[hf.SETTINGS[name]] for name in SIZES},
        mlp_ratio=stack_shape(tensors, "blocks.")["mlp_ratio"],
        activation="swiglu" if is_swiglu else "gelu",
        layer_scale=True,
        positions="learned",
        position_grid=(side, side),
        antialias_positions=theirs["model_type"] == "dinov2_with_registers",
        registers=tensors["reg_token"].shape[1] if "reg_token" in tensors else 0,
        image_size=(size["height"], size["width"]) if isinstance(size, dict) else size,
        **hf.read_preprocessing(theirs, ()),
    )
    if not encoder.registers:
        tensors.pop("reg_token", None)
    config = {"encoder": asdict(encoder) | stored.config.get("vitmae", {})}
    head = hf.head_of(stored, tensors)
    return in_our_layout(stored, config | head | {"pool": "both" if head else "cls"}, tensors)


def write(model: Any, folder: Path) -> None:
    """Write a DINOv2 as one, and any other model as a ViT."""
    model = model if isinstance(model, Classifier) else encoder_of(model)
    config = encoder_of(model).config
    if not config.layer_scale:
        hf.write(model, folder)
        return
    is_distilled = isinstance(model, Classifier) and model.config.distilled
    require(
        not is_distilled, "transformers' DINOv2 has no distillation head. Export to timm or onnx."
    )
    rows, columns = config.position_grid or config.grid
    known = dict.fromkeys(("registers", "position_grid", "antialias_positions", "layer_scale"))
    allowed = expressible(
        **known, activation=["gelu"], norm_after_pool=[False], mlp_ratio=range(1, 17)
    )
    require_expressible(config, "transformers' DINOv2", allowed, "Export to timm or onnx.")
    kind = "dinov2_with_registers" if config.registers else "dinov2"
    resizes_alike = (
        config.antialias_positions == bool(config.registers) or (rows, columns) == config.grid
    )
    require(
        rows == columns and resizes_alike,
        "transformers' DINOv2 cannot express this position table. Export to timm or onnx.",
    )
    prefix = "Dinov2WithRegisters" if config.registers else "Dinov2"
    description = {hf.SETTINGS[name]: getattr(config, name) for name in SIZES} | {
        "model_type": kind,
        "architectures": [
            prefix + ("ForImageClassification" if isinstance(model, Classifier) else "Model")
        ],
        "image_size": rows * config.patch_size,
        "mlp_ratio": int(config.mlp_ratio),
        "num_register_tokens": config.registers,
    }
    # Their DINOv2 keeps timm's names for the norms and the MLP of a block.
    kept = {
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        r"intermediate\.dense": "mlp.fc1",
    }
    rules = kept | {r"(?<!attention\.)output\.dense": "mlp.fc2"} | {v: k for k, v in NAMES.items()}
    tensors = renamed(hf.with_their_names(their_names(model)), rules)
    tensors["embeddings.mask_token"] = torch.zeros(1, config.width)
    if isinstance(model, Classifier):
        weight = tensors["classifier.weight"]  # theirs reads the class token and the patches' mean
        halves = {"cls": (0, config.width), "mean": (config.width, 0), "both": (0, 0)}
        tensors["classifier.weight"] = F.pad(weight, halves[model.config.pool])
        tensors = renamed(tensors, {r"^(?!classifier)": f"{kind}."})
    hf.write_folder(folder, model, description, tensors)
