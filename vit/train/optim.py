"""The optimiser and its learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from .config import OptimConfig, Precision
from .lars import LARS
from .muon import Muon
from .task import Task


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

    def rate(self, step: int) -> float:
        """For a step counted from 0. Neither the first nor the last has a rate of zero."""
        if step < self.warmup_steps:
            return self.peak * min((step + 1) / self.warmup_steps, 1)
        if self.decay == "inverse_sqrt":
            return self.peak * math.sqrt(max(self.warmup_steps, 1) / (step + 1))
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        left = 1 - progress if self.decay == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.floor + (self.peak - self.floor) * left


def build_optimizer(task: Task, config: OptimConfig, precision: Precision) -> torch.optim.Optimizer:
    """An optimiser that honours `grad_scale` and `found_inf`, as torch's fused ones do."""
    groups = [group for group in task.parameter_groups(config.weight_decay) if group["params"]]
    if config.name == "lars":
        return LARS(groups)
    adam: dict[str, Any] = {"betas": config.betas, "eps": config.eps, "fused": True}
    if config.name == "muon":
        matrices = (p for block in task.blocks() for p in block.parameters() if p.ndim == 2)
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        return Muon(groups, matrices, dtype, config.muon_momentum, config.muon_iterations, **adam)
    return torch.optim.AdamW(groups, **adam)
