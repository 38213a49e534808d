"""This is LARS (You et al., 2017), as linear probes use it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
TRUST = 0.001


class LARS(torch.optim.Optimizer):
    """LARS is SGD with momentum, in which each matrix's step is scaled to the matrix's own norm.

    Like torch's fused optimisers, it divides by `grad_scale` and does nothing if `found_inf`.
    """

    grad_scale: Tensor
    found_inf: Tensor

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        good = self.found_inf == 0
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p.grad is not None):
                update = parameter.grad / self.grad_scale + group["weight_decay"] * parameter
                if parameter.ndim > 1:
                    size, pull = parameter.norm(), update.norm()
                    update *= (TRUST * size / pull).where((size > 0) & (pull > 0), 1)
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.copy_((MOMENTUM * velocity + update).where(good, velocity))
                parameter -= group["lr"] * good * velocity
