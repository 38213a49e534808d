"""This module reads and writes state dicts with timm's names for the tensors."""

import io
import math
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require
from vit.fields import require_expressible
from vit.store.keys import under
from vit.store.stored import Stored
from vit.vision.config import SIZES, ViTConfig
from vit.vision.heads import Classifier, Encoder, encoder_of
from vit.vision.sources.classes import unnamed_classes

USE_ONNX = "Export to onnx."
HEADS = {size["width"]: size["heads"] for size in SIZES.values()}
# Their prefix and ours, for all but the encoder's tensors. A linear probe's head has two layers.
PREFIXES = {
    "head.0.": "batch_norm.",
    "head.1.": "head.",
    "head.": "head.",
    "fc_norm.": "encoder.norm.",
}


def in_our_layout(stored: Stored, config: dict[str, Any], tensors: Tensors) -> Stored:
    """`tensors` have timm's names. With `classes` in `config`, the model is a classifier."""

    def rename(name: str) -> str:
        theirs = next((prefix for prefix in PREFIXES if name.startswith(prefix)), "")
        return PREFIXES.get(theirs, "encoder.") + name.removeprefix(theirs)

    if "fc_norm.weight" in tensors and "norm.weight" in tensors:
        raise UserError("A ViT with both `norm` and `fc_norm` layers is not supported.")
    ours = {rename(name): tensor for name, tensor in tensors.items()}
    kind = "classifier" if "classes" in config else "encoder"
    pool = "mean" if config["encoder"].get("norm_after_pool") else "cls"
    ours = ours if kind == "classifier" else under("encoder.", ours)
    return Stored(stored.name, {"pool": pool} | config | {"kind": kind}, ours)


def expressible(**more: Collection[Any] | None) -> dict[str, Collection[Any] | None]:
    """List the fields of a ViT that every format can express, and `more`."""
    shape = ("width", "depth", "heads", "mlp_ratio", "norm_eps", "patch_size", "norm_after_pool")
    inputs = ("image_size", "channels", "bit_depth", "mean", "std")
    view = ("fit", "crop_share", "interpolation")
    return dict.fromkeys((*shape, *inputs, *view)) | {"positions": ("sincos", "learned")} | more


def their_names(model: Encoder) -> Tensors:
    encoder = encoder_of(model)
    norm = "fc_norm." if encoder.config.norm_after_pool else "norm."
    tensors = {
        norm + name.removeprefix("norm.") if name.startswith("norm.") else name: tensor
        for name, tensor in encoder.state_dict().items()
    }
    if isinstance(model, Classifier):
        tensors["head.weight"], tensors["head.bias"] = model.plain_head()
    return tensors


def read(stored: Stored) -> Stored:
    """These files hold no architecture, so it is read off the tensors' shapes."""
    if "vitmae" in stored.config:  # but our own exports do
        return in_our_layout(stored, stored.config["vitmae"], stored.tensors)
    require(
        "arch" not in stored.config,
        f"{stored.name} is a timm training checkpoint, which does not state its preprocessing. "
        "Load it in timm, and save it as a folder with timm.models._hub.save_for_hf.",
    )
    tensors = stored.tensors
    needed = ("patch_embed.proj.weight", "pos_embed", "blocks.0.mlp.fc1.weight")
    missing = [name for name in needed if name not in tensors]
    require(not missing, f"{stored.name} is no ViT that vitmae knows: it lacks {missing}.")
    width, channels, patch, _ = tensors["patch_embed.proj.weight"].shape
    side = math.isqrt(tensors["pos_embed"].shape[1] - 1)
    require(width in HEADS, f"{stored.name} does not say how many heads its width of {width} has.")
    encoder = ViTConfig(
        **stack_shape(tensors, "blocks."),
        heads=HEADS[width],
        patch_size=patch,
        image_size=(side * patch, side * patch),
        channels=channels,
        norm_after_pool="fc_norm.weight" in tensors,
    )
    if "model" not in stored.config:
        log(f"{stored.name} does not state its preprocessing. Taking the official MAE's.")
    config: dict[str, Any] = {"encoder": asdict(encoder)}
    if (head := tensors.get("head.1.weight", tensors.get("head.weight"))) is not None:
        config["classes"] = unnamed_classes(len(head))
        config["batch_norm"] = "head.0.running_mean" in tensors
    return in_our_layout(stored, config, tensors)


def stack_shape(tensors: Tensors, prefix: str) -> dict[str, Any]:
    hidden, width = tensors[f"{prefix}0.mlp.fc1.weight"].shape
    blocks = {int(k.removeprefix(prefix).split(".")[0]) for k in tensors if k.startswith(prefix)}
    return {"width": width, "depth": max(blocks) + 1, "mlp_ratio": hidden / width}


def write(model: Encoder, path: Path) -> None:
    config = asdict(model.config) if isinstance(model, Classifier) else None
    if config:
        require(
            config["pool"] == "cls" or config["encoder"]["norm_after_pool"],
            "The official code cannot take the mean of normalised tokens, as this head does. "
            "Export to timm or onnx.",
        )
        config["batch_norm"] = False
    save(their_names(model), config or {"encoder": asdict(model.config)}, path)


def save(tensors: Tensors, config: dict[str, Any], path: Path) -> None:
    """The official code reads `model` alone. The other entry lets us read the file back whole."""
    require_expressible(
        ViTConfig(**config["encoder"]), "The official code", expressible(), USE_ONNX
    )
    # Through a path, torch would hide the cause of a failed write.
    torch.save({"model": tensors, "vitmae": config}, content := io.BytesIO())
    path.write_bytes(content.getbuffer())
