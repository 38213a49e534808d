"""The weights are averaged by an EMA, or as the mean of the last few checkpoints."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from vit.store.checkpoint import AVERAGE_PREFIX
from vit.torch_private import foreach_lerp_
from vit.train.config import OptimConfig

MEMORIES_A_RUN = 9  # at least; the starting weights then count for e^-9
MAX_AVERAGED_SHARE = 0.25  # of a run, from the first averaged checkpoint to the last


class WeightAverage:
    def __init__(self, parameters: dict[str, nn.Parameter], config: OptimConfig) -> None:
        self.config = config
        self.live = [parameter.detach() for parameter in parameters.values()]
        self.tensors = {AVERAGE_PREFIX + name: p.detach().clone() for name, p in parameters.items()}

    def update(self, step: int, steps: int) -> None:
        """Call this after each of a run's `steps`, counted from 1."""
        if share := self._share(step, steps):
            foreach_lerp_(list(self.tensors.values()), self.live, share)

    def _share(self, step: int, steps: int) -> float:
        """Return this step's share of the average. A short run must forget its first weights."""
        if self.config.ema:
            return 1 - max(min(self.config.ema, 1 - MEMORIES_A_RUN / steps), 0)
        span = int(MAX_AVERAGED_SHARE * steps)
        gaps = min((self.config.average_last or 1) - 1, span)
        every = min(self.config.average_every, span // gaps) if gaps else 1
        taken, since = divmod(step - (steps - gaps * every), every)
        # Up to the first checkpoint, the average is the weights themselves.
        return 1.0 if taken < 0 else 0.0 if since else 1 / (taken + 1)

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


def steps_shared_with_longer_runs(config: OptimConfig, steps: int) -> int:
    """Return up to which step the average does not depend on the run's length."""
    if config.ema:
        return steps if config.ema <= 1 - MEMORIES_A_RUN / steps else 0
    return steps - int(MAX_AVERAGED_SHARE * steps) if config.average_last else steps
