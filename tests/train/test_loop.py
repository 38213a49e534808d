import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch

import vitmae
from tests.helpers import (
    assert_same_run,
    losses,
    tiny,
    write_photos,
)
from vit import UserError


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        ({"train__workers": 2}, 0),
        ({"train__micro_batch": 3}, 1e-5),
        ({"train__checkpoint_activations": True}, 1e-6),
        ({"train__precision": "bf16"}, 0.02),
        ({"train__precision": "fp16"}, 0.02),
    ],
)
def test_the_layout_does_not_change_the_curve(tmp_path, pretrained, photos, change, tolerance):
    vitmae.pretrain(data=photos, out=tmp_path, **tiny(**change))
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=tolerance, rel=0)


@pytest.mark.parametrize("recomputed", [False, True])
def test_compiled_blocks_follow_the_eager_curve(
    tmp_path, pretrained, photos, monkeypatch, recomputed
):
    graphs, compile = [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager" if recomputed else "inductor")(
            graph, inputs
        )

    torch._dynamo.reset()
    monkeypatch.setattr(
        torch, "compile", lambda *given, **options: compile(*given, **options, backend=counting)
    )
    settings = tiny(train__compile=True, train__checkpoint_activations=recomputed)
    vitmae.pretrain(data=photos, out=tmp_path, **settings)
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=1e-4)
    # The encoder's two blocks share a graph. Each stack's tokens, the loss and the trial have one.
    assert (sum("softmax" in code for code in graphs), len(graphs)) == (2, 6)


def test_with_no_compiler_auto_goes_on_and_says_so(tmp_path):
    script = (
        "import torch; from vit.train.compile import should_compile; "
        "assert not should_compile('auto', torch.device('cpu'), 1e20)"
    )
    broken = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=broken, capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "goes on uncompiled" in done.stderr


def test_a_bad_file_is_named_once_and_never_dropped_silently(tmp_path, capsys):
    data = write_photos(tmp_path / "data", 10)
    (data / "003.png").write_bytes(b"")
    run = vitmae.pretrain(data=data, out=tmp_path / "run", **tiny())
    assert capsys.readouterr().err.count("003.png") == 1
    scores = vitmae.evaluate(run.model, data)
    assert (scores["count"], scores["unreadable"]) == (9, 1)
    assert "003.png" in capsys.readouterr().err


@pytest.mark.parametrize(("bad", "message"), [(8, "more than 5%"), (20, "cannot be read")])
def test_many_bad_files_stop_the_run(tmp_path, bad, message):
    data = write_photos(tmp_path / "data", 20)
    for path in sorted(data.iterdir())[:bad]:
        path.write_bytes(b"not an image")
    with pytest.raises(UserError, match=message):
        vitmae.pretrain(data=data, out=tmp_path / "run", **tiny())


def test_divergence_stops_the_run_and_publishes_no_model(tmp_path, photos):
    with pytest.raises(UserError, match="not finite"):
        vitmae.pretrain(data=photos, out=tmp_path, **tiny(train__steps=60, optim__lr=1e30))
    assert not (tmp_path / "model").exists()


@pytest.fixture
def unfinished(tmp_path, pretrained):
    """A run that was killed after its last checkpoint, with its model not yet written."""
    shutil.copytree(pretrained, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    return tmp_path / "run"


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def test_a_damaged_checkpoint_gives_way_to_the_previous_one(unfinished, pretrained, capsys):
    flip_a_byte(unfinished / "checkpoints/step-00000008.safetensors")
    vitmae.pretrain(unfinished / "config.yaml", out=unfinished)
    said = capsys.readouterr().err
    assert "checksum" in said and "Resuming from step 5" in said
    assert_same_run(unfinished, pretrained)


def test_a_run_never_silently_restarts(unfinished):
    for path in (unfinished / "checkpoints").iterdir():
        flip_a_byte(path)
    with pytest.raises(UserError, match="Every checkpoint"):
        vitmae.pretrain(unfinished / "config.yaml", out=unfinished)


def test_resuming_after_the_end_changes_nothing(unfinished, pretrained):
    for _ in range(2):
        vitmae.pretrain(unfinished / "config.yaml", out=unfinished)
        assert_same_run(unfinished, pretrained)


def test_another_recipe_or_dataset_is_refused_by_name(unfinished, held_out):
    for change, named in [
        ({"optim.lr": 0.5}, "optim.lr was 0.003, and is now 0.5"),
        ({"data": held_out}, "data was 20 images"),
        ({"model.mask_ratio": 0.5}, "model.mask_ratio was 0.75"),
    ]:
        with pytest.raises(UserError, match=named):
            vitmae.pretrain(unfinished / "config.yaml", out=unfinished, **change)


def test_files_that_are_not_a_runs_are_not_overwritten(tmp_path, photos):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="would overwrite"):
        vitmae.pretrain(data=photos, out=tmp_path, **tiny())
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_failed_write_costs_no_checkpoint(unfinished, pretrained):
    (unfinished / "checkpoints/step-00000008.safetensors").unlink()
    limit, before = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limit[1]))
    try:
        with pytest.raises(OSError, match="Could not write"):
            vitmae.pretrain(unfinished / "config.yaml", out=unfinished)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        signal.signal(signal.SIGXFSZ, before)
    vitmae.pretrain(unfinished / "config.yaml", out=unfinished)
    assert_same_run(unfinished, pretrained)
