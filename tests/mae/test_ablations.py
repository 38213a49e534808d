import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms.functional import pil_to_tensor

import vitmae
from mae.convert import adapt_mae
from mae.data import MaskedImages
from mae.inpaint import reconstruct
from mae.masking import mask_order, random_order
from mae.model import MAE
from mae.settings import MAEOptions, PretrainAugment
from mae.targets import target_named
from tests.helpers import TINY, assert_same_run, photo, randomised, tiny
from vit.data.dataset import Indices
from vit.data.samplers import BatchSampler
from vit.vision.data import dataset
from vit.vision.data.transforms import centre_crop, random_box
from vit.vision.pictures.drawing import enlarged
from vit.vision.sources.find import find_images

VARIANTS = {
    "block": {"masking": "block"},
    "grid": {"masking": "grid", "target": "downsized"},
    "mask tokens": {"encoder_mask_tokens": True, "positions": "rotary"},
    "linear": {"decoder_depth": 0, "decoys": 0.2, "target": "mean_colour", "positions": "learned"},
    "swiglu": {"activation": "swiglu"},
}


def variant(**options):
    return randomised(MAE(MAEOptions(**TINY["model"] | options).mae()))


def hidden(masking, visible, grid=(14, 14), count=200):
    order = mask_order(masking, grid, visible, Indices.of(range(count)))
    assert (order.sort().values == torch.arange(order.shape[1])).all()
    assert torch.equal(mask_order(masking, grid, visible, Indices.of([7]))[0], order[7])
    return (order.argsort() >= visible).view(-1, *grid).numpy()


def test_block_masks_are_a_few_large_pieces_that_fall_anywhere():
    masks = hidden("block", 118)
    assert np.mean([ndimage.label(mask)[1] for mask in masks]) < 3
    assert np.mean([ndimage.label(mask)[1] for mask in hidden("random", 118)]) > 15
    assert 0 < masks.mean(axis=0).min() < masks.mean(axis=0).max() < 0.9


def test_a_grid_mask_shows_one_patch_of_every_four_and_at_half_is_a_chessboard():
    cells = ~hidden("grid", 49).reshape(-1, 7, 2, 7, 2)
    assert (cells == cells[:, :1, :, :1]).all()
    assert len(np.unique(cells, axis=0)) == 4
    board = hidden("grid", 12, (4, 6))
    assert (board[:, 1:] != board[:, :-1]).all() and (board[..., 1:] != board[..., :-1]).all()


