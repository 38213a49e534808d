"""An exponential moving average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

PREFIX = "average/"  # of its tensors in a checkpoint


class Average:
    def __init__(self, parameters: dict[str, nn.Parameter], decay: float) -> None:
        self.decay = decay
        self.live = [parameter.detach() for parameter in parameters.values()]
        self.tensors = {PREFIX + name: p.detach().clone() for name, p in parameters.items()}

    def update(self, step: int) -> None:
        # Early on the memory is short, or a short run's average would be mostly its start.
        decay = min(self.decay, (1 + step) / (10 + step))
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
