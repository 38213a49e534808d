"""The output layer and its cross-entropy in one. Shapes: N tokens, D width, V vocabulary.

The [N, V] logits are by far the largest tensor of a pass. Autograd would make five more of that
size, in fp32. Here there is one more, in the precision of the pass, and it is the gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BIAS_COLUMNS = 8  # one would do, but a GPU's fast kernels want widths that are multiples of 8


def token_loss(
    states: Tensor,  # [N, D]
    weight: Tensor,  # [V, D]
    labels: Tensor,  # [N]
    smoothing: float = 0.0,
    bias: Tensor | None = None,  # [V]
) -> Tensor:
    """The summed cross-entropy of `states @ weight.T + bias`."""
    if bias is not None:
        states = F.pad(states, (0, BIAS_COLUMNS), value=1)
        weight = torch.cat([weight, F.pad(bias[:, None], (0, BIAS_COLUMNS - 1))], dim=1)
    return _TokenLoss.apply(states, weight, labels, smoothing)


class _TokenLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, labels: Tensor, smoothing: float) -> Any:
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        with torch.autocast(device, enabled=False):
            # The mean logit is linear in the weights, so smoothing needs no pass over the logits.
            mean_weight = weight.mean(dim=0)
            mean_logit = (states.to(weight.dtype) @ mean_weight).float()
            if dtype:
                # Softmax ignores what all logits share, but rounding does not: GPT-2's lie near
                # -86, where bf16 has steps of 0.5.
                weight, mean_logit = weight - mean_weight, torch.zeros_like(mean_logit)
                mean_weight = torch.zeros_like(mean_weight)
            states, weight = states.to(dtype), weight.to(dtype)
            logits = states @ weight.T
            probs = logits.softmax(dim=1)
            # log Z = logit - log prob for any token, and the likeliest cannot underflow.
            log_z = logits.amax(dim=1).float() - probs.amax(dim=1).float().log()
            targets = torch.arange(len(labels), device=labels.device), labels
            right = logits[targets].float()
            probs[targets] -= 1 - smoothing
        ctx.save_for_backward(states, weight, probs, mean_weight)
        ctx.smoothing = smoothing
        return (log_z - (1 - smoothing) * right - smoothing * mean_logit).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        states, weight, errors, mean_weight = ctx.saved_tensors
        scale, smoothing, exact = gradients[0], ctx.smoothing, mean_weight.dtype
        shared = states.sum(dim=0, dtype=exact) * (smoothing / len(weight))
        for_states = (errors @ weight).to(exact).sub_(smoothing * mean_weight).mul_(scale)
        for_weight = (errors.T @ states).to(exact).sub_(shared).mul_(scale)
        return for_states, for_weight, None, None
