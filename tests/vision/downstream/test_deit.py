from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers

import vitmae
from tests.helpers import randomised
from vit import UserError
from vit.data.dataset import Indices
from vit.data.samplers import BatchSampler
from vit.vision.downstream.finetuning import build_task
from vit.vision.downstream.settings import FinetuneConfig
from vitmae.settings import resolve

SETTINGS = {
    "model": {"width": 16, "depth": 2, "heads": 2, "patch_size": 4, "image_size": 8},
    "train": {"steps": 6, "batch_size": 8, "log_every": 1, "precision": "fp32", "device": "cpu"},
}
IMAGES = torch.randn(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=1e-4)


def convnet(folder, names):
    model = timm.create_model("test_resnet", num_classes=len(names)).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "label_names": names}
    timm.models._hub.save_for_hf(model, folder, {"label_names": names}, safe_serialization=True)
    return model


def test_a_distilled_deit_goes_from_transformers_to_timm_and_back(tmp_path):
    shape = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    config = transformers.DeiTConfig(
        **shape, image_size=8, patch_size=4, num_labels=3, layer_norm_eps=1e-6
    )
    peer = randomised(transformers.DeiTForImageClassificationWithTeacher(config))
    peer.save_pretrained(tmp_path / "theirs")
    expected = peer(IMAGES)
    own, distilled = vitmae.load(tmp_path / "theirs").both_logits(IMAGES)
    assert_equal((own, distilled), (expected.cls_logits, expected.distillation_logits))

    in_timm = vitmae.export(tmp_path / "theirs", "timm", tmp_path / "timm")
    model = randomised(timm.create_model(f"local-dir:{in_timm}", pretrained=False))
    assert_equal(
        timm.create_model(f"local-dir:{in_timm}", pretrained=True).eval()(IMAGES), expected.logits
    )
    torch.save({"model": model.state_dict()}, tmp_path / "official.pth")
    assert_equal(vitmae.load(tmp_path / "official.pth", heads=2)(IMAGES), model(IMAGES))

    back = vitmae.export(in_timm, "hf", tmp_path / "back")
    assert_equal(type(peer).from_pretrained(back)(IMAGES).logits, expected.logits)
    bare = vitmae.export(vitmae.load_encoder(back), "hf", tmp_path / "bare")
    states = transformers.AutoModel.from_pretrained(bare)(IMAGES).last_hidden_state
    assert_equal(states, peer.deit(IMAGES).last_hidden_state)


@pytest.mark.parametrize("loss", ["hard", "soft"])
def test_the_loss_is_the_papers_with_a_convnet_of_reordered_classes(tmp_path, colours, loss):
    peer = convnet(tmp_path / "teacher", ["red", "other", "blue", "green"])
    given = {
        "data": colours,
        "teacher": tmp_path / "teacher",
        "out": tmp_path / "run",
        "distill.loss": loss,
    }
    task = build_task(resolve(FinetuneConfig, "finetune-transfer", SETTINGS | given)).train()
    randomised(task.model)
    batch = task.data.load(Indices.of([0, 10, 20])).tensors
    pixels = F.interpolate(batch["images"] / 255, 32, mode="bicubic")
    mean, std = (torch.tensor(peer.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    taught = peer((pixels - mean) / std)[:, [2, 3, 0]]
    own, distilled = task.model.both_logits(batch["images"])
    by_label = F.cross_entropy(own, torch.arange(3))
    expected = (by_label + F.cross_entropy(distilled, taught.argmax(dim=1))) / 2
    if loss == "soft":
        p, q = (taught / 3).softmax(dim=1), (distilled / 3).softmax(dim=1)
        expected = 0.9 * by_label + 0.1 * 9 * (p * (p / q).log()).sum(dim=1).mean()
    assert_equal(task(batch)[0] / 3, expected)


def test_a_teacher_of_other_classes_is_refused_at_the_start(tmp_path, colours):
    teacher = convnet(tmp_path / "teacher", ["cat", "dog", "red"])
    for named in (teacher, tmp_path / "teacher"):
        with pytest.raises(UserError, match="lacks the classes blue, green"):
            vitmae.finetune(data=colours, teacher=named, out=tmp_path / "run", **SETTINGS)
    assert not (tmp_path / "run").exists()


def test_it_resumes_shares_ranks_and_starts_from_an_encoder(
    tmp_path, assert_resumes_and_shares, pretrained, finetuned, colours, colours_val
):
    given = {"data": colours, "val": colours_val, "teacher": finetuned}
    run = assert_resumes_and_shares(
        partial(vitmae.finetune, "deit-tiny", **given, **SETTINGS, **{"model.drop_path": 0})
    )
    assert vitmae.evaluate(run, colours_val)["loss"] == pytest.approx(run.metrics["val_loss"])
    for number, init in enumerate((pretrained, run)):
        more = vitmae.finetune(
            init=init, **given, out=tmp_path / str(number), train=SETTINGS["train"]
        )
        assert more.load().config.encoder.registers == 1
        assert init is run or more.metrics["val_top1"] == 100


def test_repeated_crops_of_an_image_lie_apart():
    found = BatchSampler(1000, 300, seed=0, repeats=3, apart=True).indices(0)
    assert (
        len(set(found.samples)) == 100
        and len(set(zip(found.samples, found.epochs, strict=True))) == 300
    )
    assert (found.samples[::2] == found.samples[1::2]).mean() < 0.05
