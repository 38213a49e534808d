import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms

from tests.helpers import photo
from vit.data.randomness import uniform
from vit.vision.config import CropConfig, ViTConfig
from vit.vision.data.transforms import UNIFORMS_PER_CROP, centre_crop, random_box, random_crop

BASE = ViTConfig.sized("base")


def error(ours, theirs):
    return np.abs(ours.numpy().astype(float) - np.asarray(theirs))


@pytest.mark.parametrize(("width", "height"), [(500, 375), (333, 500), (900, 100)])
def test_crops_are_distributed_as_torchvisions(width, height):
    torch.manual_seed(0)
    image, get = Image.new("L", (width, height)), transforms.RandomResizedCrop.get_params
    theirs = np.array([get(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(2000)])
    uniforms = uniform(0, "crop", 0, np.arange(2000), UNIFORMS_PER_CROP)
    left, top, right, bottom = np.array(
        [random_box(CropConfig(), 1, row, width, height) for row in uniforms]
    ).T
    for ours, other in zip([top, left, bottom - top, right - left], theirs.T, strict=True):
        assert ks_2samp(ours, other).pvalue > 0.001


@pytest.mark.parametrize(("side", "mean_error"), [(150, 0.05), (500, 0.2), (3000, 1.5)])
def test_a_random_view_has_pillows_antialiased_bicubic_quality(tmp_path, side, mean_error):
    photo().resize((side, side)).save(path := tmp_path / "a.jpg", quality=95)
    for uniforms in uniform(0, "crop", 0, np.arange(4), UNIFORMS_PER_CROP):
        box = random_box(CropConfig(), 1, uniforms, side, side)
        theirs = np.asarray(Image.open(path).crop(box).resize((224, 224), Image.Resampling.BICUBIC))
        theirs = theirs[:, ::-1] if uniforms[-1] < 0.5 else theirs
        assert (
            error(random_crop(path, BASE, CropConfig(), uniforms).pixels, theirs).mean()
            < mean_error
        )


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 131)])
def test_the_fixed_view_is_torchvisions_resize_and_centre_crop(tmp_path, size):
    (image := photo().resize(size)).save(tmp_path / "a.png")
    theirs = transforms.CenterCrop(224)(transforms.Resize(256, Image.Resampling.BICUBIC)(image))
    assert error(centre_crop(tmp_path / "a.png", BASE), theirs).max() <= 2


@pytest.mark.parametrize("size", [(1, 1), (60_000, 1), (2, 5000)])
def test_slivers_get_views_too(tmp_path, size):
    Image.new("RGB", size, (9, 99, 199)).save(path := tmp_path / "a.png")
    for view in (
        centre_crop(path, BASE),
        random_crop(path, BASE, CropConfig(), [0.7] * UNIFORMS_PER_CROP).pixels,
    ):
        assert view.shape == (224, 224, 3)
        assert (view == torch.tensor([9, 99, 199])).all()
