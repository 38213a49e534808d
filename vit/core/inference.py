"""Fast inference is a module swap on a copy of the model, which shares the model's weights."""

import copy
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.errors import require
from vit.torch_private import HAS_CPU_BF16, has_hooks, onednn_linear

from .linear import RowwiseLinear, TiedLinear
from .onednn import Packed, prepack, prepack_int8

M = TypeVar("M", bound=nn.Module)
Weights = Literal["plain", "prepacked", "int8"]

# On x86, torch gives fp32 products to MKL, which on AMD's cores has about 70% of oneDNN's speed.
HAS_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN spends milliseconds on each new number of rows, which a search with a small matrix never
# wins back.
MIN_PREPACKED_WEIGHTS = 2**18
PREPACKED_TYPES = (torch.float32, torch.bfloat16) if HAS_CPU_BF16 else (torch.float32,)


class OneDNNProduct(nn.Module):
    """This multiplies through oneDNN, and prepacks each large weight at its first use."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights
        self.prepacked: dict[int | None, Packed] = {}

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, first_row: int | None = None
    ) -> Tensor:
        is_cast = torch.is_autocast_enabled("cpu") and self.weights != "int8"
        if not x.is_cpu or x.requires_grad or is_cast:
            return F.linear(x, weight, bias)
        if self.weights == "plain":
            return (onednn_linear if x.dtype == torch.float32 else F.linear)(x, weight, bias)
        if first_row not in self.prepacked:
            if weight.numel() < MIN_PREPACKED_WEIGHTS or x.dtype not in PREPACKED_TYPES:
                return F.linear(x, weight, bias)
            pack = prepack_int8 if self.weights == "int8" else prepack
            self.prepacked[first_row] = pack(weight, bias)
        return self.prepacked[first_row](x)


class InferenceLinear(RowwiseLinear):
    def __init__(self, layer: nn.Linear, weights: Weights) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.weight, self.bias = layer.weight, layer.bias
        self.product = OneDNNProduct(weights)

    def forward(self, input: Tensor) -> Tensor:
        return self.product.forward(input, self.weight, self.bias)

    def rows(self, x: Tensor, start: int, end: int) -> Tensor:
        bias = None if self.bias is None else self.bias[start:end]
        return self.product.forward(x, self.weight[start:end], bias, start)


def frozen_copy(model: M) -> M:
    """Copy the modules but not the weights, so that moving or converting the copy is harmless."""
    shared: dict[int, Tensor] = {id(b): b for b in model.buffers()}
    shared |= {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    return copy.deepcopy(model, shared).eval()


def optimize_for_inference(
    model: M,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    weights: Weights = "plain",
) -> M:
    """Return a frozen copy on `device`. Prepacking pays when products have few rows."""
    has_onednn = device.type == "cpu" and HAS_ONEDNN
    require(has_onednn or weights != "int8", "int8 needs an x86 CPU.")
    model = frozen_copy(model).to(device, dtype)
    for parent in list(model.modules()) if has_onednn else ():
        for name, layer in parent.named_children():
            if type(layer) in (nn.Linear, InferenceLinear) and not has_hooks(layer):
                assert isinstance(layer, nn.Linear)
                # A head has large terms that cancel, and is too small to gain from int8.
                own = "plain" if name.startswith("head") else weights
                setattr(parent, name, InferenceLinear(layer, own))
            elif type(layer) in (TiedLinear, OneDNNProduct):
                setattr(parent, name, OneDNNProduct(weights))
    return model
