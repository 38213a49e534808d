"""The optimiser and its learning-rate schedule."""

import math
from dataclasses import dataclass

import torch

from .config import OptimConfig
from .lars import LARS
from .task import Task


@dataclass(frozen=True)
class Schedule:
    """Linear warm-up, then half a cosine."""

    peak: float
    floor: float
    warmup_steps: float
    steps: int

    @classmethod
    def of(
        cls, config: OptimConfig, batch_size: int, steps: int, steps_per_epoch: float
    ) -> "Schedule":
        peak = config.peak(batch_size)
        warmup = min(config.warmup_epochs * steps_per_epoch, config.max_warmup * steps)
        return cls(peak, min(config.min_lr, peak), warmup, steps)

    def rate(self, step: int) -> float:
        """For a step counted from 0. Neither the first nor the last has a rate of zero."""
        if step < self.warmup_steps:
            return self.peak * min((step + 1) / self.warmup_steps, 1)
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.floor + (self.peak - self.floor) * (1 + math.cos(math.pi * progress)) / 2


def build_optimizer(task: Task, config: OptimConfig) -> torch.optim.Optimizer:
    """An optimiser that honours `grad_scale` and `found_inf`, as torch's fused ones do."""
    groups = [group for group in task.parameter_groups(config.weight_decay) if group["params"]]
    if config.name == "lars":
        return LARS(groups)
    return torch.optim.AdamW(groups, betas=config.betas, fused=True)
