import json

import numpy as np
import pytest
import torch
from PIL import Image

import vitmae
from tests.helpers import assert_same_run, losses, rows, tiny


def test_it_learns(tmp_path, photos, held_out):
    settings = tiny(train__steps=120, train__log_every=20, model__target="raw")
    result = vitmae.pretrain(data=photos, val=held_out, out=tmp_path, **settings)
    assert result.metrics["step"] == 120
    assert result.metrics["loss"] < losses(tmp_path)[0] / 1.5
    held_out_losses = [row["val_loss"] for row in rows(tmp_path) if "val_loss" in row]
    assert held_out_losses[-1] < 0.8 * held_out_losses[0]


def test_a_run_folder_is_complete_and_every_name_for_its_model_gives_the_same_score(
    pretrained, held_out
):
    assert json.loads((pretrained / "model/config.json").read_text())["format_version"] == 3
    assert [row["step"] for row in rows(pretrained) if "loss" in row] == list(range(1, 9))
    assert (pretrained / "pictures/reconstruction-00000008.png").exists()
    logged = {k.removeprefix("val_"): v for k, v in rows(pretrained)[-1].items() if k != "step"}
    assert logged["loss_low"] < logged["loss"] < logged["loss_high"] and logged["count"] == 5
    assert logged["baseline_loss"] == pytest.approx(
        47 / 48, abs=0.01
    )  # a patch's unbiased variance
    expected = pytest.approx(logged, abs=1e-6)
    for name in ("", "model", "model/model.safetensors", "checkpoints/step-00000008.safetensors"):
        assert vitmae.evaluate(pretrained / name, held_out, batch_size=2) == expected


def test_a_runs_own_config_file_repeats_it(tmp_path, pretrained):
    vitmae.pretrain(pretrained / "config.yaml", out=tmp_path)
    assert_same_run(tmp_path, pretrained)


def test_init_continues_from_the_weights_at_another_size(tmp_path, pretrained, photos):
    settings = {"train.steps": 1, "train.batch_size": 2, "optim.lr": 1e-9}
    vitmae.pretrain(
        "mae-adapt",
        init=pretrained,
        data=photos,
        out=tmp_path,
        model={"image_size": 24},
        **settings,
    )
    before, after = vitmae.load(pretrained), vitmae.load(tmp_path)
    assert after.encoder.pos_embed.shape == (1, 37, 32)
    torch.testing.assert_close(
        after.encoder.blocks.state_dict(), before.encoder.blocks.state_dict()
    )


@pytest.mark.parametrize("channels", [1, 13])
def test_other_channel_counts_and_oblong_images_work_from_loader_to_picture(tmp_path, channels):
    (data := tmp_path / "data").mkdir()
    for index, bands in enumerate(np.random.default_rng(0).random((3, 20, 70, channels))):
        np.save(data / f"{index}.npy", bands)
    settings = tiny(train__steps=2, model__channels=channels, model__image_size=[8, 32])
    run = vitmae.pretrain(data=data, val=data, out=tmp_path / "run", **settings)
    assert run.metrics["val_count"] == 3
    picture = vitmae.reconstruct(run.model, data, tmp_path / "grid.png")
    assert picture.size == Image.open(tmp_path / "grid.png").size == (504, 240)


def test_the_grid_follows_the_seed_and_has_panels_for_each_ratio(pretrained, photos):
    def draw(**options):
        return vitmae.reconstruct(pretrained, photos, count=2, **options)

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw(mask_ratios=[0.5, 0.75, 0.9]).width == 6 + 7 * 166


def test_16_bit_training_images_share_one_scale_which_the_model_keeps(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, value in (("bright", 4000), ("dark", 200)):
        Image.fromarray(np.full((16, 16), value, np.uint16)).save(data / f"{name}.png")
    model = vitmae.load(vitmae.pretrain(data=data, out=tmp_path / "run", **tiny()).model)
    seen = [
        model.encoder.patchify.to_pixels(vitmae.prepare(model, path))
        for path in sorted(data.iterdir())
    ]
    assert [int(pixels.max()) for pixels in seen] == [249, 12]


def test_adapting_can_leave_the_lower_blocks_alone_and_slow_the_others(
    tmp_path, pretrained, photos
):
    settings = {
        "train": {"steps": 1, "batch_size": 4},
        "model": {"last_blocks": 1, "layer_decay": 0.5},
    }
    optim = {"lr": 0.01, "warmup_steps": 0, "weight_decay": 0}
    run = vitmae.pretrain(init=pretrained, data=photos, out=tmp_path, optim=optim, **settings)
    before, after = vitmae.load(pretrained).state_dict(), run.load().state_dict()
    names = ("encoder.blocks.0", "encoder.blocks.1", "decoder.blocks.0")
    moved = [
        (after[k] - before[k]).abs().max().item() for k in (f"{n}.mlp.fc1.weight" for n in names)
    ]
    assert moved == pytest.approx([0, 0.005, 0.01], abs=1e-4)  # Adam's first step is its rate
