"""Every format is checked in the real other library."""

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from timm.models._hub import save_for_hf

import vitmae
from tests.helpers import photo, randomised, tiny_mae
from vit import Classifier, ClassifierConfig, UserError, ViTConfig
from vit.store.models import save_model
from vit.vision.heads import encoder_of

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
SHAPE = {"width": 32, "depth": 2, "heads": 4, "patch_size": 4, "image_size": 28}
PICTURES = [photo("chelsea.png"), photo("coffee.png"), photo()]


@pytest.fixture(params=["mae", "token head", "mean head", "probe head"])
def source(request, tmp_path):
    """A stored model's folder, and what it computes from normalised images."""
    if request.param == "mae":
        model, kind = randomised(tiny_mae(**SHAPE, mean=(0.3, 0.4, 0.5))), "mae"
    else:
        pool = "mean" if request.param == "mean head" else "cls"
        encoder = ViTConfig(**SHAPE, norm_after_pool=pool == "mean", mean=(0.3, 0.4, 0.5))
        config = ClassifierConfig(encoder, ["a", "猫", "c"], pool, request.param == "probe head")
        model, kind = randomised(Classifier(config)), "classifier"
        model.train()(torch.randn(8, 3, 28, 28))  # gives any batch norm its statistics
    save_model(tmp_path / "ours", {"kind": kind} | asdict(model.config), model.state_dict(), {})
    return tmp_path / "ours", model.eval().requires_grad_(False)


def outputs(model, images):
    return model(images) if isinstance(model, Classifier) else encoder_of(model).embed(images)


def normalised(model):
    return encoder_of(model).patchify.normalise(vitmae.prepare(model, PICTURES))


def assert_same_preprocessing(model, theirs):
    assert (normalised(model) - theirs).abs().max() < 0.04  # two levels of 255


def assert_reads_back(path, model):
    back = vitmae.load(path)
    torch.testing.assert_close(normalised(back), normalised(model))
    torch.testing.assert_close(
        outputs(back, normalised(back)), outputs(model, normalised(model)), **CLOSE
    )
    assert getattr(back.config, "classes", None) == getattr(model.config, "classes", None)


def test_export_to_timm(tmp_path, source):
    folder, model = source
    path = vitmae.export(folder, "timm", tmp_path / "out")
    theirs = timm.create_model(f"local-dir:{path}", pretrained=True).eval()
    torch.testing.assert_close(
        theirs(normalised(model)), outputs(model, normalised(model)), **CLOSE
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    assert_same_preprocessing(model, torch.stack([transform(picture) for picture in PICTURES]))
    assert_reads_back(path, model)


def test_export_to_transformers(tmp_path, source):
    folder, model = source
    path, images = vitmae.export(folder, "hf", tmp_path / "out"), normalised(model)
    classifies = isinstance(model, Classifier)
    loader = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    theirs, loading = loader.from_pretrained(path, output_loading_info=True)
    assert not any(loading.values())
    if classifies:
        torch.testing.assert_close(theirs(images).logits, model(images), **CLOSE)
        assert theirs.config.id2label[1] == "猫"
    else:
        torch.testing.assert_close(theirs(images).last_hidden_state, model.encoder(images), **CLOSE)
        torch.testing.assert_close(theirs(images).pooler_output, outputs(model, images), **CLOSE)
    processor = transformers.AutoImageProcessor.from_pretrained(path)
    assert_same_preprocessing(model, processor(PICTURES, return_tensors="pt").pixel_values)
    assert_reads_back(path, model)


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ({"activation": "relu", "positions": "learned"}, ["mae"]),
        ({"activation": "swiglu"}, ["timm", "hf", "mae"]),
        ({"positions": "rotary"}, ["timm", "hf", "mae"]),
    ],
)
def test_an_export_holds_an_option_or_refuses_it_by_name(tmp_path, options, refused):
    model, ours = randomised(tiny_mae(**SHAPE, **options)), tmp_path / "ours"
    save_model(ours, {"kind": "mae"} | asdict(model.config), model.state_dict(), {})
    images, name = normalised(model), next(iter(options))
    expected = outputs(model, images).detach()
    for to in refused:
        with pytest.raises(UserError, match=f"model.{name} {options[name]}"):
            vitmae.export(ours, to, tmp_path / to)
        assert not (tmp_path / to).exists()
    if "timm" in refused:
        session = onnxruntime.InferenceSession(vitmae.export(ours, "onnx", tmp_path / "a.onnx"))
        found = session.run(None, {session.get_inputs()[0].name: images.numpy()})[0]
        torch.testing.assert_close(torch.from_numpy(found), expected, **CLOSE)
        return
    for_timm, for_hf = (vitmae.export(ours, to, tmp_path / to) for to in ("timm", "hf"))
    in_timm = timm.create_model(f"local-dir:{for_timm}", pretrained=True).eval()(images)
    in_hf = transformers.AutoModel.from_pretrained(for_hf)(images).pooler_output
    torch.testing.assert_close([in_timm, in_hf], [expected] * 2, **CLOSE)
    assert_reads_back(for_timm, model)
    assert_reads_back(for_hf, model)


