import shutil

import pytest
import torch
import torch.nn.functional as F

import vitmae
from mae.settings import PretrainConfig
from mae.task import build_task
from tests.helpers import assert_same_run, losses, randomised, rows, tiny
from vit import UserError, ViT, ViTConfig
from vit.data.dataset import Indices
from vit.data.evaluator import Evaluator
from vit.runtime.world import World
from vitmae.settings import resolve


def teacher(**changes):
    shape = {"width": 48, "depth": 1, "heads": 2, "patch_size": 6, "image_size": 24, "registers": 2}
    return randomised(ViT(ViTConfig(**shape | changes, mean=(0.5,) * 3, std=(0.5,) * 3)), 0.1)


def prepared(folder, **settings):
    task = build_task(resolve(PretrainConfig, "distill-base", tiny(out=folder, **settings)))
    task.prepare(Evaluator.on(World(torch.device("cpu")), "fp32"), folder)
    return task


def test_the_loss_follows_its_definition_under_the_teachers_own_preprocessing(tmp_path, photos):
    task = prepared(tmp_path, data=photos, teacher=(frozen := teacher()))
    batch = task.data.load(Indices.of(range(3))).tensors
    pixels = F.interpolate(batch["images"] / 255, 24, mode="bicubic")
    taught, visible = frozen((pixels - 0.5) / 0.5), batch["order"][:, :4]
    tokens = task.model(batch["images"], visible)[:, 1:]
    wanted = (taught[:, 3:].take_along_dim(visible[..., None], 1) - task.mean[1]) / task.std[1]
    expected = F.mse_loss(task.token_head(tokens), wanted)
    expected += F.mse_loss(
        task.image_head(tokens.mean(1)), (taught[:, 0] - task.mean[0]) / task.std[0]
    )
    torch.testing.assert_close(task(batch)[0] / 3, expected)


def test_cached_features_move_with_their_images(tmp_path, photos):
    # With no positions, and with kernels and images that turning leaves alike, live and cached
    # agree.
    frozen = teacher(patch_size=4, image_size=16)
    frozen.pos_embed.data.zero_()
    frozen.patch_embed.proj.weight.data[:] = frozen.patch_embed.proj.weight.mean(
        (2, 3), keepdim=True
    )
    moves = {"augment.flip_vertical": True, "augment.quarter_turns": True, "distill.cache": True}
    task = prepared(tmp_path, data=photos, teacher=frozen, **moves)
    batch = task.data.load(Indices.of(range(20))).tensors
    live = task.teacher(task.model.patchify.normalise(batch["images"]))
    torch.testing.assert_close(batch["teacher"].float(), live, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "changes", [{"distill.grid": 3}, {"distill.cache": False, "distill.pixel_weight": 0.5}]
)
def test_a_run_learns_resumes_and_follows_on_two_ranks(
    tmp_path, photos, held_out, changes, on_ranks
):
    settings = tiny(data=photos, val=held_out, teacher=teacher(), train__save_every=5) | changes
    whole = vitmae.pretrain("distill-cifar", out=tmp_path / "whole", **settings)
    assert losses(whole)[-1] < losses(whole)[0]
    cut = shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model", "*8.s*"))
    assert_same_run(vitmae.pretrain("distill-cifar", out=cut, **settings).folder, whole.folder)
    on_ranks(2, lambda: vitmae.pretrain("distill-cifar", out=tmp_path / "two", **settings))
    assert losses(tmp_path / "two") == pytest.approx(losses(whole), abs=2e-3)
    has_decoder = "distill.pixel_weight" in changes
    assert list(whole.pictures) == ["reconstruction" if has_decoder else "features"]
    if not has_decoder:
        with pytest.raises(UserError, match="pixel_weight"):
            vitmae.reconstruct(whole, photos)
    with pytest.raises(UserError, match="teacher was"):
        vitmae.pretrain("distill-cifar", out=cut, **settings | {"teacher": teacher(depth=2)})


def test_a_run_from_trained_weights_logs_their_score_first(pretrained, photos, held_out):
    run = vitmae.pretrain(init=pretrained, data=photos, val=held_out, **tiny(train__steps=1))
    assert run.history[0] == pytest.approx(rows(pretrained)[-1] | {"step": 0})
