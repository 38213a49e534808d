"""Label sets, numbers and masks, from the data to the predictions and exports."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, jaccard_score, r2_score

import vitmae
from tests.helpers import assert_same_run, losses, tiny_mae
from vit import UserError
from vit.data.dataset import Indices
from vit.tables import with_columns
from vit.vision.config import CropConfig
from vit.vision.data.dataset import ImageDataset
from vit.vision.sources.find import find_images
from vit.vision.sources.splits import find_splits
from vit.vision.sources.targets import read_masks

TRAIN = {"steps": 4, "batch_size": 8, "precision": "fp32", "log_every": 1, "save_every": 2}
COLOURS = {3: (220, 30, 30), 7: (30, 30, 220), 255: (0, 0, 0)}


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Each image has a red rectangle on blue, and some have a black top row."""
    folder, chance = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    rows = [("image", "area", "tags", "patient")]
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number in range(60):
        mask = np.full((24 + number % 2, 32), 7, np.uint8)
        mask[: chance.integers(4, 24), : chance.integers(4, 32)] = 3
        mask[: number % 2 * 2] = 255
        pixels = np.array([COLOURS.get(value, (0, 0, 0)) for value in range(256)])[mask]
        Image.fromarray((pixels + chance.integers(9, size=pixels.shape)).astype(np.uint8)).save(
            folder / f"images/{number}.png"
        )
        Image.fromarray(mask).save(folder / f"masks/{number}_mask.png")
        area = (mask == 3).mean()
        tags = ["=large" if area > 0.3 else "small", *(["barred"] * (number % 2))]
        rows.append((f"images/{number}.png", 1000 + 50 * area, " ".join(tags), number // 3))
    with (folder / "labels.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    return folder


def settings_for(task, shapes):
    settings = {
        "init": tiny_mae().encoder,
        "task": task,
        "val": 0.25,
        "model.pool": "mean",
        "train": TRAIN,
    }
    if task == "segmentation":
        return settings | {"data": shapes / "images", "masks": shapes / "masks"}
    return settings | {
        "data": shapes / "labels.csv",
        "table.label": "area" if task == "regression" else "tags",
    }


def held_out(run):
    with (run.folder / "split.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["split"] == "val"]


@pytest.mark.parametrize("command", [vitmae.probe, vitmae.finetune])
def test_numbers_are_predicted_in_their_own_units(tmp_path, shapes, command):
    run = command(out=tmp_path / "run", **settings_for("regression", shapes))
    paths, actual = zip(*((row["path"], float(row["label"])) for row in held_out(run)), strict=True)
    predicted = [found["value"] for found in vitmae.regress(run, paths, out=tmp_path / "a.csv")]
    assert run.metrics["val_r2"] == pytest.approx(r2_score(actual, predicted), abs=0.01)
    assert run.metrics["val_r2"] > 0.8 and len((tmp_path / "a.csv").read_text().splitlines()) == 16
    exported = vitmae.export(run, "timm", tmp_path / "timm")
    assert next(vitmae.regress(exported, paths))["value"] == pytest.approx(predicted[0], abs=0.01)
    with pytest.raises(UserError, match="vitmae regress"):
        vitmae.classify(run, paths)


def test_label_sets_get_a_probability_each_also_in_transformers(tmp_path, shapes):
    from transformers import AutoModelForImageClassification

    run = vitmae.finetune(out=tmp_path / "run", balance=True, **settings_for("multi_label", shapes))
    rows, classes = held_out(run), ["=large", "barred", "small"]
    paths = [row["path"] for row in rows]
    found = list(vitmae.classify(run, paths, out=tmp_path / "a.csv"))
    probs = [
        [{k["label"]: k["score"] for k in result["top"]}[name] for name in classes]
        for result in found
    ]
    actual = [[name in row["label"] for name in classes] for row in rows]
    assert run.metrics["val_map"] == pytest.approx(100 * average_precision_score(actual, probs))
    assert run.metrics["val_map"] > 90 and ",'=large" in (tmp_path / "a.csv").read_text()
    theirs = AutoModelForImageClassification.from_pretrained(
        vitmae.export(run, "hf", tmp_path / "hf")
    )
    images = run.load().encoder.patchify.normalise(vitmae.prepare(run, paths))
    assert theirs.config.problem_type == "multi_label_classification"
    torch.testing.assert_close(
        theirs(images).logits.sigmoid(), torch.tensor(probs), atol=1e-3, rtol=0
    )
    assert next(vitmae.classify(tmp_path / "hf", paths))["labels"] == found[0]["labels"]


@pytest.mark.parametrize("command", [vitmae.probe, vitmae.finetune])
def test_masks_are_scored_and_predicted_at_the_images_own_size(tmp_path, shapes, command):
    run = command(out=tmp_path / "run", **settings_for("segmentation", shapes))
    paths = [row["path"] for row in held_out(run)]
    said = np.concatenate([np.ravel(found["mask"]) for found in vitmae.segment(run, paths)])
    masks = (
        Image.open(path.replace("images", "masks").replace(".png", "_mask.png")) for path in paths
    )
    actual = np.concatenate([np.ravel(mask) for mask in masks])
    expected = 100 * jaccard_score(actual[actual != 255], said[actual != 255], average="macro")
    assert vitmae.evaluate(run, paths, masks=shapes / "masks")["miou"] == pytest.approx(expected)
    assert run.metrics["val_miou"] == pytest.approx(expected, abs=0.5) and expected > 85
    assert run.pictures.keys() == {"masks", "scores"}
    vitmae.segment(run, shapes / "images/1.png", tmp_path / "out")
    assert Image.open(tmp_path / "out/1.png").size == (32, 25)
    with pytest.raises(UserError, match="did not write"):
        vitmae.segment(run, shapes / "images", shapes / "images")


@pytest.mark.parametrize(
    "head", [{"task": "segmentation"}, {"task": "regression", "model.pool": "attention"}]
)
def test_other_heads_resume_follow_on_two_ranks_and_export(tmp_path, shapes, head, on_ranks):
    settings = settings_for(head["task"], shapes) | head
    whole = vitmae.finetune(out=tmp_path / "whole", **settings)
    cut = shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model", "*4.s*"))
    assert_same_run(vitmae.finetune(out=cut, **settings).folder, whole.folder)
    on_ranks(2, lambda: vitmae.finetune(out=tmp_path / "two", **settings))
    assert losses(tmp_path / "two") == pytest.approx(losses(whole), abs=0.01)
    session = onnxruntime.InferenceSession(vitmae.export(whole, "onnx", tmp_path / "a.onnx"))
    images = torch.randn(3, 3, 16, 16)
    theirs = torch.tensor(session.run(None, {"images": images.numpy()})[0])
    torch.testing.assert_close(theirs, whole.load()(images), atol=1e-2, rtol=1e-3)
    with pytest.raises(UserError, match="Only onnx"):
        vitmae.export(whole, "timm", tmp_path / "timm")


def test_crops_flips_and_turns_move_the_mask_with_the_image(shapes):
    labels, _ = read_masks(find_images(shapes / "images"), shapes / "masks", None)
    crop = CropConfig(area=(0.5, 1), flip_vertical=True, quarter_turns=True)
    data = ImageDataset(labels.files, tiny_mae().config.encoder, crop, labels)
    batch = data.load(Indices.of(range(60))).tensors
    is_red, is_known = batch["images"][:, 0] > batch["images"][:, 2], batch["labels"] >= 0
    assert (is_red == (batch["labels"] == 0))[is_known].float().mean() > 0.98
    plain = replace(crop, area=(1, 1), crop="relative", aspect=1)
    views = ImageDataset(labels.files, data.model, plain, labels).load(
        Indices(np.ones(99, int), np.arange(99))
    )
    assert len(views.tensors["images"].unique(dim=0)) == 8


def test_a_share_is_held_out_by_class_and_in_whole_groups(shapes):
    def split(seed=0, **columns):
        return find_splits(
            with_columns(shapes / "labels.csv", {"label": "tags"} | columns), 0.2, seed=seed
        )

    train, val = split()
    assert np.abs(np.bincount(val.labels) - np.bincount(train.labels) / 4).max() < 1
    assert val.names() == split()[1].names() != split(seed=1)[1].names()
    train, val = split(group="patient")
    patients = [{int(name[7:-4]) // 3 for name in part.names()} for part in (train, val)]
    assert (
        patients[0].isdisjoint(patients[1]) and len(train) + len(val) == 60 and 9 <= len(val) <= 15
    )


def test_fine_tuning_starts_from_the_probe_and_keeps_the_norm(pretrained, colours, colours_val):
    settings = {"init": pretrained, "data": colours, "val": colours_val}
    probed = vitmae.probe(**settings, train={"precision": "fp32"})
    tuned = vitmae.finetune(**settings, train=TRAIN | {"steps": 1}, optim={"lr": 1e-9})
    assert tuned.metrics["val_loss"] == pytest.approx(probed.metrics["val_loss"], abs=1e-3)


def test_held_out_images_are_not_scored_against_training_masks(tmp_path, shapes):
    (tmp_path / "val").mkdir()
    Image.new("RGB", (32, 24)).save(tmp_path / "val/0.png")
    with pytest.raises(UserError, match="--val_masks"):
        vitmae.probe(**settings_for("segmentation", shapes) | {"val": tmp_path / "val"})
