"""The schedule gives the learning rate of each step."""

import math
from dataclasses import dataclass

from vit.train.config import OptimConfig


@dataclass(frozen=True)
class Schedule:
    """Linear warm-up, then half a cosine, a line or an inverse square root."""

    peak: float
    floor: float
    warmup_steps: float
    steps: int
    decay: str = "cosine"

    @classmethod
    def of(
        cls, config: OptimConfig, batch_size: int, steps: int, steps_per_epoch: float
    ) -> "Schedule":
        peak = config.peak(batch_size)
        by_epochs = config.warmup_epochs * steps_per_epoch
        wanted = by_epochs if config.warmup_steps is None else config.warmup_steps
        warmup = min(wanted, config.max_warmup * steps)
        return cls(peak, min(config.min_lr, peak), warmup, steps, config.decay)

    def lr(self, step: int) -> float:
        """For a step counted from 0. Neither the first nor the last has a rate of zero."""
        if step < self.warmup_steps:
            return self.peak * min((step + 1) / self.warmup_steps, 1)
        if self.decay == "inverse_sqrt":
            return self.peak * math.sqrt(max(self.warmup_steps, 1) / (step + 1))
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        left = 1 - progress if self.decay == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.floor + (self.peak - self.floor) * left
