import csv

import numpy as np
import pytest
import torch
from PIL import Image

import vitmae
from mae.error_map import patch_errors
from mae.inpaint import reconstruct
from tests.helpers import photo, randomised, tiny, tiny_mae
from vit import UserError
from vit.vision.pictures.drawing import MASK_BLUE, MASK_GREY, grid_columns


def panels(model, image, **options):
    (found,) = vitmae.reconstruct(model, [image], **options).info["images"]
    return [np.asarray(panel) for panel in found["panels"]]


def hidden_in(masked):
    return (masked == MASK_GREY).all(axis=2)


@pytest.mark.parametrize("target", ["normalised", "raw"])
@pytest.mark.parametrize("tiles", [1, 3])
def test_panels_keep_the_visible_pixels_and_owe_nothing_to_the_others(target, tiles):
    model, image = tiny_mae(target, crop_share=1.0), photo("coffee.png").resize((16 * tiles,) * 2)
    masked, drawn, original = panels(model, image, tiles=tiles)
    hidden = hidden_in(masked)
    assert hidden.mean() == 0.75 and (original == np.asarray(image)).all()
    assert (drawn[~hidden] == original[~hidden]).all()
    assert (panels(model, Image.fromarray(masked), tiles=tiles)[1] == drawn).all()


def test_tiles_fade_into_one_another():
    model = tiny_mae("raw")
    # Each tile predicts its own mean, as a weak model would.
    model.predict = lambda pixels, *_: model.encoder.patchify(pixels).mean().expand(1, 16, 48)
    ramp = torch.linspace(0, 255, 64).byte().expand(1, 3, 64, 64)
    drawn = reconstruct(model, ramp, torch.rand(1, 16, 16) < 0.75)[0][0, 0, 0].int()
    assert drawn.diff().max() < 255 / 4 / 2  # tiles side by side would step by a quarter


@pytest.mark.parametrize("form", ["L", "1", "RGB", "ones", "strokes", "deep"])
def test_ones_own_mask_hides_its_region_however_it_is_saved(tmp_path, form):
    hole = np.zeros((60, 80), np.uint8)
    hole[16:29, 0:25] = 255
    forms = {
        "ones": hole // 255,
        "strokes": np.dstack([hole * 0 + 255] * 3 + [hole]),
        "deep": hole * np.uint16(257),
    }
    picture = Image.fromarray(forms[form]) if form in forms else Image.fromarray(hole).convert(form)
    picture.save(tmp_path / "hole.png")
    expected = np.zeros((16, 16), bool)
    expected[4:8, :8] = True
    assert (hidden_in(panels(tiny_mae(), photo(), mask=tmp_path / "hole.png")[0]) == expected).all()


def test_a_mask_that_hides_nothing_is_refused():
    with pytest.raises(UserError, match="hides 0 of the 16"):
        panels(tiny_mae(), photo(), mask=np.zeros((8, 8)))


def test_other_masks_and_sizes_and_grey_images():
    masked = panels(tiny_mae(), photo(), masking="centre", mask_ratios=[0.25], image_size=32)[0]
    assert hidden_in(masked)[8:24, 8:24].all() and hidden_in(masked).mean() == 0.25
    masked = panels(tiny_mae(channels=1), photo().convert("L"), masking="bottom")[0]
    assert (masked[4:] == MASK_BLUE).all()


def test_models_stand_side_by_side_under_one_mask_with_their_files(tmp_path, photos):
    models = tiny_mae(), tiny_mae("raw", patch_size=8, image_size=16)
    picture = vitmae.reconstruct(models[0], photos, tmp_path / "out", count=2, beside=models[1:])
    alone = vitmae.reconstruct(models[1], photos, count=2, image_size=32).info["images"]
    assert [row["losses"][1] for row in picture.info["images"]] == [row["loss"] for row in alone]
    rows = list(csv.DictReader((tmp_path / "out/panels.csv").open()))
    assert [Image.open(tmp_path / "out" / row["file"]).width for row in rows] == [
        16,
        16,
        32,
        16,
    ] * 2
    assert float(rows[2]["loss"]) == pytest.approx(alone[0]["loss"], rel=1e-5)
    with pytest.raises(UserError, match="exists already"):
        vitmae.reconstruct(models[0], photos, tmp_path / "out")


@pytest.mark.parametrize("ratio", [0.2, 0.75])
def test_an_error_map_covers_every_patch_in_its_place(ratio):
    model = tiny_mae("raw")
    model.config.mask_ratio = ratio
    torch.nn.init.zeros_(model.decoder.pred.weight)
    images = torch.randn(2, 3, 16, 16)
    expected = images.view(2, 3, 4, 4, 4, 4).square().mean(dim=(1, 3, 5)).flatten(1)
    torch.testing.assert_close(patch_errors(model, images, rounds=1, seed=0), expected)


def test_the_odd_image_ranks_first_whatever_the_batch(tmp_path):
    model, images = randomised(tiny_mae("raw"), 0.02), np.full((5, 16, 16, 3), 120, np.uint8)
    images[3, :4, 12:] = 255
    first, second = (
        vitmae.error_map(model, images, batch_size=n, scores=tmp_path / f"{n}.csv").info["images"]
        for n in (2, 5)
    )
    assert first[0]["errors"].argmax() == 3 and first[0]["score"] > 10 * first[1]["score"]
    assert first[0]["score"] == pytest.approx(second[0]["score"])
    assert next(csv.DictReader((tmp_path / "2.csv").open()))["path"] == first[0]["path"]


def test_progress_has_a_column_and_a_frame_for_each_evaluation(tmp_path, photos):
    run = vitmae.pretrain(data=photos, out=tmp_path / "run", **tiny(train__eval_every=3))
    columns = grid_columns(vitmae.progress(run))
    assert [title.split("\n")[0] for title, _ in columns] == [
        "masked 75%",
        "step 3",
        "step 6",
        "step 8",
        "original",
    ]
    last = grid_columns(Image.open(run.folder / "pictures/reconstruction-00000008.png"))
    assert columns[3][1][0].tobytes() == last[1][1][0].tobytes()
    for _ in range(2):
        vitmae.progress(run, tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames == 3
