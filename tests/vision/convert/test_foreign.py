"""What another trainer's file does not state is assumed aloud, and the user can state it."""

import argparse

import numpy as np
import pytest
import timm
import torch

import vitmae
from tests.helpers import photo, randomised
from vit import UserError
from vit.vision.sources.classes import read_labels, unnamed_classes
from vit.vision.sources.find import find_images


class Settings(dict):
    """Trainers save objects of their own classes."""


def peer(**options):
    shape = {"img_size": 16, "patch_size": 8, "embed_dim": 192, "depth": 1, "num_classes": 0}
    return randomised(timm.models.VisionTransformer(**shape | {"num_heads": 3} | options), 0.1)


def under(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


def test_heads_and_grid_are_assumed_aloud_or_stated(tmp_path, capsys):
    model, images = peer(num_heads=12, img_size=(8, 32)), torch.randn(2, 3, 8, 32)
    torch.save({"model": model.state_dict()}, path := tmp_path / "a.pth")
    vitmae.load(path)
    assert "Taking 3 heads (--model.heads); a square input" in capsys.readouterr().err
    ours = vitmae.load_encoder(path, heads=12, image_size=(8, 32))
    torch.testing.assert_close(ours(images), model.forward_features(images), atol=1e-4, rtol=0)


def test_the_one_vit_in_a_trainers_file_is_found(tmp_path):
    model, other, path = peer(), peer(), tmp_path / "a.ckpt"
    torch.nn.init.zeros_(other.cls_token)
    extras = {
        "hyper_parameters": Settings(lr=np.float64(1)),
        "args": argparse.Namespace(mean=[0.1] * 3),
    }
    weights = under("module.backbone.", model) | {"module.backbone.head.0.weight": torch.ones(1)}
    torch.save({"state_dict": weights, "optimizer": {"state": under("", other)}} | extras, path)
    assert vitmae.load(path).cls_token.equal(model.cls_token)
    assert vitmae.load(path).config.mean == (0.1,) * 3
    torch.save({"student": under("backbone.", other), "teacher": under("backbone.", model)}, path)
    with pytest.raises(UserError, match=r"student\.backbone, teacher\.backbone.*--model\.key"):
        vitmae.load(path)
    assert vitmae.load(path, key="teacher").cls_token.equal(model.cls_token)


def test_an_unnamed_head_takes_its_librarys_order_or_the_users(tmp_path):
    from timm.data.readers.reader_image_folder import find_images_and_targets

    for number in range(1, 13):
        (tmp_path / f"val/{number}").mkdir(parents=True)
        photo().resize((8, 8)).save(tmp_path / f"val/{number}/a.png")
    model = timm.create_model("vit_tiny_patch16_224", num_classes=12, depth=1)
    timm.models._hub.save_for_hf(
        model, str(tmp_path / "saved"), model_args={"depth": 1}, safe_serialization=True
    )
    config, files = vitmae.load(tmp_path / "saved").config, find_images(tmp_path / "val")
    theirs = find_images_and_targets(str(tmp_path / "val"))[1]
    labels = read_labels(files, config.classes, config.folder_order)
    assert labels.values.tolist() == [theirs[name.split("/")[0]] for name in files.names()]
    assert vitmae.load(tmp_path / "saved", classes=list("abcdefghijkl")).config.classes[1] == "b"
    assert read_labels(files, unnamed_classes(1000, "A head")).values.tolist()[:2] == [1, 10]
