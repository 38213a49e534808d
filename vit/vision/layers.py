"""A pretrained encoder's lower layers can learn more slowly than its upper ones, or not at all."""

from collections import defaultdict
from typing import Any

from torch import nn

from vit.errors import require

from .heads import encoder_of
from .model import ViT

TOKENS = ("pos_embed", "cls_token", "reg_token")


def layer_of(name: str, depth: int) -> int:
    """Return 0 for an encoder's embeddings, i + 1 for its block i, and depth + 1 for all else."""
    if name.startswith("blocks."):
        return int(name.split(".")[1]) + 1
    return 0 if name.startswith(("patch_embed", *TOKENS)) else depth + 1


def freeze_all_but(encoder: ViT, last_blocks: int | None) -> None:
    depth = encoder.config.depth
    require(
        (last_blocks or 0) <= depth,
        f"model.last_blocks is {last_blocks}, and the model has only {depth}.",
    )
    for name, parameter in encoder.named_parameters():
        if last_blocks is not None and layer_of(name, depth) <= depth - last_blocks:
            parameter.requires_grad = False


def groups_by_layer(
    task: nn.Module, weight_decay: float, layer_decay: float, encoder_scale: float = 1.0
) -> list[dict[str, Any]]:
    """Each layer's learning rate is `layer_decay` times that of the next."""
    encoder = encoder_of(task.get_submodule("model"))
    depth, groups = encoder.config.depth, defaultdict(list)
    layers = {parameter: layer_of(name, depth) for name, parameter in encoder.named_parameters()}
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and not name.endswith(TOKENS)
            groups[layers.get(parameter, depth + 1), decays].append(parameter)
    return [
        {
            "params": parameters,
            "lr_scale": layer_decay ** (depth + 1 - layer)
            * (encoder_scale if layer <= depth else 1),
            "weight_decay": weight_decay if decays else 0.0,
        }
        for (layer, decays), parameters in groups.items()
    ]
