"""Which patches are hidden.

A mask is given as an *order*: a permutation of an image's patch numbers. The encoder sees the
first few, and the decoder predicts the rest.
"""

import numpy as np
import torch
from torch import Tensor

from vit.train.plan import Draw
from vit.train.randomness import random_bits


def random_order(patches: int, draw: Draw | int, seed: int = 0) -> Tensor:  # [B, patches]
    """A uniformly random order for each sample of `draw`, or for that many images."""
    if isinstance(draw, int):
        draw = Draw.of(np.arange(draw))
    return torch.from_numpy(random_bits(seed, "mask", draw.epochs, draw.samples, patches).argsort())
