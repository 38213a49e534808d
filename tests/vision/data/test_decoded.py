import pytest

import vitmae
from tests.helpers import assert_same_run, photo, tiny
from vit.vision.data import decoded


@pytest.mark.parametrize("growth", [[], [[0.5, 0.5]]])
def test_the_cache_changes_no_pixel(tmp_path, growth):
    (data := tmp_path / "data").mkdir()
    for number, side in enumerate([20, 40, 50, 200, 33, 70]):
        photo().resize((side, side + 9)).save(data / f"{number}.{'png' if number > 3 else 'jpg'}")
    settings = tiny(data=data, augment__growth=growth)
    runs = [vitmae.pretrain(**settings, cache_gb=cap).folder for cap in (0, 1)]
    assert_same_run(*runs)


def test_ranks_and_workers_decode_each_image_about_once(tmp_path, photos, on_ranks, monkeypatch):
    read_image, log = decoded.read_image, tmp_path / "reads"

    def counted(location, **options):
        with log.open("a") as file:
            file.write(".")
        return read_image(location, **options)

    monkeypatch.setattr(decoded, "read_image", counted)
    settings = tiny(data=photos, out=tmp_path / "run", train__workers=2, train__steps=20)
    on_ranks(2, lambda: vitmae.pretrain(**settings))
    assert 20 <= len(log.read_text()) < 36  # two may meet on an image; unshared, there would be 70
