"""The Transformer block, and a stack of them. Shapes: B batch, T and S tokens, D width."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention, Mask
from .cache import BlockCache
from .config import StackConfig
from .dropout import dropout
from .linear import Linear


def swiglu(x: Tensor) -> Tensor:  # [..., 2 * width] -> [..., width]
    gates, values = x.chunk(2, dim=-1)
    return F.silu(gates) * values


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "swiglu": swiglu,
}


class MLP(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.fc1 = Linear(config.width, config.mlp_outputs)
        self.activation = ACTIVATIONS[config.activation]
        self.fc2 = Linear(config.mlp_width, config.width)

    def forward(self, x: Tensor, pooled: bool = False) -> Tensor:  # [B, T, D] -> [B, T or 1, D]
        hidden = self.activation(self.fc1(x))
        # The mean passes through a linear layer, which then has one token to do in place of T.
        return self.fc2(hidden.mean(dim=1, keepdim=True) if pooled else hidden)


class Block(nn.Module):
    """Self-attention, cross-attention if asked for, and an MLP, each on a residual branch."""

    keep_prob: Tensor | None

    def __init__(self, config: StackConfig, drop_path: float = 0.0) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.dropout = config.dropout
        # A tensor, so that blocks with different rates share one compiled graph.
        keep_prob = torch.tensor(1 - drop_path, device="cpu") if config.drop_path else None
        self.register_buffer("keep_prob", keep_prob, persistent=False)

        self.norm1 = nn.LayerNorm(config.width, config.norm_eps)
        self.attn = Attention(config.width, config.heads)
        if config.cross_attention:
            self.cross_norm = nn.LayerNorm(config.width, config.norm_eps)
            self.cross_attn = Attention(config.width, config.heads)
        self.norm2 = nn.LayerNorm(config.width, config.norm_eps)
        self.mlp = MLP(config)

    def forward(
        self,
        x: Tensor,  # [B, T, D]
        mask: Mask = None,  # for [B, heads, T - first, T]
        context: Tensor | None = None,  # [B, S, D]
        context_mask: Tensor | None = None,  # broadcasts to [B, heads, T - first, S]
        first: int = 0,  # tokens before this one are attended to, but get no output
        pooled: bool = False,  # give only the mean of the outputs; for pre-norm blocks
        cache: BlockCache | None = None,  # x follows the tokens in it, and the mask covers both
        rope: Tensor | None = None,  # rotary positions; broadcasts to [B, heads, T, D / heads]
    ) -> Tensor:  # [B, T - first or 1, D]
        past, cross = cache or (None, None)
        h = self._enter(x, self.norm1)
        x, inputs = (x[:, first:], (h[:, first:], h)) if first else (x, (h, None))
        x = self._join(x, self.attn(*inputs, mask, past, rope), self.norm1)
        if context is not None:
            h = self._enter(x, self.cross_norm)
            branch = self.cross_attn(h, context, context_mask, cross)
            x = self._join(x, branch, self.cross_norm)
        branch = self.mlp(self._enter(x, self.norm2), pooled)
        return self._join(x.mean(dim=1, keepdim=True) if pooled else x, branch, self.norm2)

    def _enter(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(x) if self.pre_norm else x

    def _join(self, x: Tensor, branch: Tensor, norm: nn.Module) -> Tensor:
        if self.training and self.dropout:
            branch = dropout(branch, self.dropout)
        if self.training and self.keep_prob is not None:
            kept = torch.rand(x.shape[0], 1, 1, device=x.device) < self.keep_prob
            branch = branch * (kept / self.keep_prob).to(branch.dtype)
        return x + branch if self.pre_norm else norm(x + branch)


class Stack(nn.ModuleList):
    """Blocks in a row. A pre-norm model follows it with a LayerNorm of its own."""

    def __init__(self, config: StackConfig) -> None:
        rise = config.drop_path / max(config.depth - 1, 1)
        super().__init__(Block(config, index * rise) for index in range(config.depth))

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        context: Tensor | None = None,
        context_mask: Tensor | None = None,
        first: int = 0,
        pooled: bool = False,
        caches: Sequence[BlockCache] = (),
        rope: Tensor | None = None,
    ) -> Tensor:
        """Arguments as for `Block`. `first` and `pooled` save work in the last block alone."""
        for index, (block, cache) in enumerate(zip_longest(self, caches), 1):
            savings = (first, pooled) if index == len(self) else (0, False)
            x = block(x, mask, context, context_mask, *savings, cache, rope)
        return x


def init_linear_layers(model: nn.Module) -> None:
    """Xavier-uniform weights and zero biases. The fused qkv matrix counts as one layer."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
