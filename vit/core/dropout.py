"""This dropout is cheap on a CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vit.torch_private import never_compiled

LEVELS = 2**16


def dropout(x: Tensor, rate: float) -> Tensor:
    if x.device.type != "cpu":
        return F.dropout(x, rate)
    return x * _kept(x.numel(), rate).view(x.shape).to(x.dtype) / (1 - rate)


@never_compiled
def _kept(count: int, rate: float) -> Tensor:  # uint8
    # torch draws a whole number for each element, from a slow generator. Here it draws only a
    # seed, and each 64 bits of a fast generator serve four elements.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-count // 4))
    return torch.from_numpy((bits.view(np.uint16)[:count] >= int(rate * LEVELS)).view(np.uint8))
