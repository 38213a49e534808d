import shutil

import numpy as np
import pytest
import torch

import vitmae
from mae.bench import timed_step
from tests.helpers import losses, on_call, rows, tiny, tiny_mae, tiny_text
from vit import UserError
from vit.train.config import TrainConfig
from vit.train.loop import Run

pytestmark = pytest.mark.gpu


def on_gpu(**changes):
    return tiny(**{"train__device": "cuda", "devices": 1, "train__workers": 2} | changes)


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        ({}, 1e-4),
        ({"train__cuda_graph": False}, 1e-4),
        ({"train__micro_batch": 2}, 1e-4),
        ({"train__micro_batch": 2, "train__checkpoint_activations": True}, 1e-4),
        ({"train__precision": "fp16"}, 0.02),
        ({"train__precision": "bf16", "train__compile": True, "train__micro_batch": 4}, 0.02),
    ],
)
def test_the_gpu_follows_the_cpu(tmp_path, pretrained, photos, held_out, change, tolerance):
    result = vitmae.pretrain(data=photos, val=held_out, out=tmp_path, **on_gpu(**change))
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=tolerance)
    expected = pytest.approx(rows(pretrained)[-1]["val_loss"], abs=tolerance)
    assert result.metrics["val_loss"] == expected
    assert vitmae.evaluate(tmp_path, held_out, device="cuda")["loss"] == expected


def test_a_cpu_run_resumes_over_nccl(tmp_path, pretrained, monkeypatch):
    shutil.copytree(
        pretrained, out := tmp_path / "run", ignore=shutil.ignore_patterns("model", "*8.*")
    )
    for name, value in {"RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("VITMAE_RENDEZVOUS", str(tmp_path / "rendezvous"))
    vitmae.pretrain(out / "config.yaml", out=out, train={"device": "cuda", "micro_batch": 4})
    assert losses(out) == pytest.approx(losses(pretrained), abs=1e-4)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_follow_the_cpu(tmp_path, pretrained, photos):
    vitmae.pretrain(data=photos, out=tmp_path, **on_gpu(devices=2))
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("graph", [True, False])
def test_a_step_never_waits_for_the_device(precision, graph):
    step = timed_step(
        tiny_mae().config, TrainConfig(batch_size=4, precision=precision, cuda_graph=graph)
    )
    for _ in range(3):
        step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.stepper.take_metrics()["loss"] > 0


def test_running_out_of_memory_names_the_setting(tmp_path, photos):
    settings = on_gpu(model__image_size=256, train__batch_size=256, train__micro_batch=256)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(5e8 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(UserError, match=r"train\.micro_batch"):
            vitmae.pretrain(data=photos, out=tmp_path, **settings)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("compile", [False, True])
def test_fine_tuning_follows_the_cpu(tmp_path, finetuned, compile):
    settings = {"model.drop_path": 0, "augment.erase": 0, "train.steps": 8}
    cpu = vitmae.finetune(finetuned / "config.yaml", out=tmp_path / "cpu", **settings)
    settings |= {"train.device": "cuda", "devices": 1, "train.compile": compile, "train.workers": 2}
    gpu = vitmae.finetune(finetuned / "config.yaml", out=tmp_path / "gpu", **settings)
    assert losses(gpu.folder) == pytest.approx(losses(cpu.folder), abs=1e-3)
    assert gpu.metrics["val_loss"] == pytest.approx(cpu.metrics["val_loss"], abs=1e-3)


def test_a_replayed_pass_draws_the_same_random_numbers_as_a_plain_one(tmp_path, finetuned):
    settings = {"train.device": "cuda", "devices": 1, "train.steps": 8, "model.drop_path": 0.5}
    for graph in (True, False):
        settings |= {"out": tmp_path / str(graph), "train.cuda_graph": graph, "train.workers": 0}
        vitmae.finetune(finetuned / "config.yaml", **settings)
    assert losses(tmp_path / "True") == pytest.approx(losses(tmp_path / "False"), abs=1e-4)


@pytest.mark.parametrize("recipe", ["probe-quick", "probe-imagenet"])
def test_probes_learn(tmp_path, finetuned, colours, colours_val, recipe):
    settings = {"train.steps": 30, "train.batch_size": 30, "train.workers": 2, "model.pool": "mean"}
    settings |= {"init": finetuned, "data": colours, "val": colours_val, "devices": 1}
    rate = 8 if recipe == "probe-imagenet" else 1e-3
    assert (
        vitmae.probe(recipe, out=tmp_path, optim={"lr": rate}, **settings).metrics["val_top1"]
        == 100
    )


def test_using_a_model_gives_what_the_cpu_gives(pretrained, finetuned, colours):
    def results(device):
        scores = [result["score"] for result in vitmae.classify(finetuned, colours, device=device)]
        features = vitmae.embed(finetuned, colours, device=device, batch_size=4)["features"]
        picture = np.asarray(vitmae.reconstruct(pretrained, colours, device=device)) / 1e4
        vitmae.visualize(pretrained, colours, device=device)
        return scores, features, picture

    torch.testing.assert_close(results("cuda"), results("cpu"), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1), ("fp16", 0.1)])
