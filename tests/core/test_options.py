import pytest
import torch
from timm.layers import GluMlp
from torch import nn

from tests.helpers import randomised
from vit.core.attention import attend
from vit.core.block import MLP, Block
from vit.core.config import StackConfig
from vit.core.masks import MaskSpec
from vit.core.positions import apply_rope, rope_1d, rope_2d
from vit.vision.config import ViTConfig
from vit.vision.model import ViT

FORMULAS = {
    "relu": lambda x: x * (x > 0),
    "gelu": lambda x: x * (1 + (x / 2**0.5).erf()) / 2,
    "gelu_tanh": lambda x: x * (1 + ((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)).tanh()) / 2,
    "swiglu": lambda x: x[..., :32] * x[..., :32].sigmoid() * x[..., 32:],
}


@pytest.mark.parametrize("activation", FORMULAS)
def test_each_activation_follows_its_formula(activation):
    mlp = randomised(MLP(StackConfig(width=8, depth=1, heads=1, activation=activation)))
    x = torch.randn(2, 3, 8)
    torch.testing.assert_close(mlp(x), mlp.fc2(FORMULAS[activation](mlp.fc1(x))))
    if activation == "swiglu":
        peer = GluMlp(8, 64, act_layer=nn.SiLU, gate_last=False)
        peer.load_state_dict(mlp.state_dict())
        torch.testing.assert_close(mlp(x), peer(x))


def turned(x, angles):
    z = torch.complex(*x.chunk(2, dim=-1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([z.real, z.imag], dim=-1)


def test_rotary_positions_multiply_by_complex_phases():
    x, positions = torch.randn(2, 3, 6, 8), torch.arange(6.0)[:, None]
    rates = 10_000 ** -(torch.arange(4) / 4)
    torch.testing.assert_close(apply_rope(x, rope_1d(6, 8)), turned(x, positions * rates))
    rates = torch.tensor([1, 0.1])
    angles = torch.cat([positions % 3 * rates, positions // 3 * rates], dim=1)
    torch.testing.assert_close(apply_rope(x, rope_2d(2, 3, 8)), turned(x, angles))


def test_a_rotary_block_knows_distances_alone():
    block, x = randomised(Block(StackConfig(width=16, depth=1, heads=2))), torch.randn(2, 5, 16)
    table = rope_1d(12, 8)
    here = block(x, rope=table[:5])
    torch.testing.assert_close(block(x, rope=table[7:]), here, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(block(x, rope=table[:5], first=3), here[:, 3:])
    assert not torch.allclose(block(x, rope=table[:10:2]), here, atol=1e-3)


@pytest.mark.parametrize("size", [(8, 12), (16, 8)])
def test_a_rotary_vit_gives_the_same_tokens_by_every_route(size):
    shape = {"width": 16, "depth": 2, "heads": 2, "patch_size": 4, "image_size": (8, 12)}
    vit, images = randomised(ViT(ViTConfig(**shape, positions="rotary"))), torch.randn(2, 3, *size)
    tokens = vit(images)
    order = torch.randperm(tokens.shape[1] - 1)
    torch.testing.assert_close(vit(images, order.expand(2, -1))[:, 1:], tokens[:, 1 + order])
    torch.testing.assert_close(vit.embed(images), tokens[:, 0])
    torch.testing.assert_close(vit.embed(images, "mean"), tokens[:, 1:].mean(1))
    torch.testing.assert_close(vit.feature_maps(images, norm=True)[0].flatten(2).mT, tokens[:, 1:])
    assert "pos_embed" not in vit.state_dict()
    assert not torch.allclose(vit.embed(images.roll(4, 3)), tokens[:, 0], atol=1e-4)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [None, 1, 2, 5, 12, 13, 99])
def test_a_window_equals_its_dense_mask(causal, window):
    torch.manual_seed(0)
    for queries in (13, 6, 1):
        inputs = [torch.randn(2, 3, n, 4, requires_grad=True) for n in (queries, 13, 13)]
        q, k, v = inputs
        distance = torch.arange(13)[-queries:, None] - torch.arange(13)
        hidden = (distance.abs() >= (window or 99)) | (distance < 0) & causal
        expected = (q @ k.mT / 2).masked_fill(hidden, -torch.inf).softmax(-1) @ v
        found = attend(q, k, v, MaskSpec(causal, window))
        gradients = [torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)]
        torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))
        with torch.no_grad():
            torch.testing.assert_close(attend(q, k, v, MaskSpec(causal, window)), expected)


def test_a_windows_memory_is_linear_in_the_length():
    def allocated(length):
        x = torch.randn(1, 1, length, 8, requires_grad=True)
        with torch.profiler.profile(profile_memory=True) as profile:
            attend(x, x, x, MaskSpec(True, 16)).sum().backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert allocated(8000) == pytest.approx(8 * allocated(1000), rel=0.05)