def test_export_to_the_official_layout(tmp_path, source):
    folder, model = source
    path = vitmae.export(folder, "mae", tmp_path / "out.pth")
    # The official fine-tuning model is timm's, with `fc_norm` if it pools by the mean.
    pool = "avg" if getattr(model.config, "pool", "cls") == "mean" else "token"
    classes = len(getattr(model.config, "classes", ()))
    theirs = timm.models.VisionTransformer(
        28, 4, 3, classes, pool, embed_dim=32, depth=2, num_heads=4
    )
    loading = theirs.load_state_dict(torch.load(path)["model"], strict=False)
    assert not loading.missing_keys
    assert all(key.startswith(("decoder_", "mask_token")) for key in loading.unexpected_keys)
    torch.testing.assert_close(
        theirs(normalised(model)), outputs(model, normalised(model)), **CLOSE
    )
    assert_reads_back(path, model)
    assert type(vitmae.load(path)) is type(model)


@pytest.mark.parametrize("source", ["mae", "mean head"], indirect=True)
def test_export_to_onnx_takes_any_batch(tmp_path, source):
    folder, model = source
    session = onnxruntime.InferenceSession(vitmae.export(folder, "onnx", tmp_path / "out.onnx"))
    for images in (normalised(model)[:1], normalised(model)):
        theirs = session.run(None, {"images": images.numpy()})[0]
        np.testing.assert_allclose(theirs, outputs(model, images), **CLOSE)
    assert (
        os.fsencode(Path(vitmae.__file__).parent.parent) not in (tmp_path / "out.onnx").read_bytes()
    )


def test_export_overwrites_nothing(pretrained):
    with pytest.raises(UserError, match="exists already"):
        vitmae.export(pretrained, "timm", pretrained / "model")


def small_timm(name="vit_tiny_patch16_224", **changes):
    arguments = {"depth": 1, "num_classes": 7} | changes
    return randomised(timm.create_model(name, **arguments), std=0.1), arguments


def save_timm(folder, name="vit_tiny_patch16_224", **changes):
    theirs, arguments = small_timm(name, **changes)
    save_for_hf(theirs, folder, model_args=arguments, safe_serialization=True)
    return theirs


def test_a_timm_folder_keeps_its_preprocessing(tmp_path):
    theirs, ours = save_timm(tmp_path), vitmae.load(tmp_path)
    assert (ours.config.encoder.mean, ours.config.encoder.crop_share) == ((0.5,) * 3, 0.9)
    torch.testing.assert_close(ours(normalised(ours)), theirs(normalised(ours)), **CLOSE)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("vit_tiny_patch16_224", {"act_layer": "quick_gelu"}, "activation"),
        ("vit_tiny_patch16_224", {"qk_norm": True}, "unexpected tensors"),
        ("vit_tiny_patch16_224", {"qkv_bias": False}, "lacks tensors"),
    ],
)
def test_other_architectures_are_refused(tmp_path, name, changes, message):
    save_timm(tmp_path, name, **changes)
    with pytest.raises(UserError, match=message):
        vitmae.load(tmp_path)


def test_a_convnet_is_refused(tmp_path):
    save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    with pytest.raises(UserError, match="not a plain ViT"):
        vitmae.load(tmp_path)


def test_a_transformers_classifier_keeps_its_preprocessing_and_names(tmp_path):
    config = transformers.ViTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=48,
        image_size=32,
        id2label={0: "x", 1: "y", 2: "z"},
    )
    theirs = randomised(transformers.ViTForImageClassification(config))
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    theirs.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    ours = vitmae.load(tmp_path)
    assert ours.config.classes == ["x", "y", "z"]
    assert_same_preprocessing(ours, processor(PICTURES, return_tensors="pt").pixel_values)
    torch.testing.assert_close(ours(normalised(ours)), theirs(normalised(ours)).logits, **CLOSE)


@pytest.mark.parametrize(("pool", "classes"), [("token", 0), ("avg", 1000), ("token", 5)])
def test_official_checkpoints_load_with_their_arguments(tmp_path, pool, classes):
    theirs, _ = small_timm(global_pool=pool, num_classes=classes)
    if classes == 5:  # a linear probe
        norm = torch.nn.BatchNorm1d(192, 1e-6, affine=False)
        norm(torch.randn(4, 192))
        theirs.head = torch.nn.Sequential(norm, theirs.head).eval()
    args = argparse.Namespace(output_dir=Path("/somewhere"), lr=0.1)
    torch.save({"model": theirs.state_dict(), "args": args, "epoch": 3}, tmp_path / "a.pth")
    ours = vitmae.load(tmp_path / "a.pth")
    torch.testing.assert_close(outputs(ours, normalised(ours)), theirs(normalised(ours)), **CLOSE)
    if classes == 1000:
        assert ours.config.classes[1].startswith("goldfish")
    with pytest.raises(UserError, match="decoder is missing"):
        vitmae.reconstruct(tmp_path / "a.pth", photo_file(tmp_path))


def photo_file(folder):
    photo().save(folder / "photo.png")
    return folder / "photo.png"


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {"a": torch.ones(1)}, "args": Trap()}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="cannot be read as a model"):
        vitmae.load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(tmp_path, source):
    path = source[0] / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade vitmae"):
        vitmae.load(source[0])
