"""Muon (Jordan et al., 2024) trains the blocks' matrices, and AdamW trains all else."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from vit.runtime.world import World
from vit.torch_private import foreach_mul_, foreach_sub_

NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate and weight decay suit both


class Muon(torch.optim.AdamW):
    """torch's Muon loops over matrices, and cannot skip a step without waiting for the device."""

    grad_scale: Tensor
    found_inf: Tensor

    def __init__(
        self,
        groups: Any,
        matrices: Iterable[Tensor],
        dtype: torch.dtype,
        momentum: float,
        iterations: int,
        world: World,
        **adam: Any,
    ) -> None:
        super().__init__(groups, **adam)
        self.matrices, self.dtype = set(matrices), dtype
        self.momentum, self.iterations, self.world = momentum, iterations, world

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        hidden = {}
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter in self.matrices and parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for matrices in by_shape.values():
                self._update(matrices, group["lr"], group["weight_decay"])
                for matrix in matrices:
                    hidden[matrix], matrix.grad = matrix.grad, None  # AdamW passes over those
        super().step()
        for matrix, gradient in hidden.items():
            matrix.grad = gradient

    def _update(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        good = 1 - self.found_inf
        gradients = torch.stack([matrix.grad for matrix in matrices]).div_(self.grad_scale)
        gradients = gradients.where(good.bool(), 0)
        for matrix, gradient in zip(matrices, gradients, strict=True):
            if "momentum" not in self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum"].lerp_(gradient, (1 - self.momentum) * good)
            gradient.lerp_(momentum, self.momentum)  # Nesterov's
        step = good * lr * UPDATE_RMS * max(matrices[0].shape) ** 0.5
        updates = self._shared_out(gradients).float().mul_(step)
        foreach_mul_(matrices, 1 - good * lr * weight_decay)
        foreach_sub_(matrices, list(updates))

    def _shared_out(self, gradients: Tensor) -> Tensor:  # [N, rows, columns]
        """Each rank orthogonalises its shard of the matrices, and gets the rest from the others."""
        world, count = self.world, len(gradients)
        size = -(-count // world.size)
        if world.size > 1:
            gradients = gradients[
                (torch.arange(size, device=world.device) + world.rank * size) % count
            ]
        return world.all_gather(
            orthogonalised(gradients, self.dtype, self.iterations).contiguous()
        )[:count]


def orthogonalised(matrices: Tensor, dtype: torch.dtype, iterations: int) -> Tensor:
    """Bring the singular values of [N, rows, columns] near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    x = x.mT if tall else x
    a, b, c = NEWTON_SCHULZ
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x
