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
    levels = (weight / scales).round_().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(levels, [PACKED_FOR_ROWS, weight.shape[1]])
    scales, zeros = scales[:, 0] / 127, torch.zeros(len(weight), dtype=torch.long)
    rounding = torch.tensor(INPUT_ZERO + 0.5)  # the conversion to uint8 rounds down

    def product(x: Tensor) -> Tensor:
        peaks = _peaks(x)
        inputs = torch.addcdiv(rounding, x, peaks, value=127).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise.default(
            inputs, 1.0, INPUT_ZERO, packed, scales, zeros, None, 1.0, 0, x.dtype, "none", [], ""
        )
        return y.mul_(peaks) if bias is None else torch.addcmul(bias, y, peaks, out=y)

    return product


def _peaks(rows: Tensor) -> Tensor:  # [..., in] -> [..., 1]
    return rows.abs().amax(dim=-1, keepdim=True).clamp_(min=1e-20)
