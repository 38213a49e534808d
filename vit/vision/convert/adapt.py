"""This module carries trained weights over to another image size or channel count."""

from dataclasses import asdict, replace

from vit.data.dataset import Tensors
from vit.errors import require
from vit.store.stored import Stored
from vit.vision.config import ViTConfig
from vit.vision.model import stretch_table


def adapted(stored: Stored, new: ViTConfig) -> Stored:
    tensors = adapt_tensors(stored.tensors, ViTConfig(**stored.config["encoder"]), new)
    return replace(stored, config=stored.config | {"encoder": asdict(new)}, tensors=tensors)


def adapt_tensors(tensors: Tensors, old: ViTConfig, new: ViTConfig) -> Tensors:
    require(
        not old.palette or (old.channels, old.mean, old.std) == (new.channels, new.mean, new.std),
        "An iGPT's palette fixes its channels, mean and std. Leave those settings out.",
    )
    result = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith("pos_embed"):
            before, after = old.position_grid or old.grid, new.position_grid or new.grid
            result[name] = stretch_table(tensor.float(), before, after, old.antialias_positions)
        elif name.endswith("patch_embed.proj.weight") and new.channels != old.channels:
            # Shared out evenly, so that a grey picture gives the response that it gave before.
            grey = tensor.float().sum(1, keepdim=True)
            result[name] = grey.repeat(1, new.channels, 1, 1) / new.channels
    return result