@pytest.mark.parametrize(("target", "cells"), [("mean_colour", 1), ("downsized", 4)])
def test_colour_targets_are_the_3_bit_colours_of_a_smaller_copy(target, cells):
    patchify = variant(patch_size=8).encoder.patchify
    image = pil_to_tensor(photo().resize((16, 16)))[None]
    levels = torch.nn.functional.avg_pool2d(image.float(), 8 // cells)[0].long() // 32
    classes = levels[0] + 8 * levels[1] + 64 * levels[2]
    classes = classes.view(2, cells, 2, cells).transpose(1, 2).reshape(1, 4, -1)
    logits = torch.randn(1, 4, cells**2, 512)
    expected = -logits.log_softmax(3).gather(3, classes[..., None]).mean(dim=(2, 3))
    losses = target_named(target).losses(logits.flatten(2), patchify(image), patchify)
    torch.testing.assert_close(losses, expected.mean(dim=1))

    certain = 99.0 * torch.nn.functional.one_hot(classes, 512).flatten(2)
    drawn = patchify.to_images(target_named(target).to_patches(certain, patchify))[0]
    larger = levels.repeat_interleave(8 // cells, 1).repeat_interleave(8 // cells, 2)
    assert (drawn - (32 * larger + 16)).abs().max() <= 1


@pytest.mark.parametrize("name", VARIANTS)
def test_no_variant_sees_a_hidden_pixel_and_each_scores_what_it_draws(name):
    model, order = variant(**VARIANTS[name]), random_order(16, 1)
    image = pil_to_tensor(photo().resize((16, 16)))[None]
    hidden = (order.argsort() >= 4).view(1, 4, 4)
    drawn, loss = reconstruct(model, image, hidden)
    assert torch.equal(reconstruct(model, image * ~enlarged(hidden, image), hidden)[0], drawn)
    torch.testing.assert_close(loss, model(image, order))
    predicted = model.predict(image, order)[:, order[0, 4:]]
    torch.testing.assert_close(
        model(image, order), model._against_target(predicted, image, order[:, 4:])
    )


def test_hidden_patches_are_masked_swapped_or_kept_80_10_10():
    model = variant(decoder_depth=0, decoys=0.1, mask_ratio=0.5, image_size=40).train()
    image, order, seen = torch.randn(1, 3, 40, 40), random_order(100, 1), []
    model.encoder.blocks.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(image, order)
    tokens = seen[0][0, 51:] - model.encoder.pos_embed[0, 1 + order[0, 50:]]
    known = torch.cat(
        [model.encoder.patch_embed(model.encoder.patchify(image)), model.mask_token], 1
    )
    found = torch.cdist(tokens, known[0]).argmin(dim=1)
    assert ((found == 100).sum(), (found == order[0, 50:]).sum()) == (40, 5)


def test_mask_tokens_in_a_large_encoder_cost_the_papers_3_3_times():
    def counted(config):
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            model = MAE(config).to("meta")
            encoded = model.encode(
                torch.empty(1, 3, 224, 224), order := torch.arange(196)[None], 49
            )
            model.decoder(encoded, order, (14, 14), first=0)
        return 3 * counter.get_total_flops()

    light, heavy = (MAEOptions(size="large", encoder_mask_tokens=on).mae() for on in (False, True))
    assert counted(heavy) / counted(light) == pytest.approx(3.3, abs=0.3)
    for config in (light, heavy):
        assert config.training_flops == pytest.approx(counted(config), rel=0.01)


def test_a_fixed_crop_moves_but_keeps_its_size_and_no_crop_is_the_fixed_view(photos):
    crop, random = PretrainAugment(crop="fixed"), np.random.default_rng(0)
    boxes = np.array([random_box(crop, 1, random.random(23), 400, 256) for _ in range(500)])
    assert (boxes[:, 2:] - boxes[:, :2] == 224).all()
    assert boxes.min() == 0 and boxes[:, 2].max() > 390 and boxes[:, 3].max() == 256

    files, config = find_images(photos), variant().config
    plain = MaskedImages(files, config, replace(crop, crop="none"))
    for image in plain.load(Indices(np.zeros(9, int), np.arange(9))).tensors["images"]:
        assert torch.equal(image.permute(1, 2, 0), centre_crop(files.location(0), config.encoder))


def test_several_masks_share_one_decode_however_the_batch_is_cut(photos, monkeypatch):
    data = MaskedImages(find_images(photos), variant().config, PretrainAugment(masks=3))
    indices, reads, view = BatchSampler(20, 120, 0, repeats=3).indices(0), [], dataset.random_crop
    monkeypatch.setattr(dataset, "random_crop", lambda *given: reads.append(1) or view(*given))
    whole = data.load(indices).tensors
    assert len(reads) == len(whole["images"].unique(dim=0)) == 40
    assert len(whole["order"].unique(dim=0)) == 120
    assert whole["index"].tolist() == indices.samples.tolist()
    assert whole["index"].bincount().tolist() == [6] * 20
    for name, tensor in data.load(indices[4:11]).tensors.items():
        assert torch.equal(tensor, whole[name][4:11])


def test_images_grow_by_the_step_and_a_run_resumes_among_the_stages(tmp_path, photos, monkeypatch):
    sides, forward = [], MAE.losses
    monkeypatch.setattr(MAE, "losses", lambda m, x, o: sides.append(x.shape[2]) or forward(m, x, o))
    growth = [[0.5, 0.25], [0.7, 0.8]]
    settings = tiny(data=photos, train__save_every=5, augment__growth=growth, augment__masks=3)
    whole = vitmae.pretrain(out=tmp_path / "whole", **settings).folder
    assert sides[-8:] == [8, 8, 12, 12, 12, 12, 12, 16]
    ignored = shutil.ignore_patterns("model", "step-00000008*")
    vitmae.pretrain(out=shutil.copytree(whole, tmp_path / "cut", ignore=ignored), **settings)
    assert_same_run(tmp_path / "cut", whole)


def test_a_smaller_image_has_the_loss_of_the_model_adapted_to_its_size():
    model, image, order = variant(), torch.randn(1, 3, 12, 12), random_order(9, 1)
    smaller = adapt_mae(model, model.config.scaled(0.75))
    torch.testing.assert_close(model(image, order), smaller(image, order))


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_trains_draws_adapts_and_fine_tunes(tmp_path, name, photos, colours):
    settings = tiny(train__steps=2, augment__masks=2, augment__growth=[[0.75, 0.5]]) | {
        "model": VARIANTS[name]
    }
    run = vitmae.pretrain(data=photos, val=photos, out=tmp_path / "a", **settings)
    assert vitmae.evaluate(run.model, photos)["loss"] == pytest.approx(run.metrics["val_loss"])
    vitmae.pretrain(run.folder / "config.yaml", out=tmp_path / "again", train={"workers": 1})
    assert_same_run(tmp_path / "again", run.folder)
    assert vitmae.reconstruct(run.model, photos, count=1, mask_ratios=[0.3, 0.75]).width > 800
    short = {"init": run.model, "train": {"steps": 1, "batch_size": 4}, "model": {"image_size": 24}}
    assert vitmae.pretrain(data=photos, out=tmp_path / "b", **short).metrics["loss"] > 0
    assert vitmae.finetune(data=colours, out=tmp_path / "c", **short).metrics["loss"] > 0


@pytest.mark.parametrize("recipe", ["vit-masked-patches", "beit-pixels"])
def test_a_forerunners_recipe_refuses_to_go_on_from_an_mae(tmp_path, pretrained, photos, recipe):
    with pytest.raises(vitmae.UserError, match="decoder_depth 0"):
        vitmae.pretrain(recipe, init=pretrained, data=photos, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder_depth": 0, "encoder_mask_tokens": False}, "encoder_mask_tokens true"),
        ({"target": "downsized", "patch_size": 2}, "multiple of 4"),
        ({"positions": "rotary", "heads": 16}, "multiple of 4"),
    ],
)
def test_impossible_variants_are_refused(options, message):
    with pytest.raises(vitmae.UserError, match=message):
        variant(**options)
