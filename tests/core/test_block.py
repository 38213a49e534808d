import math

import pytest
import torch
from torch import nn

from tests.helpers import randomised
from vit.core.attention import Attention
from vit.core.block import Block, Stack
from vit.core.config import StackConfig
from vit.core.positions import sincos_1d, sincos_2d


def copy_attention(ours, theirs):
    ours.qkv.load_state_dict({"weight": theirs.in_proj_weight, "bias": theirs.in_proj_bias})
    ours.proj.load_state_dict(theirs.out_proj.state_dict())


@pytest.mark.parametrize("explicit", [True, False])
@pytest.mark.parametrize("cross", [True, False])
def test_attention_matches_torch(cross, explicit):
    theirs, ours = randomised(nn.MultiheadAttention(16, 4, batch_first=True)), Attention(16, 4)
    copy_attention(ours, theirs)
    x = torch.randn(2, 5, 16)
    context = torch.randn(2, 7, 16) if cross else x
    padding = torch.arange(context.shape[1]) >= torch.tensor([[3], [9]])
    with torch.set_grad_enabled(explicit):
        got = ours(x, context=context if cross else None, mask=~padding[:, None, None])
    torch.testing.assert_close(got, theirs(x, context, context, padding)[0])


@pytest.mark.parametrize(("norm", "activation"), [("pre", "gelu"), ("post", "relu")])
def test_block_with_cross_attention_matches_torch(norm, activation):
    theirs = randomised(
        nn.TransformerDecoderLayer(16, 4, 64, 0, activation, 1e-6, True, norm_first=norm == "pre")
    )
    ours = Block(
        StackConfig(
            width=16, depth=1, heads=4, norm=norm, activation=activation, cross_attention=True
        )
    )
    copy_attention(ours.attn, theirs.self_attn)
    copy_attention(ours.cross_attn, theirs.multihead_attn)
    for mine, other in [
        (ours.norm1, theirs.norm1),
        (ours.cross_norm, theirs.norm2),
        (ours.norm2, theirs.norm3),
        (ours.mlp.fc1, theirs.linear1),
        (ours.mlp.fc2, theirs.linear2),
    ]:
        mine.load_state_dict(other.state_dict())
    x, context = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    causal = torch.ones(5, 5, dtype=torch.bool).tril()
    torch.testing.assert_close(ours(x, mask=causal, context=context), theirs(x, context, ~causal))


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_skipping_the_first_tokens_leaves_the_others_unchanged(norm):
    stack = randomised(Stack(StackConfig(width=16, depth=3, heads=2, norm=norm)))
    x = torch.randn(2, 9, 16)
    torch.testing.assert_close(stack(x, first=4), stack(x)[:, 4:])


def test_a_pooled_stack_gives_the_mean_of_its_outputs():
    stack, x = randomised(Stack(StackConfig(width=16, depth=2, heads=2))), torch.randn(2, 9, 16)
    torch.testing.assert_close(stack(x, first=1, pooled=True)[:, 0], stack(x)[:, 1:].mean(1))


def test_drop_path_drops_whole_samples_at_a_rising_rate_and_keeps_the_mean():
    stack = randomised(Stack(StackConfig(width=8, depth=3, heads=2, drop_path=0.4)))
    x = torch.randn(1, 3, 8).expand(4000, -1, -1)
    for block, rate in zip(stack, [0, 0.2, 0.4], strict=True):
        for parameter in block.mlp.fc2.parameters():
            nn.init.zeros_(parameter)
        branch = block.train()(x) - x
        assert (branch == 0).all(dim=(1, 2)).float().mean() == pytest.approx(rate, abs=0.03)
        torch.testing.assert_close(branch.mean(0), (block.eval()(x) - x)[0], rtol=0.05, atol=1e-4)


def test_position_tables_follow_their_formulas():
    angle = 3 / 10_000 ** (4 / 8)
    assert sincos_1d(5, 8)[3, 4:6].tolist() == pytest.approx([math.sin(angle), math.cos(angle)])
    row, column, rates = 1, 4, [1, 0.01]
    waves = [f(at * rate) for at in (column, row) for f in (math.sin, math.cos) for rate in rates]
    assert sincos_2d(3, 5, 8)[row * 5 + column].tolist() == pytest.approx(waves)