def test_a_translator_trains_as_on_the_cpu(tmp_path, numbers, precision, tolerance):
    settings = tiny_text(data=numbers / "train", val=numbers / "val", model__dropout=0, devices=1)
    settings |= {"train.precision": precision}
    vitmae.train_translator(out=tmp_path / "cpu", **settings)
    vitmae.train_translator(out=tmp_path / "gpu", **settings | {"train.device": "cuda"})
    assert losses(tmp_path / "gpu") == pytest.approx(losses(tmp_path / "cpu"), abs=tolerance)


@pytest.mark.parametrize("recipe", ["mae-base-fast", "vit-masked-patches", "beit-pixels"])
def test_other_pretraining_recipes_follow_the_cpu(tmp_path, photos, recipe):
    settings = on_gpu(data=photos)
    if recipe != "mae-base-fast":
        settings["model.decoder_depth"] = 0
    vitmae.pretrain(recipe, out=tmp_path / "gpu", **settings)
    vitmae.pretrain(recipe, out=tmp_path / "cpu", **settings | {"train.device": "cpu"})
    assert losses(tmp_path / "gpu") == pytest.approx(losses(tmp_path / "cpu"), abs=1e-3)


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("recipe", ["gpt-tiny", "bert-tiny"])
def test_a_language_model_trains_and_writes_as_on_the_cpu(tmp_path, numbers, recipe, window):
    settings = {"data": numbers / "train.en", "devices": 1, "model.window": window}
    written = []
    for device in ("cpu", "cuda"):
        train = {"steps": 8, "log_every": 1, "precision": "fp32", "device": device}
        vitmae.train_lm(recipe, out=tmp_path / device, train=train, **settings)
        if recipe == "gpt-tiny":
            written.append(list(vitmae.generate(tmp_path / "cpu", "one", 20, 0, device=device)))
        else:
            written.append(vitmae.fill_mask(tmp_path / "cpu", "one [MASK]", 1, device)[0].token)
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), abs=1e-2)
    assert written[0] == written[1]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_search_finds_what_it_does_on_the_cpu(translator, numbers, precision):
    lines = (numbers / "val.en").read_text().splitlines()
    ours = vitmae.translate(translator, lines, precision=precision, device="cuda")
    assert ours == vitmae.translate(translator, lines, device="cpu")


def test_a_worker_that_starts_after_the_ring_is_pinned_can_write_to_it(
    tmp_path, pretrained, photos, monkeypatch
):
    def kill_a_worker(run, loader):
        assert loader._workers.ring.is_pinned
        loader._workers._processes[0].kill()

    on_call(monkeypatch, Run, "_finish_step", 1, kill_a_worker)
    vitmae.pretrain(data=photos, out=tmp_path, **on_gpu())
    assert losses(tmp_path) == pytest.approx(losses(pretrained), abs=1e-4)


@pytest.mark.parametrize("system", ["teacher", "deit", "igpt", "xl", "parser"])
def test_the_other_systems_follow_the_cpu(tmp_path, finetuned, colours, numbers, system):
    (trees := tmp_path / "trees").write_text("(S (A (N a) (N b)) (N c))\n(S (N c) (A (N a)))\n")
    images = {"data": colours, "val": colours}
    call, recipe, given = {
        "teacher": (vitmae.pretrain, "distill-cifar", images | {"teacher": finetuned}),
        "deit": (vitmae.finetune, "deit-cifar", images | {"teacher": finetuned}),
        "igpt": (vitmae.pretrain, "igpt-cifar", images),
        "xl": (
            vitmae.train_lm,
            "xl-tiny",
            {"data": numbers / "train.en", "val": numbers / "val.en"},
        ),
        "parser": (
            vitmae.train_parser,
            "parse-small",
            {"data": trees, "val": trees, "model.dropout": 0},
        ),
    }[system]
    for device in ("cpu", "cuda"):
        train = {
            "steps": 4,
            "batch_size": 16,
            "log_every": 1,
            "precision": "fp32",
            "device": device,
        }
        call(recipe, **given, out=tmp_path / device, devices=1, train=train)
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), rel=0.01)
