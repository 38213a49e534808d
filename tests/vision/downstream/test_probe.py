import copy
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.optim import Lars

import vitmae
from benchmarks.probe_fit import features_of
from tests.helpers import assert_same_run, rows, tiny, write_colours
from vit.data.evaluator import Evaluator
from vit.runtime.world import World
from vit.train.optim.lars import LARS
from vit.vision.config import ClassifierConfig
from vit.vision.downstream import solver
from vit.vision.downstream.neighbours import RIDGE_PENALTY, knn_predict, ridge_leave_one_out
from vit.vision.downstream.objectives import Classes
from vit.vision.downstream.probing import build_task
from vit.vision.downstream.settings import ProbeConfig
from vitmae.settings import resolve

SHORT = {"train.steps": 30, "train.batch_size": 10, "train.save_every": 20, "train.device": "cpu"}
SHORT |= {"train.precision": "fp32", "model.pool": "mean"}


@pytest.mark.parametrize(
    ("recipe", "protocol"), [("probe-sweep", "quick"), ("probe-imagenet", "paper")]
)
def test_a_probe_learns_names_its_protocol_keeps_the_encoder_and_resumes(
    tmp_path, pretrained, colours, colours_val, recipe, protocol
):
    settings = SHORT | ({"optim.lr": 8, "train.batch_size": 30} if protocol == "paper" else {})
    run = vitmae.probe(
        recipe, init=pretrained, data=colours, val=colours_val, out=tmp_path / "a", **settings
    )
    assert (run.metrics["protocol"], run.metrics["val_top1"]) == (protocol, 100)
    assert vitmae.evaluate(run.model, colours_val)["loss"] == pytest.approx(
        run.metrics["val_loss"], abs=2e-3
    )
    encoders = (vitmae.load_encoder(model).state_dict() for model in (pretrained, run.model))
    torch.testing.assert_close(*encoders, rtol=0, atol=0)

    shutil.copytree(
        run.folder, out := tmp_path / "b", ignore=shutil.ignore_patterns("model", "*30.*")
    )
    vitmae.probe(out / "config.yaml", out=out)
    assert_same_run(out, run.folder)


def test_the_quick_probe_chooses_without_the_reported_set_on_any_ranks(
    tmp_path, pretrained, colours, colours_val
):
    shutil.copytree(colours, data := tmp_path / "data")
    (data / "green/4.png").write_bytes(b"")
    settings = SHORT | {"init": pretrained, "data": data, "sweep": [1e-9, 10, 1e-8]}
    alone = vitmae.probe(out=tmp_path / "alone", **settings)
    shared = vitmae.probe(out=tmp_path / "shared", val=colours_val, devices=2, **settings)
    assert (shared.metrics["val_knn_top1"], shared.metrics["val_count"]) == (100, 6)
    assert shared.metrics["chosen_lr"] == alone.metrics["chosen_lr"]
    heads = (vitmae.load(run.model).head.state_dict() for run in (alone, shared))
    torch.testing.assert_close(*heads, rtol=0.02, atol=0.02)


def test_lars_is_timms_with_matrices_always_adapted():
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    groups = [{"params": [theirs.weight], "always_adapt": True}, {"params": [theirs.bias]}]
    optimizers = LARS([{"params": ours.parameters(), "lr": 2.0}]), Lars(groups, 2.0, 0.9, eps=0)
    vars(optimizers[0]).update(grad_scale=torch.tensor(1.0), found_inf=torch.tensor(0.0))
    for x in torch.randn(4, 8, 5):
        for layer, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            layer(x).tanh().mean().backward()
            optimizer.step()
    ours.weight.grad.fill_(torch.nan)
    optimizers[0].found_inf += 1
    optimizers[0].step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_cheap_classifiers_equal_their_definitions():
    torch.manual_seed(0)
    x, labels = torch.randn(60, 6), torch.randint(4, (60,))
    by_vote, by_fit = [], []
    for row in range(60):
        rest = torch.arange(60) != row
        near = F.cosine_similarity(x[rest], x[row]).topk(20)
        by_vote.append(labels[rest][near.indices].bincount((near.values / 0.07).exp(), 4).argmax())
        a = F.pad(x, (0, 1), value=1)
        gram = a[rest].T @ a[rest] + RIDGE_PENALTY * 60 * torch.eye(7)
        by_fit.append(
            (a[row] @ gram.inverse() @ a[rest].T @ F.one_hot(labels[rest]).float()).argmax()
        )
    chunks = zip(x.split(13), labels.split(13), strict=True)
    assert knn_predict(x, chunks, 4, skip_nearest=True).tolist() == by_vote
    assert ridge_leave_one_out(x, labels, 4).tolist() == by_fit


def test_pretraining_logs_scores_from_step_zero_and_learns_the_same(tmp_path, photos, pretrained):
    labelled = write_colours(tmp_path / "labelled", 8)
    run = vitmae.pretrain(data=photos, out=tmp_path / "run", **tiny(monitor__data=labelled))
    scored = [row for row in rows(run.folder) if "knn_top1" in row]
    assert scored == [{"step": step, "knn_top1": 100, "probe_top1": 100} for step in (0, 8)]
    assert run.metrics["loss"] == rows(pretrained)[-2]["loss"]


