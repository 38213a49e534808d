"""Linear layers that take the faster library for inference on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .onednn import Packed, onednn_linear, prepack, prepack_int8

# On x86, torch gives fp32 products to MKL, which on AMD's cores has about 70% of oneDNN's speed.
HAS_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN spends milliseconds on each new number of rows, which a search with a small matrix never
# wins back.
MIN_PACKED_WEIGHTS = 2**18
PACKED_TYPES = [torch.float32] + [torch.bfloat16] * torch.cpu._is_avx512_bf16_supported()

Rows = tuple[int, int]  # of a weight matrix: the first, and the one after the last


class Product(nn.Module):
    """A layer that multiplies by its weight, or by some rows of it."""

    weight: Tensor  # [out, in]
    packed: dict[Rows | None, Packed] | None = None
    int8 = False

    def product(self, x: Tensor, bias: Tensor | None = None, rows: Rows | None = None) -> Tensor:
        is_inference = _is_cpu_inference(x)
        if is_inference and self.packed and rows in self.packed:
            return self.packed[rows](x)
        weight = self.weight
        if rows:
            weight, bias = weight[slice(*rows)], None if bias is None else bias[slice(*rows)]
        if not is_inference:
            return F.linear(x, weight, bias)
        if self.packed is None:
            return (onednn_linear if x.dtype == torch.float32 else F.linear)(x, weight, bias)
        if weight.numel() >= MIN_PACKED_WEIGHTS and x.dtype in PACKED_TYPES:
            self.packed[rows] = (prepack_int8 if self.int8 else prepack)(weight, bias)
            return self.packed[rows](x)
        return F.linear(x, weight, bias)


class Linear(nn.Linear, Product):
    def forward(self, input: Tensor, rows: Rows | None = None) -> Tensor:  # [..., in] -> [..., out]
        return self.product(input, self.bias, rows)


class TiedEmbedding(nn.Embedding, Product):
    """Its `product` is the output layer."""


def freeze(model: nn.Module, int8: bool = False) -> None:
    """Promise that the weights will not change, so that the large ones may be packed."""
    for layer in model.requires_grad_(False).eval().modules():
        if isinstance(layer, Product):
            layer.packed, layer.int8 = {}, int8


def _is_cpu_inference(x: Tensor) -> bool:
    return (
        HAS_ONEDNN
        and x.is_cpu
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        # Neither a compiled nor an exported graph should hold oneDNN's operations.
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    )
