"""An exponential moving average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

PREFIX = "average/"  # of its tensors in a checkpoint
MEMORIES_A_RUN = 9  # at least; the starting weights then count for e^-9


class Average:
    def __init__(self, parameters: dict[str, nn.Parameter], decay: float) -> None:
        self.decay = decay
        self.live = [parameter.detach() for parameter in parameters.values()]
        self.tensors = {PREFIX + name: p.detach().clone() for name, p in parameters.items()}

    def update(self, steps: int) -> None:
        """`steps` is the length of the run. A short one must not average in its first weights."""
        decay = max(min(self.decay, 1 - MEMORIES_A_RUN / steps), 0)
        torch._foreach_lerp_(list(self.tensors.values()), self.live, 1 - decay)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, the model has the averaged weights."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for live, average in zip(self.live, self.tensors.values(), strict=True):
            held = live.clone()
            live.copy_(average)
            average.copy_(held)
