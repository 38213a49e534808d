import shutil

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

import vitmae
from tests.helpers import randomised
from vit import ViT, ViTConfig
from vit.vision.config import ClassifierConfig
from vit.vision.downstream.objectives import Classes
from vit.vision.sources.classes import read_labels, unnamed_classes
from vit.vision.sources.index import ImageFiles


def test_classify_labels_each_readable_image_in_order(tmp_path, finetuned, colours_val, capsys):
    shutil.copytree(colours_val, data := tmp_path / "data")
    (data / "green/1.png").write_bytes(b"")
    results = list(vitmae.classify(finetuned, data, top=2, batch_size=2))
    assert [result["label"] for result in results] == ["green"] * 2 + ["red"] * 3
    assert "green/1.png" in capsys.readouterr().err
    model, first = vitmae.load(finetuned), results[0]
    best = model(vitmae.prepare(model, [first["path"]]))[0].softmax(0).topk(2).values.tolist()
    assert [entry["score"] for entry in first["top"]] == pytest.approx(best, abs=1e-5)
    assert first["top"][0] == {"label": first["label"], "score": first["score"]}


@pytest.mark.parametrize("pool", ["cls", "mean"])
def test_embed_sees_all_patches_and_gives_the_same_twice(tmp_path, pretrained, photos, pool):
    arrays = vitmae.embed(pretrained, photos, tmp_path / "a.npz", pool)
    saved = np.load(tmp_path / "a.npz")
    assert saved["paths"].tolist() == sorted(map(str, photos.iterdir()))
    assert np.array_equal(
        saved["features"], vitmae.embed(pretrained, photos, pool=pool)["features"]
    )
    encoder = vitmae.load_encoder(pretrained)
    tokens = encoder(vitmae.prepare(encoder, arrays["paths"])).detach()
    expected = tokens[:, 0] if pool == "cls" else tokens[:, 1:].mean(1)
    np.testing.assert_allclose(arrays["features"], expected, atol=1e-5)


def test_feature_and_attention_maps_are_timms():
    ours = randomised(ViT(ViTConfig(width=32, depth=3, heads=4, patch_size=4, image_size=(8, 20))))
    theirs = timm.models.VisionTransformer((8, 20), 4, 3, 0, embed_dim=32, depth=3, num_heads=4)
    theirs.load_state_dict(ours.state_dict())
    images = torch.randn(2, 3, 8, 20)
    for norm in (False, True):
        expected = theirs.forward_intermediates(images, [0, 2], norm=norm, intermediates_only=True)
        torch.testing.assert_close(
            ours.feature_maps(images, [0, -1], norm), expected, rtol=1e-4, atol=1e-4
        )
    seen = []
    theirs.blocks[1].attn.fused_attn = False
    theirs.blocks[1].attn.attn_drop.register_forward_hook(lambda _, __, out: seen.append(out))
    theirs(images)
    torch.testing.assert_close(ours.attention_maps(images, 1).flatten(2), seen[0][:, :, 0, 1:])


def test_another_input_size_stretches_the_stored_positions(pretrained):
    encoder, images = vitmae.load_encoder(pretrained), torch.randn(1, 3, 24, 40)
    resized = vitmae.load_encoder(pretrained, image_size=(24, 40))
    expected = timm.layers.resample_abs_pos_embed(encoder.pos_embed, [6, 10], antialias=False)
    torch.testing.assert_close(resized.pos_embed, expected)
    torch.testing.assert_close(encoder.feature_maps(images), resized.feature_maps(images))


def test_wordnet_folders_map_onto_an_imagenet_head(tmp_path):
    files = ImageFiles.of(tmp_path, ["n01443537/a.jpg", "n02012849/a.jpg", "n03126707/a.jpg"])
    assert read_labels(files, unnamed_classes(1000, "A head")).values.tolist() == [1, 134, 517]


def test_scores_follow_their_definitions(tmp_path):
    torch.manual_seed(0)
    logits, labels, classes = torch.randn(50, 8), torch.randint(8, (50,)), list("abcdefgh")
    files = ImageFiles.of(tmp_path, [f"{classes[label]}/{n}" for n, label in enumerate(labels)])
    objective = Classes(ClassifierConfig(None, classes))
    scores = objective.scores(objective.rows(logits, labels) | {"index": torch.arange(50)}, files)
    said = logits.argmax(1)
    theirs = {
        "balanced_top1": balanced_accuracy_score(labels, said),
        "f1": f1_score(labels, said, average="macro"),
    }
    theirs["auc"] = roc_auc_score(labels, logits.softmax(1), multi_class="ovr")
    interval = binomtest(int((said == labels).sum()), 50).proportion_ci(method="wilson")
    theirs |= {
        "top1_low": interval.low,
        "top1_high": interval.high,
        "baseline_top1": labels.bincount().max().item() / 50,
    }
    assert {name: scores[name] / 100 for name in theirs} == pytest.approx(theirs, abs=1e-4)
    assert "warning" not in scores
    constant = objective.rows(logits[:1].expand(50, -1), labels) | {"index": torch.arange(50)}
    assert "collapsed" in objective.scores(constant, files)["warning"]
    top1, top5 = timm.utils.accuracy(logits, labels, (1, 5))
    expected = [top1.item(), top5.item(), F.cross_entropy(logits, labels).item()]
    assert [scores[name] for name in ("top1", "top5", "loss")] == pytest.approx(expected)
    assert sum(count for a, b, count in scores["confusion"] if a == b) == round(top1.item() / 2)
    wrong = logits.softmax(1).amax(1)[logits.argmax(1) != labels]
    assert scores["mistakes"][0]["score"] == pytest.approx(wrong.max())
