import pytest
import timm
import torch
import transformers

import vitmae
from tests.helpers import randomised
from vit import Classifier, ClassifierConfig

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("swiglu", [False, True])
@pytest.mark.parametrize("name", ["Dinov2", "Dinov2WithRegisters"])
def test_transformers_folders_load_and_agree_at_any_size(tmp_path, name, swiglu):
    config = getattr(transformers, f"{name}Config")(**SHAPE, image_size=28, use_swiglu_ffn=swiglu)
    theirs = randomised(getattr(transformers, f"{name}ForImageClassification")(config))
    theirs.save_pretrained(tmp_path)
    ours = vitmae.load(tmp_path, image_size=16)
    for images in (torch.randn(2, 3, 16, 16), torch.randn(2, 3, 12, 20)):
        assert_close(ours.encoder(images), theirs.base_model(images).last_hidden_state)
        assert_close(ours(images), theirs(images).logits)


@pytest.mark.parametrize("name", ["Dinov2", "Dinov2WithRegisters"])
def test_a_classifier_on_dinov2_exports(tmp_path, name):
    config = getattr(transformers, f"{name}Config")(**SHAPE, image_size=28)
    randomised(getattr(transformers, f"{name}Model")(config)).save_pretrained(tmp_path / "source")
    encoder, images = (
        vitmae.load_encoder(tmp_path / "source", image_size=16),
        torch.randn(2, 3, 16, 16),
    )
    model = randomised(Classifier(ClassifierConfig(encoder.config, ["a", "b"], "mean"), encoder))
    theirs = transformers.AutoModelForImageClassification.from_pretrained(
        vitmae.export(model, "hf", tmp_path / "hf")
    )
    assert_close(theirs(images).logits, model(images))
    theirs = timm.create_model(
        f"local-dir:{vitmae.export(model, 'timm', tmp_path / 'timm')}", pretrained=True
    )
    assert_close(theirs.eval()(images), model(images))
    assert_close(vitmae.load(tmp_path / "timm")(images), model(images))


@pytest.mark.parametrize("name", ["small_patch14", "small_patch14_reg4", "giant_patch14"])
def test_timms_folders_load(tmp_path, name):
    shape = {"img_size": 28, "depth": 1, "embed_dim": 48, "num_heads": 2}
    theirs = randomised(timm.create_model(f"vit_{name}_dinov2", **shape))
    theirs.pretrained_cfg["input_size"] = (3, 28, 28)
    timm.models._hub.save_for_hf(theirs, str(tmp_path), model_args=shape, safe_serialization=True)
    images = torch.randn(2, 3, 28, 28)
    assert_close(vitmae.load_encoder(tmp_path)(images), theirs.forward_features(images))
