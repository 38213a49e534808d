"""The files in tests/stored have the format version in their names. Never regenerate them."""

import json
import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import vitmae
from tests.helpers import NUMBERS, ROOT, rows, write_pairs

STORED = ROOT / "tests" / "stored"


def write_data(folder):
    """Arrays, because their bytes do not depend on an encoder's version."""
    for index in range(6):
        (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.arange(12 * 12 * 3).reshape(12, 12, 3) * (index + 1) % 251
        np.save(folder / str(index % 2) / f"{index}.npy", pixels.astype(np.uint8))
    return folder


def write_sentences(folder):
    chosen = [words for count in (1, 2) for words in permutations(NUMBERS, count)]
    pairs = [(" ".join(words), " ".join(map(NUMBERS.get, words))) for words in chosen]
    return write_pairs(folder / "numbers", pairs)


@pytest.mark.parametrize(
    "name",
    ["pretrain-v1", "finetune-v1", "pretrain-v2", "train_lm-v2", "pretrain-v3", "finetune-v3"],
)
def test_a_stored_model_scores_as_it_did_and_a_stored_run_resumes(tmp_path, name):
    command, stored = name.partition("-")[0], STORED / name
    data = write_data(tmp_path / "data")
    if command == "train_lm":
        data = write_sentences(tmp_path).with_suffix(".de")
    expected = pytest.approx(rows(stored)[-1]["val_loss"], abs=1e-4)
    assert vitmae.evaluate(stored / "model", data)["loss"] == expected

    shutil.copytree(stored, tmp_path / "run", ignore=shutil.ignore_patterns("model", "*.jsonl"))
    places = {"data": data, "val": data, "out": tmp_path / "run"}
    assert (
        getattr(vitmae, command)(stored / "config.yaml", **places).metrics["val_loss"] == expected
    )
    assert rows(tmp_path / "run")[0]["step"] == 3


def test_a_setting_that_is_newer_than_a_checkpoint_cannot_change_its_run(tmp_path):
    run = shutil.copytree(STORED / "pretrain-v1/checkpoints", tmp_path / "run/checkpoints").parent
    places = {"data": write_data(tmp_path / "data"), "val": None, "out": run}
    with pytest.raises(vitmae.UserError, match=r"model\.masking was unset, and is now block"):
        vitmae.pretrain(STORED / "pretrain-v1/config.yaml", **places, model={"masking": "block"})


def test_a_stored_translator_scores_as_it_did_and_its_run_resumes(tmp_path):
    data, stored = write_sentences(tmp_path), STORED / "translator-v1"
    expected = pytest.approx(rows(stored)[-1]["val_loss"], abs=1e-4)
    assert vitmae.evaluate(stored / "model", data)["loss"] == expected

    run = shutil.copytree(stored, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    result = vitmae.train_translator(stored / "config.yaml", data=data, val=data, out=run)
    assert result.metrics["val_loss"] == expected


@pytest.mark.parametrize("name", ["pack-v1", "pack-v2"])
def test_a_stored_pack_holds_what_it_did(tmp_path, name):
    model, data = STORED / "finetune-v1/model", write_data(tmp_path)
    packed, loose = (vitmae.evaluate(model, source) for source in (STORED / name, data))
    assert (packed["loss"], packed["per_class"]) == (loose["loss"], loose["per_class"])


def test_a_newer_model_or_checkpoint_is_refused(monkeypatch):
    monkeypatch.setattr("vit.store.models.FORMAT_VERSION", 0)
    monkeypatch.setattr("vit.store.checkpoint.FORMAT_VERSION", 0)
    for name in ("model", "checkpoints/step-00000002.safetensors"):
        with pytest.raises(vitmae.UserError, match=r"format version 1, .* Upgrade"):
            vitmae.load(STORED / "pretrain-v1" / name)


def test_sharded_weights_load(tmp_path):
    folder = shutil.copytree(STORED / "finetune-v1/model", tmp_path / "model")
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    shards = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: t for name, t in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    torch.testing.assert_close(dict(vitmae.load(folder).state_dict()), tensors)