def test_other_held_out_data_is_scored_anew_and_an_unfinished_probe_is_no_model(
    tmp_path, pretrained, colours, colours_val
):
    settings = SHORT | {
        "config": "probe-sweep",
        "init": pretrained,
        "data": colours,
        "out": tmp_path,
    }
    assert vitmae.probe(val=colours_val, **settings).metrics["val_count"] == 6
    assert vitmae.probe(val=colours, **settings).metrics["val_count"] == 30
    assert [row["val_count"] for row in rows(tmp_path) if "val_count" in row] == [30]
    with pytest.raises(vitmae.UserError, match="no model until"):
        vitmae.load(tmp_path / "checkpoints/step-00000020.safetensors")


def test_a_fine_tuned_encoder_is_probed_by_its_own_pooling(tmp_path, finetuned, colours):
    run = vitmae.probe(init=finetuned, data=colours, out=tmp_path, train={"steps": 1})
    assert vitmae.load(run.model).config.pool == "mean"


@pytest.mark.parametrize("is_large", [False, True])
def test_the_fit_is_scikit_learns_at_the_penalty_that_is_best_on_new_data(monkeypatch, is_large):
    monkeypatch.setattr(solver, "MANY_ROWS", 0 if is_large else 10**6)
    monkeypatch.setattr(solver, "MAX_HELD_VALUES", 0 if is_large else 10**6)
    chance = np.random.default_rng(0)
    y = chance.choice(3, 3400, p=[0.7, 0.2, 0.1])
    x = (
        (chance.normal(size=(3400, 40)) + 0.25 * chance.normal(size=(3, 40))[y])
        * np.logspace(-2, 1, 40)
        + 1
    ).astype(np.float16)
    features = features_of(x[:400], y[:400])
    fit = solver.Solver(
        features, Classes(ClassifierConfig(None, list("012"))), 0, torch.device("cpu")
    ).fit()
    x = x.astype(np.float32)

    def theirs(penalty):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (400 * penalty), tol=1e-8))
        return model.fit(x[:400], y[:400]).predict_proba(x[400:])

    ours = F.linear(torch.tensor(x[400:]), fit.weight, fit.bias).softmax(1).numpy()
    np.testing.assert_allclose(ours, theirs(fit.penalty), atol=0.01)
    losses = [log_loss(y[400:], theirs(penalty)) for penalty in np.logspace(-4, 1, 11)]
    assert log_loss(y[400:], ours) < min(losses) + 0.02 < min(losses[0], losses[-1])


@pytest.mark.parametrize(
    "options", [{"pool": "attention"}, {"pool": "both"}, {"layer": "auto"}, {"layer": 0}]
)
def test_pretrained_features_are_read_as_they_were_probed(
    tmp_path, pretrained, colours, colours_val, options
):
    settings = {"init": pretrained, "data": colours, "val": colours_val, "out": tmp_path}
    settings |= {"model": options, "train": {"steps": 30, "batch_size": 10, "precision": "fp32"}}
    run = vitmae.probe(**settings)
    assert run.metrics["val_top1"] == 100
    assert vitmae.evaluate(run, colours_val)["loss"] == pytest.approx(
        run.metrics["val_loss"], abs=3e-3
    )
    depth = 1 + run.metrics.get("chosen_layer", options.get("layer", 1))
    assert len(run.load().encoder.blocks) == depth
    assert vitmae.probe(**settings).metrics == run.metrics


def test_a_comparison_tells_a_useful_encoder_from_a_useless_one(tmp_path, finetuned):
    blind = vitmae.load_encoder(finetuned)
    torch.nn.init.zeros_(blind.patch_embed.proj.weight)
    data = write_colours(tmp_path / "data", 10)
    found = vitmae.compare([finetuned, blind], data=data, val=0.4, out=tmp_path / "a.png")
    trained, useless, untrained = found.rows
    assert trained["top1_low"] > useless["top1_high"] and "collapsed" in useless["warning"]
    assert (untrained["model"], untrained["count"]) == ("untrained", 12)
    assert Image.open(tmp_path / "a.png").size == found.picture.size


def test_the_sweep_keeps_the_rate_that_did_best(pretrained, colours):
    task = build_task(
        resolve(ProbeConfig, "probe-sweep", {"init": pretrained, "data": colours, "out": "x"})
    )
    labels = task.data.labels.values
    task.data = features_of(np.eye(32)[labels], labels)
    task.mean, task.std = torch.zeros(32), torch.ones(32)
    task.weights[4].data = torch.eye(32)[:3].repeat(2, 1)
    task.finish(Evaluator.on(World(torch.device("cpu")), "fp32"))
    assert task.chosen == {"chosen_lr": 0.01, "selection_top1": 100}
