"""These functions map tensors' names from one library's layout to another's."""

import re
from collections.abc import Mapping

import torch

from vit.data.dataset import Tensors

PROJECTIONS = ("query", "key", "value")


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def renamed(tensors: Tensors, rules: Mapping[str, str | None]) -> Tensors:
    """Apply each pattern in turn. A replacement of None drops the tensors that match."""
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules.items():
            if replacement is not None:
                name = re.sub(pattern, replacement, name)
            elif re.search(pattern, name):
                break
        else:
            result[name] = tensor
    return result


def fuse_qkv(tensors: Tensors) -> Tensors:
    result = dict(tensors)
    for name in (name for name in tensors if ".query." in name):
        parts = [name.replace("query", projection) for projection in PROJECTIONS]
        if all(part in result for part in parts):
            result[name.replace("query", "qkv")] = torch.cat([result.pop(part) for part in parts])
    return result


def split_qkv(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if ".qkv." not in name} | {
        name.replace("qkv", projection): third.clone()
        for name, tensor in tensors.items()
        if ".qkv." in name
        for projection, third in zip(PROJECTIONS, tensor.chunk(3), strict=True)
    }
