"""These are the Transformer block and its stack. Shapes: B batch, T and S tokens, D width."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention, Mask
from .cache import BlockCache
from .config import StackConfig
from .dropout import dropout
from .masks import MaskSpec


def swiglu(x: Tensor) -> Tensor:  # [..., 2 * width] -> [..., width]
    gates, values = x.chunk(2, dim=-1)
    return F.silu(gates) * values


def quick_gelu(x: Tensor) -> Tensor:
    return x * (1.702 * x).sigmoid()


def norm_layer(config: StackConfig) -> nn.LayerNorm | nn.RMSNorm:
    return (nn.RMSNorm if config.rms_norm else nn.LayerNorm)(config.width, config.norm_eps)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": quick_gelu,
    "relu": F.relu,
    "swiglu": swiglu,
}


class MLP(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.fc1 = nn.Linear(config.width, config.mlp_outputs)
        self.activation = ACTIVATIONS[config.activation]
        self.fc2 = nn.Linear(config.mlp_width, config.width)

    def forward(self, x: Tensor, pooled: bool = False) -> Tensor:  # [B, T, D] -> [B, T or 1, D]
        hidden = self.activation(self.fc1(x))
        # The mean passes through a linear layer, which then has one token to do in place of T.
        return self.fc2(hidden.mean(dim=1, keepdim=True) if pooled else hidden)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class Block(nn.Module):
    """A block has self-attention, optional cross-attention and an MLP, on residual branches."""

    keep_prob: Tensor | None

    def __init__(self, config: StackConfig, drop_path: float = 0.0) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.dropout = config.dropout
        self.usual_mask = MaskSpec(causal=True) if config.causal else None
        # A tensor, so that blocks with different rates share one compiled graph.
        keep_prob = torch.tensor(1 - drop_path, device="cpu") if config.drop_path else None
        self.register_buffer("keep_prob", keep_prob, persistent=False)

        self.norm1 = norm_layer(config)
        self.attn = Attention(config.width, config.heads, config.has_relative_positions)
        if config.cross_attention:
            self.cross_norm = norm_layer(config)
            self.cross_attn = Attention(config.width, config.heads)
        self.norm2 = norm_layer(config)
        self.mlp = MLP(config)
        self.ls1, self.ls2 = (
            LayerScale(config.width) if config.layer_scale else None for _ in range(2)
        )

    def forward(
        self,
        x: Tensor,  # [B, T, D]
        *,
        mask: Mask = None,  # broadcasts to [B, heads, T, T]
        context: Tensor | None = None,  # [B, S, D]
        context_mask: Tensor | None = None,  # broadcasts to [B, heads, T - first, S]
        first: int = 0,  # tokens before this one are attended to, but get no output
        pooled: bool = False,  # give only the mean of the outputs
        cache: BlockCache | None = None,  # x follows the tokens in it, and the mask covers both
        rope: Tensor | None = None,  # broadcasts to [B, heads, T, D / heads]
        distances: Tensor | None = None,  # for relative positions; see `RelativePositions`
    ) -> Tensor:  # [B, T - first or 1, D]
        past, cross = cache or (None, None)
        branch = self.attn(
            self._enter(x, self.norm1),
            mask=self.usual_mask if mask is None else mask,
            cache=past,
            rope=rope,
            distances=distances,
            first=first,
        )
        x = self._join(x[:, first:] if first else x, branch, self.norm1, self.ls1)
        if context is not None:
            h = self._enter(x, self.cross_norm)
            branch = self.cross_attn(h, context=context, mask=context_mask, cache=cross)
            x = self._join(x, branch, self.cross_norm)
        if pooled and self.pre_norm:
            branch = self.mlp(self.norm2(x), pooled=True)
            return self._join(x.mean(dim=1, keepdim=True), branch, self.norm2, self.ls2)
        x = self._join(x, self.mlp(self._enter(x, self.norm2)), self.norm2, self.ls2)
        return x.mean(dim=1, keepdim=True) if pooled else x

    def _enter(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(x) if self.pre_norm else x

    def _join(
        self, x: Tensor, branch: Tensor, norm: nn.Module, scale: nn.Module | None = None
    ) -> Tensor:
        if scale is not None:
            branch = scale(branch)
        if self.training and self.dropout:
            branch = dropout(branch, self.dropout)
        if self.training and self.keep_prob is not None:
            kept = torch.rand(x.shape[0], 1, 1, device=x.device) < self.keep_prob
            branch = branch * (kept / self.keep_prob).to(branch.dtype)
        return x + branch if self.pre_norm else norm(x + branch)


class Stack(nn.ModuleList):
    """A stack is blocks in a row, and so is a slice of one. It has no final LayerNorm."""

    def __init__(self, blocks: StackConfig | Iterable[nn.Module]) -> None:
        if isinstance(config := blocks, StackConfig):
            rise = config.drop_path / max(config.depth - 1, 1)
            blocks = [Block(config, index * rise) for index in range(config.depth)]
        super().__init__(cast(Iterable[nn.Module], blocks))

    def forward(
        self,
        x: Tensor,
        *,
        first: int = 0,
        pooled: bool = False,
        caches: Sequence[BlockCache] = (),
        **shared: Any,
    ) -> Tensor:
        """Take a block's keywords. `first` and `pooled` save work in the last block alone."""
        for index, (block, cache) in enumerate(zip_longest(self, caches), 1):
            savings = {"first": first, "pooled": pooled} if index == len(self) else {}
            x = block(x, cache=cache, **savings, **shared)
        return x


def init_linear_layers(model: nn.Module) -> None:
    """Set Xavier-uniform weights and zero biases. The fused qkv matrix counts as one layer."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
