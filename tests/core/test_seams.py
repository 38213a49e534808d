"""The core is plain enough to slice, wrap and copy."""

import copy

import pytest
import torch
from torch import nn

import vitmae
from tests.helpers import randomised, tiny_mae
from vit import Block, Stack, StackConfig, UserError
from vit.core.cache import BlockCache, KVCache
from vit.core.masks import MaskSpec
from vit.vision.layers import layer_of


def test_slices_of_a_stack_compose():
    stack, x = randomised(Stack(StackConfig(width=8, depth=3, heads=2))), torch.randn(2, 5, 8)
    torch.testing.assert_close(stack[-2:](stack[:1](x)), stack(x))


@pytest.mark.parametrize("pool", ["cls", "mean"])
def test_a_wrapper_or_a_hook_on_qkv_is_honoured(pool):
    encoder, images = randomised(tiny_mae().encoder), torch.randn(2, 3, 16, 16)
    encoder.blocks[0].attn.qkv.register_forward_hook(lambda _, __, output: 2 * output)
    encoder.blocks[1].attn.qkv = nn.Sequential(encoder.blocks[1].attn.qkv, nn.Tanh())
    tokens = encoder(images)
    expected = tokens[:, 0] if pool == "cls" else tokens[:, 1:].mean(dim=1)
    torch.testing.assert_close(encoder.embed(images, pool), expected)


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_the_savings_change_no_number(norm):
    block, x = (
        randomised(Block(StackConfig(width=8, depth=1, heads=2, norm=norm))),
        torch.randn(2, 6, 8),
    )
    torch.testing.assert_close(block(x, pooled=True), block(x).mean(dim=1, keepdim=True))
    cache, mask = BlockCache(KVCache(6)), MaskSpec(causal=True)
    block(x[:, :3], mask=mask, cache=cache)
    torch.testing.assert_close(
        block(x[:, 3:], mask=mask, cache=cache, first=2), block(x, mask=mask)[:, 5:]
    )


def test_a_copy_of_a_compiled_model_has_its_own_weights():
    encoder, images = tiny_mae().encoder, torch.randn(1, 3, 16, 16)
    encoder.fused.compile(backend="eager")
    twin = copy.deepcopy(encoder)
    nn.init.zeros_(twin.patch_embed.proj.weight)
    assert not twin(images).equal(encoder(images))


@pytest.mark.parametrize("to", ["timm", "hf", "mae"])
def test_an_export_refuses_a_field_that_it_does_not_list(tmp_path, to):
    with pytest.raises(UserError, match=r"cannot express model\.norm post"):
        vitmae.export(tiny_mae(norm="post").encoder, to, tmp_path / "out")


def test_an_unknown_layer_gets_the_heads_learning_rate():
    assert layer_of("attn_pool.query", 12) == layer_of("head.weight", 12) == 13
