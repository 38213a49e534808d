import random
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from timm.data.auto_augment import rand_augment_transform
from timm.data.mixup import rand_bbox
from timm.loss import SoftTargetCrossEntropy

import vitmae
from tests.helpers import assert_same_run, losses, photo, randomised, rows, write_colours
from vit import UserError, ViTConfig
from vit.data.dataset import Indices
from vit.vision.data.augment import RandAugment, erase_and_mix, sample_mixing
from vit.vision.downstream.finetuning import build_task
from vit.vision.downstream.settings import AugmentConfig, FinetuneConfig
from vitmae.settings import resolve

BRIEFLY = {"train.steps": 2, "train.batch_size": 4, "train.device": "cpu"}


def task_for(**settings):
    return build_task(resolve(FinetuneConfig, "finetune-base", settings | {"out": "unused"}))


def test_it_learns_and_the_saved_average_is_what_was_scored(finetuned, colours_val):
    last, scores = rows(finetuned)[-1], vitmae.evaluate(finetuned, colours_val)
    assert (last["val_top1"], last["val_count"]) == (100, 6)
    assert scores["loss"] == pytest.approx(last["val_loss"], abs=1e-6)
    assert scores["per_class"] == {name: {"top1": 100, "count": 3} for name in ("green", "red")}
    checkpoint = finetuned / "checkpoints/step-00000040.safetensors"
    assert vitmae.evaluate(checkpoint, colours_val) == scores
    assert not torch.equal(
        load_file(checkpoint)["model.head.bias"], vitmae.load(finetuned).head.bias
    )


def test_it_resumes_bit_for_bit_with_other_workers(tmp_path, finetuned):
    shutil.copytree(
        finetuned, out := tmp_path / "run", ignore=shutil.ignore_patterns("model", "*40.*")
    )
    vitmae.finetune(out / "config.yaml", out=out, train={"workers": 2})
    assert_same_run(out, finetuned)


def test_two_ranks_mix_the_same_pairs_and_score_each_image_once(tmp_path, finetuned):
    settings = {"model.drop_path": 0, "augment.erase": 0, "train.steps": 6}
    one, two = (
        vitmae.finetune(finetuned / "config.yaml", out=tmp_path / str(n), devices=n, **settings)
        for n in (1, 2)
    )
    assert losses(two.folder) == pytest.approx(losses(one.folder), abs=1e-4)
    assert two.metrics == pytest.approx(one.metrics, abs=1e-4)


def test_rates_decay_by_layer_and_only_matrices_lose_weight(pretrained, colours):
    task = task_for(init=pretrained, data=colours)
    names = {parameter: name for name, parameter in task.model.named_parameters()}
    found = {
        names[parameter]: (group["lr_scale"], group["weight_decay"])
        for group in task.parameter_groups(0.05)
        for parameter in group["params"]
    }
    assert found.keys() == set(names.values())
    assert found["encoder.pos_embed"] == found["encoder.cls_token"] == (0.65**3, 0)
    assert found["encoder.patch_embed.proj.weight"] == (0.65**3, 0.05)
    assert found["encoder.blocks.0.mlp.fc1.weight"] == (0.65**2, 0.05)
    assert found["encoder.blocks.1.attn.qkv.bias"] == (0.65, 0)
    assert (found["encoder.norm.weight"], found["head.weight"]) == ((1, 0), (1, 0.05))
    assert (task.model.encoder.norm.weight == 1).all()


def test_the_optimiser_applies_those_rates_to_the_last_blocks_alone(tmp_path, finetuned, colours):
    settings = {
        "model.last_blocks": 1,
        "model.layer_decay": 0.5,
        "model.relative_lr": False,
        "optim.lr": 0.01,
    }
    settings |= BRIEFLY | {"train.steps": 1, "optim.weight_decay": 0, "train.precision": "fp32"}
    vitmae.finetune(init=finetuned, data=colours, out=tmp_path, **settings)
    before, after = (vitmae.load(run).state_dict() for run in (finetuned, tmp_path))
    # Adam's first step moves a weight by the learning rate.
    moved = {name: (after[name] - before[name]).abs().max().item() for name in before}
    assert moved["head.weight"] == pytest.approx(0.01, rel=0.01)
    assert moved["encoder.blocks.1.mlp.fc2.weight"] == pytest.approx(0.005, rel=0.01)
    assert not any(step for name, step in moved.items() if "blocks.0" in name or "embed" in name)


