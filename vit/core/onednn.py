"""oneDNN can keep a weight prepacked in its own layout, for inference on an x86 CPU.

With the few rows of a decoding step, that about halves the time of a product, and int8 cuts it to
a third of that again.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from vit.torch_private import HAS_CPU_VNNI, onednn_linear, onednn_reorder

PACKED_FOR_ROWS = 128
# Without VNNI, pairs of products are summed in 16 bits, which weights of 8 bits would overflow.
WEIGHT_LEVELS = 127 if HAS_CPU_VNNI else 63
INPUT_ZERO = 128  # oneDNN's fast kernels take unsigned inputs

Packed = Callable[[Tensor], Tensor]  # [..., in] -> [..., out]


def prepack(weight: Tensor, bias: Tensor | None) -> Packed:
    weight = onednn_reorder(weight, PACKED_FOR_ROWS)
    return lambda x: onednn_linear(x, weight, bias)


def prepack_int8(weight: Tensor, bias: Tensor | None) -> Packed:
    """Each output has its scale, and so has each token: a batch's sentences stay independent."""
    scales = _peaks(weight) / WEIGHT_LEVELS
    levels = (weight * (1 / scales)).round_().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(levels, [PACKED_FOR_ROWS, weight.shape[1]])
    scales, zeros = scales[:, 0], torch.zeros(len(weight), dtype=torch.long)

    def product(x: Tensor) -> Tensor:
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else x.dtype
        x = x.to(dtype)  # in bf16, the passes below move half of the bytes
        steps = _peaks(x) / (127 if dtype == torch.float32 else 126)  # bf16 could round up to 128
        # Through int8, this is several times as fast as a conversion straight to uint8.
        inputs = (x / steps).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(INPUT_ZERO)
        y = torch.ops.onednn.qlinear_pointwise.default(
            inputs, 1.0, INPUT_ZERO, packed, scales, zeros, None, 1.0, 0, dtype, "none", [], ""
        )
        y.mul_(steps)
        return y if bias is None else y.add_(bias.to(dtype))

    return product


def _peaks(rows: Tensor) -> Tensor:  # [..., in] -> [..., 1]
    return rows.abs().amax(dim=-1, keepdim=True).clamp_(min=1e-20)
