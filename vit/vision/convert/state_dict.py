"""This module reads and writes state dicts with timm's names for the tensors."""

import io
import math
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require, some
from vit.fields import require_expressible
from vit.store.keys import renamed, under
from vit.store.stored import Stored
from vit.vision.config import SIZES, ViTConfig
from vit.vision.heads import Classifier, Encoder, encoder_of
from vit.vision.model import ViT
from vit.vision.sources.classes import unnamed_classes

from .adapt import adapted

USE_ONNX = "Export to onnx."
PATCH_WEIGHT = "patch_embed.proj.weight"
TRAINER_FLAGS = {"mean": "mean", "std": "std", "crop_share": "crop_pct"}  # as timm saves them
HEADS = {size["width"]: size["heads"] for size in SIZES.values()}
# Their prefix and ours, for all but the encoder's tensors. A linear probe's head has two layers.
PREFIXES = {
    "head.0.": "batch_norm.",
    "head.1.": "head.",
    "head.": "head.",
    "head_dist.": "head_dist.",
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
    if len(config.get("classes", ())) == 1:  # a softmax over one output would always say 100%
        config = config | {
            "task": config.get("task") if config.get("task") == "multi_label" else "regression"
        }
    if "head_dist.weight" in ours:
        config = config | {"distilled": True}
    ours = ours if kind == "classifier" else under("encoder.", ours)
    return Stored(stored.name, {"pool": pool} | config | {"kind": kind}, ours)


def expressible(**more: Collection[Any] | None) -> dict[str, Collection[Any] | None]:
    """List the fields of a ViT that every format can express, and `more`."""
    shape = ("width", "depth", "heads", "mlp_ratio", "norm_eps", "patch_size", "norm_after_pool")
    inputs = ("image_size", "channels", "bands", "value_range", "bit_depth", "mean", "std")
    view = ("fit", "crop_share", "interpolation")
    return dict.fromkeys((*shape, *inputs, *view)) | {"positions": ("sincos", "learned")} | more


def extras_of(config: ViTConfig) -> dict[str, Any]:
    """Return the entry for what other libraries have no setting for, and tell the user of it."""
    names = ("bands", "value_range", "bit_depth", "mean", "std")
    if not (config.bands or config.value_range or config.bit_depth):
        return {}
    log(
        "The model expects each band scaled by its value range onto 0 to 1, before mean and std. "
        "The export's config.json has the bands and ranges under `vitmae`."
    )
    return {"vitmae": {name: getattr(config, name) for name in names}}


def with_plain_positions(model: Encoder) -> Encoder:
    """Return a model that computes the same, with its position table at its input's grid."""
    config = encoder_of(model).config
    if config.position_grid is None and not config.antialias_positions:
        return model
    plain = replace(config, position_grid=None, antialias_positions=False)
    shape = replace(model.config, encoder=plain) if isinstance(model, Classifier) else None
    return adapted(Stored.of(model), plain).build(
        lambda: Classifier(shape) if shape else ViT(plain)
    )


def without_register_positions(tensors: Tensors) -> Tensors:
    """Here registers and distillation tokens have no positions, so theirs are added to them."""
    tensors = renamed(tensors, {"^dist_token": "reg_token"})
    registers = tensors["reg_token"]
    first, own, rest = tensors["pos_embed"].tensor_split([1, 1 + registers.shape[1]], dim=1)
    return tensors | {"reg_token": registers + own, "pos_embed": torch.cat([first, rest], dim=1)}


def with_register_positions(tensors: Tensors) -> Tensors:
    first, rest = tensors["pos_embed"].tensor_split([1], dim=1)
    zeros = torch.zeros_like(tensors.get("reg_token", first[:, :0]))
    return tensors | {"pos_embed": torch.cat([first, zeros, rest], dim=1)}


def their_names(model: Encoder) -> Tensors:
    encoder = encoder_of(model)
    norm = "fc_norm." if encoder.config.norm_after_pool else "norm."
    tensors = {
        norm + name.removeprefix("norm.") if name.startswith("norm.") else name: tensor
        for name, tensor in encoder.state_dict().items()
    }
    if isinstance(model, Classifier):
        require(
            model.config.task != "segmentation" and model.config.pool != "attention",
            "Only onnx can express a segmentation or attention head. To export the encoder alone, "
            "give vitmae.export the result of vitmae.load_encoder.",
        )
        tensors["head.weight"], tensors["head.bias"] = model.plain_head()
        tensors |= model.head_dist.state_dict(prefix="head_dist.") if model.head_dist else {}
    return tensors


def read(stored: Stored) -> Stored:
    """These files hold no architecture. What shapes and the user do not state is assumed, aloud."""
    if "vitmae" in stored.config:  # our own exports do hold it
        return in_our_layout(stored, stored.config["vitmae"], stored.tensors)
    tensors, stated, assumed = _without_other_heads(stored.name, one_vit(stored)), stored.stated, []
    if "blocks.0.ls1.gamma" in tensors:  # DINOv2's own files
        tensors = renamed(tensors, {"^register_tokens": "reg_token", "^mask_token": None})
    if tensors.keys() >= {"dist_token", "pos_embed"}:
        tensors = without_register_positions(tensors)
    missing = [name for name in ("pos_embed", "blocks.0.mlp.fc2.weight") if name not in tensors]
    require(not missing, f"{stored.name} is no ViT that vitmae knows: it lacks {missing}.")
    width, channels, patch, _ = tensors[PATCH_WEIGHT].shape
    flags = stored.config.get("args")
    flags = flags if isinstance(flags, dict) else getattr(flags, "__dict__", {})
    trained_with = {ours: flags.get(theirs) for ours, theirs in TRAINER_FLAGS.items()}
    known = {name: value for name, value in trained_with.items() if value} | stated
    if "heads" not in known:
        require(width in HEADS, f"{stored.name} does not state its heads. Give --model.heads.")
        assumed.append(f"{HEADS[width]} heads (--model.heads)")
    patches, size = tensors["pos_embed"].shape[1] - 1, known.get("image_size", 0)
    size = (size, size) if isinstance(size, int) else tuple(size)
    if size[0] * size[1] != patches * patch**2:
        size = (side := math.isqrt(patches) * patch, side)
        require(
            side**2 == patches * patch**2,
            f"{stored.name} has {patches} positions, which are no square grid. Give the size that "
            "it was trained at, as --model.image_size [height,width].",
        )
        assumed.append(f"a square input of {side} px (--model.image_size)")
    if "activation" not in known:
        assumed.append("GELU (--model.activation)")
    if not known.keys() >= {"mean", "std"}:
        assumed.append("the usual mean and std (--model.mean, --model.std)")
    if assumed:
        log(f"{stored.name} does not state all of its settings. Taking {'; '.join(assumed)}.")
    encoder = ViTConfig(
        **stack_shape(tensors, "blocks."),
        heads=known.get("heads") or HEADS[width],
        patch_size=patch,
        image_size=size,
        channels=channels,
        norm_after_pool="fc_norm.weight" in tensors,
        layer_scale="blocks.0.ls1.gamma" in tensors,
        registers=tensors["reg_token"].shape[1] if "reg_token" in tensors else 0,
        activation=known.get("activation", "gelu"),
        crop_share=min(known.get("crop_share", ViTConfig.crop_share), 1),
        **{name: known[name] for name in ("mean", "std") if len(known.get(name, ())) == channels},
    )
    config: dict[str, Any] = {"encoder": asdict(encoder)}
    if (head := tensors.get("head.1.weight", tensors.get("head.weight"))) is not None:
        config["classes"] = classes_of(stored, len(head))
        config["batch_norm"] = "head.0.running_mean" in tensors
        config["folder_order"] = "natural" if "arch" in stored.config else "alphabetical"
        config["pool"] = "mean" if encoder.norm_after_pool or flags.get("gp") == "avg" else "cls"
        if not stated.keys() >= {"head_task", "head_pool"}:
            task = "regression" if len(head) == 1 else "classification"
            log(
                f"Taking its head for {task} (--model.head_task), by {config['pool']} pooling "
                "(--model.head_pool)."
            )
    return in_our_layout(stored, config, tensors)


def one_vit(stored: Stored) -> Tensors:
    """Find the ViT among a trainer's tensors, under whatever prefix."""
    prefixes = [
        name.removesuffix(PATCH_WEIGHT) for name in stored.tensors if name.endswith(PATCH_WEIGHT)
    ]
    require(prefixes, f"{stored.name} is no ViT that vitmae knows: it lacks {PATCH_WEIGHT}.")
    if prefixes == [""]:
        return stored.tensors
    shown = some([prefix.rstrip(".") for prefix in prefixes])
    if key := stored.stated.get("key"):
        prefixes = [prefix for prefix in prefixes if f".{key}." in f".{prefix}"]
        require(prefixes, f"--model.key is {key}, and {stored.name} has {shown}.")
    first, *others = (under(prefix, stored.tensors) for prefix in prefixes)
    require(
        all(
            o.keys() == first.keys() and all(map(torch.equal, o.values(), first.values()))
            for o in others
        ),
        f"{stored.name} holds several ViTs: {shown}. Choose one with --model.key.",
    )
    rest = [name for name in stored.tensors if not name.startswith(tuple(prefixes))]
    left_out = f" Its other tensors are left out: {some(rest, 3)}." if rest else ""
    log(f"Taking the ViT under {prefixes[0].rstrip('.')} in {stored.name}.{left_out}")
    return first


def classes_of(stored: Stored, count: int) -> list[str]:
    """`with_options` puts in the names that the user states."""
    return [""] * count if "classes" in stored.stated else unnamed_classes(count, stored.name)


def _without_other_heads(name: str, tensors: Tensors) -> Tensors:
    """Self-supervised trainers keep a projection on top, which is no classifier."""
    head = {key for key in tensors if key.startswith(("head.", "projection", "predictor."))}
    is_probe = "head.0.running_mean" in head and "head.0.weight" not in head
    if not head or is_probe or head == {"head.weight", "head.bias"}:
        return tensors
    log(f"{name} has a head that is no linear classifier. It is left out: {some(sorted(head), 3)}.")
    return {key: tensor for key, tensor in tensors.items() if key not in head}


def stack_shape(tensors: Tensors, prefix: str) -> dict[str, Any]:
    width, hidden = tensors[f"{prefix}0.mlp.fc2.weight"].shape
    blocks = {int(k.removeprefix(prefix).split(".")[0]) for k in tensors if k.startswith(prefix)}
    return {"width": width, "depth": max(blocks) + 1, "mlp_ratio": hidden / width}


def write(model: Encoder, path: Path) -> None:
    config = asdict(model.config) if isinstance(model, Classifier) else None
    if config:
        require(
            config["pool"] == "cls"
            or (config["pool"] == "mean" and config["encoder"]["norm_after_pool"]),
            "The official code cannot take the mean of normalised tokens, as this head does. "
            "Export to timm or onnx.",
        )
        config |= {"batch_norm": False, "target_mean": None, "target_std": None}
    save(their_names(model), config or {"encoder": asdict(model.config)}, path)


def save(tensors: Tensors, config: dict[str, Any], path: Path) -> None:
    """The official code reads `model` alone. The other entry lets us read the file back whole."""
    require_expressible(
        ViTConfig(**config["encoder"]), "The official code", expressible(), USE_ONNX
    )
    # Through a path, torch would hide the cause of a failed write.
    torch.save({"model": tensors, "vitmae": config}, content := io.BytesIO())
    path.write_bytes(content.getbuffer())
