"""The schedule gives the learning rate of each step."""

import math
from dataclasses import dataclass

from vit.train.config import OptimConfig


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up leads to a cosine, a line, an inverse square root, or WSD's plateau."""

    peak: float
    floor: float
    warmup_steps: float
    steps: int
    decay: str = "cosine"
    stable_steps: int = 0  # under WSD, those before the rate begins to fall

    @classmethod
    def of(
        cls, config: OptimConfig, batch_size: int, steps: int, steps_per_epoch: float
    ) -> "Schedule":
        peak = config.peak(batch_size)
        by_epochs = config.warmup_epochs * steps_per_epoch
        wanted = by_epochs if config.warmup_steps is None else config.warmup_steps
        if config.decay == "wsd":  # nothing before the fall may depend on the length
            stable = steps - math.ceil(round(config.decay_share * steps, 6))
            return cls(peak, min(config.min_lr, peak), wanted, steps, "wsd", stable)
        warmup = min(wanted, config.max_warmup * steps)
        return cls(peak, min(config.min_lr, peak), warmup, steps, config.decay)

    def lr(self, step: int) -> float:
        """Return the rate of a step, counted from 0. Neither the first nor the last is zero."""
        if self.decay == "wsd":
            left = min((self.steps - step) / (self.steps - self.stable_steps), 1)
            warmed = min((step + 1) / max(self.warmup_steps, 1), 1)
            return warmed * (self.floor + (self.peak - self.floor) * left)
        if step < self.warmup_steps:
            return self.peak * min((step + 1) / self.warmup_steps, 1)
        if self.decay == "inverse_sqrt":
            return self.peak * math.sqrt(max(self.warmup_steps, 1) / (step + 1))
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        left = 1 - progress if self.decay == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.floor + (self.peak - self.floor) * left
