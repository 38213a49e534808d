"""A linear layer that takes the faster library for fp32 inference on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# On x86, torch gives fp32 products to MKL, which on AMD's cores has about 70% of oneDNN's speed.
HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., in] -> [..., out]"""
    if (
        HAS_BOTH_LIBRARIES
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        # Neither a compiled nor an exported graph should hold this operation.
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    ):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