def test_the_loss_is_timms_on_the_mixed_soft_targets(pretrained, colours):
    task = randomised(task_for(init=pretrained, data=colours, augment={"erase": 0}))
    batch = task.data.load(Indices.of([0, 10, 20, 1, 11])).tensors
    smooth = 0.9 * F.one_hot(batch["labels"], 3) + 0.1 / 3
    targets = batch["lam"][:, None] * smooth + (1 - batch["lam"][:, None]) * smooth[[1, 0, 3, 2, 4]]
    loss, count = task(batch)
    expected = SoftTargetCrossEntropy()(task.model(task.augmented(batch)), targets)
    torch.testing.assert_close(loss / count, expected)


def test_labels_are_mixed_as_the_pixels_are_and_as_much_as_in_timm():
    mixing = sample_mixing(AugmentConfig(mixup=0.8, cutmix=1), (24, 32), Indices.of(range(4000)))
    alternating = (torch.arange(4000) % 2).float()[:, None, None, None].expand(-1, 1, 24, 32)
    mixed = erase_and_mix(alternating, mixing).mean(dim=(1, 2, 3))
    torch.testing.assert_close(mixed[1::2], mixing["lam"][1::2])
    torch.testing.assert_close(mixed[::2], 1 - mixing["lam"][::2])

    np.random.seed(0)
    boxes = np.array([rand_bbox((24, 32), np.random.beta(1, 1)) for _ in range(2000)])
    theirs = 1 - (boxes[:, 1] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 2]) / (24 * 32)
    cut = mixing["blend"] == 0
    assert cut.float().mean() == pytest.approx(0.5, abs=0.04)
    assert mixing["lam"][cut].mean() == pytest.approx(theirs.mean(), abs=0.02)
    assert mixing["lam"][~cut].var() == pytest.approx(1 / (4 * (2 * 0.8 + 1)), abs=0.01)


def test_a_quarter_of_the_images_have_a_box_of_noise():
    mixing = sample_mixing(AugmentConfig(erase=0.25), (32, 32), Indices.of(range(2000)))
    share = (erase_and_mix(torch.zeros(2000, 1, 32, 32), mixing) != 0).float().mean(dim=(1, 2, 3))
    assert (share > 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert share[share > 0].min() > 0.01 and share.max() < 0.37


def test_rand_augment_is_seeded_and_as_strong_as_timms():
    picture, policy = photo().resize((48, 48)), "rand-m9-mstd0.5-inc1"
    original = torch.from_numpy(np.array(picture))

    def ours(samples):
        images = original.repeat(len(samples), 1, 1, 1)
        augment = RandAugment(policy, ViTConfig.sized("tiny"))
        augment.apply_(images.permute(0, 3, 1, 2), Indices.of(samples))
        return images

    state, many = random.getstate(), ours(range(1500))
    assert random.getstate() == state
    assert torch.equal(ours([7, 3]), many[[7, 3]])
    random.seed(0), np.random.seed(0)
    settings = {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BICUBIC}
    transform = rand_augment_transform(policy, settings)
    theirs = torch.from_numpy(np.stack([transform(picture) for _ in range(1500)]))
    changes = [(images.float() - original).abs().mean().item() for images in (many, theirs)]
    assert changes[0] == pytest.approx(changes[1], rel=0.1)


def test_from_scratch_and_at_another_resolution(tmp_path, finetuned, colours, capsys):
    vitmae.finetune(
        "finetune-cifar", data=colours, out=tmp_path / "a", model={"depth": 1}, **BRIEFLY
    )
    assert "random weights" in capsys.readouterr().err
    vitmae.finetune(
        init=finetuned, data=colours, out=tmp_path / "b", model={"image_size": 32}, **BRIEFLY
    )
    assert vitmae.load(tmp_path / "b").encoder.pos_embed.shape[1] == 65
    assert vitmae.evaluate(tmp_path / "b", colours)["top1"] == 100


def test_data_without_the_right_classes_is_refused(tmp_path, pretrained, colours, photos):
    write_colours(tmp_path / "splits/train", 1), write_colours(tmp_path / "splits/val", 1)
    for settings, message in [
        (
            {"data": colours, "val": write_colours(tmp_path / "v", 1, ["red", "pink"])},
            "lacks: pink",
        ),
        ({"data": photos}, "has no label"),
        ({"data": tmp_path / "splits"}, "splits, not classes"),
    ]:
        with pytest.raises(UserError, match=message):
            vitmae.finetune(init=pretrained, out=tmp_path / "run", **settings)
