"""These helpers use a linear layer in part, or with a weight that another layer owns."""

import torch.nn.functional as F
from torch import Tensor, nn

from vit.torch_private import has_hooks


def linear_rows(layer: nn.Module, x: Tensor, start: int, end: int) -> Tensor:
    """Return `layer(x)[..., start:end]`, computing no more than that where it is safe."""
    if not has_hooks(layer):
        if type(layer) is nn.Linear:
            bias = None if layer.bias is None else layer.bias[start:end]
            return F.linear(x, layer.weight[start:end], bias)
        if isinstance(layer, RowwiseLinear):
            return layer.rows(x, start, end)
    return layer(x)[..., start:end]  # a wrapper, such as LoRA, must see the call


class RowwiseLinear(nn.Linear):
    """This is a linear layer that has its own way to compute a part of its outputs."""

    def rows(self, x: Tensor, start: int, end: int) -> Tensor:
        raise NotImplementedError


class TiedLinear(nn.Module):
    """This is an output layer whose weight is the embedding's."""

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x, weight, bias)
