import pytest
import torch
import vitmae

from tests.helpers import tiny, write_photos


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 20)


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("held-out"), 5, seed=1)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, photos, held_out):
    """The folder of a finished tiny run. Tests must not change it."""
    out = tmp_path_factory.mktemp("pretrained")
    vitmae.pretrain(data=photos, val=held_out, out=out, **tiny(train__save_every=5))
    return out
