import pytest
import torch
import torch.nn.functional as F

from vit.core.inference import HAS_ONEDNN
from vit.core.onednn import prepack_int8

pytestmark = pytest.mark.skipif(not HAS_ONEDNN, reason="needs an x86 build of torch")


def test_int8_keeps_each_token_and_output_to_its_own_scale():
    torch.manual_seed(0)
    weight = torch.randn(48, 64) * torch.logspace(-3, 3, 48)[:, None]
    x = torch.randn(2, 5, 64) * torch.logspace(-3, 3, 5)[:, None]
    product = prepack_int8(weight, None)
    scale = x.norm(dim=-1, keepdim=True) * weight.norm(dim=1)
    assert ((product(x) - F.linear(x, weight)) / scale).abs().max() < 0.01
    assert torch.equal(product(x)[1, 2], product(x[1:, 2:3])[0, 0])


def test_int8_neither_overflows_nor_divides_by_zero():
    weight, bias = torch.ones(3, 512) * torch.tensor([[1], [0], [-1]]), torch.tensor([1.0, 2, 3])
    x = weight * 7
    torch.testing.assert_close(prepack_int8(weight, bias)(x), F.linear(x, weight, bias))
