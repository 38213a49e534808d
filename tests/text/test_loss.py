import torch
import torch.nn.functional as F

from vit.text.loss import token_loss


def test_a_shared_offset_in_the_logits_does_not_spoil_the_bf16_gradient():
    torch.manual_seed(0)
    states, labels = torch.randn(64, 32) + 2, torch.randint(500, (64,))
    weight = (torch.randn(500, 32) / 4 - 1.3).requires_grad_()  # logits near -86, as in GPT-2
    (exact,) = torch.autograd.grad(
        F.cross_entropy(states @ weight.T, labels, reduction="sum"), weight
    )
    with torch.autocast("cpu", torch.bfloat16):
        (rounded,) = torch.autograd.grad(token_loss(states, weight, labels), weight)
    assert (rounded - exact).norm() < 0.02 * exact.norm()
