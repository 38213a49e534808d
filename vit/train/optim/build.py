"""This module builds the optimiser that the settings name."""

from typing import Any

import torch

from vit.runtime.config import Precision
from vit.runtime.world import World
from vit.train.config import OptimConfig
from vit.train.task import Task

from .lars import LARS
from .muon import Muon


def build_optimizer(
    task: Task, config: OptimConfig, precision: Precision, world: World
) -> torch.optim.Optimizer:
    """Return an optimiser that honours `grad_scale` and `found_inf`, as torch's fused ones do."""
    groups = [group for group in task.parameter_groups(config.weight_decay) if group["params"]]
    if config.name == "lars":
        return LARS(groups)
    adam: dict[str, Any] = {"betas": config.betas, "eps": config.eps, "fused": True}
    if config.name == "muon":
        matrices = (p for block in task.blocks() for p in block.parameters() if p.ndim == 2)
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        return Muon(
            groups, matrices, dtype, config.muon_momentum, config.muon_iterations, world, **adam
        )
    return torch.optim.AdamW(groups, **adam)
