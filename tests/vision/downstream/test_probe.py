import copy
import shutil

import pytest
import torch
import torch.nn.functional as F
from timm.optim import Lars

import vitmae
from tests.helpers import assert_same_run, rows, tiny, write_colours
from vit.train.optim.lars import LARS
from vit.vision.downstream.neighbours import RIDGE_PENALTY, knn_predict, ridge_leave_one_out

SHORT = {"train.steps": 30, "train.batch_size": 10, "train.save_every": 20, "train.device": "cpu"}
SHORT |= {"train.precision": "fp32", "model.pool": "mean"}


@pytest.mark.parametrize(
    ("recipe", "protocol"), [("probe-quick", "quick"), ("probe-imagenet", "paper")]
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
    settings = SHORT | {"init": pretrained, "data": data, "sweep": [1e-9, 10]}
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
    settings = SHORT | {"init": pretrained, "data": colours, "out": tmp_path}
    assert vitmae.probe(val=colours_val, **settings).metrics["val_count"] == 6
    assert vitmae.probe(val=colours, **settings).metrics["val_count"] == 30
    assert [row["val_count"] for row in rows(tmp_path) if "val_count" in row] == [30]
    with pytest.raises(vitmae.UserError, match="no model until"):
        vitmae.load(tmp_path / "checkpoints/step-00000020.safetensors")


def test_a_fine_tuned_encoder_is_probed_by_its_own_pooling(tmp_path, finetuned, colours):
    run = vitmae.probe(init=finetuned, data=colours, out=tmp_path, train={"steps": 1})
    assert vitmae.load(run.model).config.pool == "mean"
