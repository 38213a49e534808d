"""This is multi-head attention.

Shapes: B batch, T queries, S keys, D width, H heads, E = D / H.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .cache import KVCache
from .linear import linear_rows
from .masks import MaskSpec
from .positions import apply_rope
from .relative import RelativePositions

# On a CPU, plain matrix products beat the fused kernel, except in fp32 inference. They keep a
# T × S table for each head, though, so long sequences stay with the kernel.
MAX_EXPLICIT_KEYS = 320
# On an H100, the memory-efficient kernel beats the default one by a third at MAE's 50 tokens, and
# takes twice as long at 197.
MAX_SHORT_KEYS = 64
SHORT_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# A tensor broadcasts to [B, H, T, S], and is True where a key is seen, or is added to the scores.
Mask = Tensor | MaskSpec | None


class Attention(nn.Module):
    """This is self-attention, or cross-attention when a `context` is given."""

    def __init__(self, width: int, heads: int, relative: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.relative = RelativePositions(width, heads) if relative else None

    def forward(
        self,
        x: Tensor,  # [B, T, D]
        *,
        context: Tensor | None = None,  # [B, S, D]
        mask: Mask = None,
        cache: KVCache | None = None,  # earlier tokens' keys and values, or the context's
        rope: Tensor | None = None,  # of the tokens of x
        distances: Tensor | None = None,  # [S, D]
        first: int = 0,  # tokens before this one give keys and values, but no queries
    ) -> Tensor:  # [B, T - first, D]
        if cache is not None and cache.length and context is not None:
            q, (k, v) = self._queries(x), cache.contents()
        else:
            q, k, v = self.project(x, context=context, rope=rope, first=first)
            if cache is not None:
                k, v = cache.append(k, v)
        if first and isinstance(mask, Tensor) and mask.shape[-2] == x.shape[1]:
            mask = mask[..., first:, :]
        if self.relative is not None:
            q, mask = self.relative(q, distances, mask)
        return self.proj(attend(q, k, v, mask).transpose(1, 2).flatten(2))

    def project(
        self,
        x: Tensor,
        *,
        context: Tensor | None = None,
        rope: Tensor | None = None,
        first: int = 0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries [B, H, T, E], keys [B, H, S, E] and values [B, H, S, E]."""
        if context is None and not first:
            q, k, v = map(self._by_head, self.qkv(x).chunk(3, dim=-1))
        else:
            width, q = x.shape[-1], self._queries(x[:, first:])
            both = linear_rows(self.qkv, x if context is None else context, width, 3 * width)
            k, v = map(self._by_head, both.chunk(2, dim=-1))
        if rope is not None:
            q, k = apply_rope(q, rope[..., -q.shape[2] :, :]), apply_rope(k, rope)
        return q, k, v

    def _queries(self, x: Tensor) -> Tensor:
        return self._by_head(linear_rows(self.qkv, x, 0, x.shape[-1]))

    def _by_head(self, x: Tensor) -> Tensor:  # [B, T, D] -> [B, H, T, E]
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Mask = None) -> Tensor:  # [B, H, T, E]
    """Compute attention by the route that is fastest for the device and length."""
    queries, keys = q.shape[2], k.shape[2]
    fp32_inference = q.dtype == torch.float32 and not torch.is_grad_enabled()
    is_explicit = q.device.type == "cpu" and keys <= MAX_EXPLICIT_KEYS and not fp32_inference
    if isinstance(mask, MaskSpec):
        if mask.window and mask.window < keys:
            return mask.in_chunks(attend, q, k, v)
        if mask.causal and queries == keys and not is_explicit:
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, *SHORT_KERNELS]):  # not cuDNN; see below
                return F.scaled_dot_product_attention(q, k, v, is_causal=True)
        mask = mask.mask(queries, keys, q.device) if mask.causal and queries > 1 else None
    if is_explicit:
        return attention_weights(q, k, mask) @ v
    # Masks and single queries come with lengths that change, and cuDNN builds a kernel for each.
    if q.is_cuda and (keys <= MAX_SHORT_KEYS or mask is not None or queries == 1):
        with sdpa_kernel(SHORT_KERNELS):
            return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None = None) -> Tensor:  # [B, H, T, S]
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        scores = (
            scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)
        )
    return scores.softmax(dim=-1)
