from dataclasses import replace

import pytest
import torch
from torchvision.transforms.functional import pil_to_tensor

from mae.config import visible_count
from mae.convert import adapt_mae
from mae.masking import mask_order, random_order
from mae.restore import restore_statistics
from mae.targets import patch_statistics
from tests.helpers import photo, tiny_mae
from vit import UserError
from vit.data.dataset import Indices


def test_visible_counts():
    assert visible_count(196, 0.75) == 49
    assert visible_count(100, 0.9) == 10
    for ratio in (0, 1, 0.999, 75):
        with pytest.raises(UserError, match="mask ratio"):
            visible_count(100, ratio)


def test_masks_are_uniform_and_follow_from_seed_epoch_and_sample():
    def order_of(indices):
        return mask_order("random", (4, 4), 4, indices)

    order = order_of(Indices.of(range(4000)))
    assert (order.sort().values == torch.arange(16)).all()
    seen = (order.argsort() < 4).float()
    assert (seen.mean(0) - 0.25).abs().max() < 0.03
    assert (seen[:, 0] * seen[:, 1]).mean() == pytest.approx(4 / 16 * 3 / 15, abs=0.015)
    assert torch.equal(order_of(Indices.of([77, 5])), order[[77, 5]])
    for other in (
        order_of(Indices.of([5], epoch=1)),
        order_of(Indices.of([5], seed=1)),
    ):
        assert not torch.equal(other[0], order[5])


def test_a_perfect_normalised_prediction_is_restored_far_better_than_a_blank_one():
    encoder = tiny_mae(image_size=128, patch_size=8).encoder
    patches = encoder.patchify(pil_to_tensor(photo("chelsea.png").resize((128, 128)))[None])[0]
    mean, std = patch_statistics(patches)
    visible = random_order(256, 1)[0, :64]

    def error(predicted):
        restored = restore_statistics(predicted, patches[visible], visible, (16, 16), 8)
        return (restored - patches).square().mean()

    assert error((patches - mean) / std) < error(torch.zeros_like(patches)) / 5


def test_a_model_adapted_to_grey_sees_a_grey_picture_as_before():
    colour = tiny_mae(mean=(0.5,) * 3, std=(0.25,) * 3)
    encoder = replace(colour.config.encoder, channels=1, mean=(), std=())
    grey = adapt_mae(colour, replace(colour.config, encoder=encoder))
    image, order = torch.randint(256, (1, 1, 16, 16), dtype=torch.uint8), random_order(16, 1)
    expected = colour.predict(image.expand(-1, 3, -1, -1), order).unflatten(-1, (16, 3)).mean(-1)
    torch.testing.assert_close(grey.predict(image, order), expected, rtol=1e-4, atol=1e-5)
