"""Multi-head attention. Shapes: B batch, T queries, S keys, D width, H heads, E = D / H."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .linear import Linear, linear

# On a CPU, plain matrix products beat the fused kernel, except in fp32 inference. They keep a
# T × S table for each head, though, so long sequences stay with the kernel.
MAX_EXPLICIT_KEYS = 320
# On an H100, the memory-efficient kernel beats the default one by a third at MAE's 50 tokens, and
# takes twice as long at 197.
MAX_SHORT_KEYS = 64
SHORT_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Attention(nn.Module):
    """Self-attention, or cross-attention when a `context` is given."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width)
        self.proj = Linear(width, width)

    def forward(
        self,
        x: Tensor,  # [B, T, D]
        context: Tensor | None = None,  # [B, S, D]
        mask: Tensor | None = None,  # bool, broadcasts to [B, H, T, S]; True where a key is seen
    ) -> Tensor:  # [B, T, D]
        q, k, v = self.project(x, context)
        return self.proj(attend(q, k, v, mask).transpose(1, 2).flatten(2))

    def project(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [B, H, T, E], keys [B, H, S, E] and values [B, H, S, E]."""
        if context is None:
            parts = self.qkv(x).chunk(3, dim=-1)
        else:
            sizes = [x.shape[-1], 2 * x.shape[-1]]
            q_weight, kv_weight = self.qkv.weight.split(sizes)
            q_bias, kv_bias = self.qkv.bias.split(sizes)
            keys_and_values = linear(context, kv_weight, kv_bias).chunk(2, dim=-1)
            parts = (linear(x, q_weight, q_bias), *keys_and_values)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return q, k, v


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:  # [B, H, T, E]
    """The same mathematics, by the route that is fastest for the device and length."""
    keys, fp32_inference = k.shape[2], q.dtype == torch.float32 and not torch.is_grad_enabled()
    if q.device.type == "cpu" and keys <= MAX_EXPLICIT_KEYS and not fp32_inference:
        return attention_weights(q, k, mask) @ v
    if q.is_cuda and keys <= MAX_SHORT_KEYS:
        with sdpa_kernel(SHORT_KERNELS):
            return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None = None) -> Tensor:  # [B, H, T, S]
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    return scores.softmax(dim=-1)
