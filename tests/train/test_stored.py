"""The files in tests/stored were written by format version 1. Never regenerate them."""

import shutil

import numpy as np
import pytest

import vitmae
from tests.helpers import ROOT, rows

STORED = ROOT / "tests" / "stored"


def write_data(folder):
    """Arrays, because their bytes do not depend on an encoder's version."""
    for index in range(6):
        (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.arange(12 * 12 * 3).reshape(12, 12, 3) * (index + 1) % 251
        np.save(folder / str(index % 2) / f"{index}.npy", pixels.astype(np.uint8))
    return folder


@pytest.mark.parametrize("command", ["pretrain", "finetune"])
def test_a_stored_model_scores_as_it_did_and_a_stored_run_resumes(tmp_path, command):
    data, stored = write_data(tmp_path / "data"), STORED / f"{command}-v1"
    expected = pytest.approx(rows(stored)[-1]["val_loss"], abs=1e-4)
    assert vitmae.evaluate(stored / "model", data)["loss"] == expected

    shutil.copytree(stored / "checkpoints", tmp_path / "run/checkpoints")
    places = {"data": data, "val": data, "out": tmp_path / "run"}
    assert (
        getattr(vitmae, command)(stored / "config.yaml", **places).metrics["val_loss"] == expected
    )
    assert rows(tmp_path / "run")[0]["step"] == 3
