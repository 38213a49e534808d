import copy

import pytest
import torch
from torch import nn

from vit.runtime.world import World
from vit.train.config import OptimConfig
from vit.train.optim.ema import WeightAverage
from vit.train.step import INITIAL_LOSS_SCALE, Stepper
from vit.train.task import Task


class Regression(Task):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Linear(4, 1), data=[0])

    def forward(self, batch):
        errors = (self.model(batch["x"]).float() - 1).square()
        return errors.sum(), len(errors)

    def description(self):
        return {}

    def blocks(self):
        return [self.model]


def stepper_for(task, precision="fp32", **optim):
    # The nominal batch is wrong on purpose: only the true count may matter.
    return Stepper(task, OptimConfig(**optim), precision, 64, World(torch.device("cpu")))


@pytest.mark.parametrize("clip", [None, 0.5])
def test_unequal_micro_batches_equal_plain_adamw_on_one_batch(clip):
    task = Regression()
    stepper, plain = stepper_for(task, clip=clip), copy.deepcopy(task.model)
    groups = [{"params": [plain.weight]}, {"params": [plain.bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.1, (0.9, 0.95), weight_decay=0.05)
    for x in torch.randn(5, 10, 4):
        stepper.step([{"x": x[:1]}, {"x": x[1:]}], accumulation=2, lr=0.1)
        (loss := (plain(x) - 1).square().mean()).backward()
        norm = nn.utils.clip_grad_norm_(plain.parameters(), clip or 1e9)
        optimizer.step()
        optimizer.zero_grad()
        expected = {"loss": loss.item(), "grad_norm": norm.item()}
        assert stepper.take_metrics() == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(task.model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", ["adamw", "muon"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_step_changes_no_weight_and_no_moment(precision, name):
    stepper = stepper_for(Regression(), precision, name=name)
    stepper.step([{"x": torch.randn(2, 4) / 10}], 1, 0.1)

    def learned():
        return {k: v.clone() for k, v in stepper.state().items() if not k.startswith("stepper/")}

    before = learned()
    stepper.step([{"x": torch.full((2, 4), torch.nan)}], 1, 0.1)
    torch.testing.assert_close(learned(), before, rtol=0, atol=0)
    assert stepper.take_metrics()["skipped"] == stepper.skip_streak == 1
    assert stepper.loss_scale == (INITIAL_LOSS_SCALE / 2 if precision == "fp16" else 1)


def test_fp16_lowers_its_scale_until_the_gradient_fits():
    scaled, exact, batch = stepper_for(Regression(), "fp16"), stepper_for(Regression()), {}
    batch["x"] = 30 * torch.randn(8, 4)
    exact.step([batch], 1, 0)
    for _ in range(16):
        scaled.step([batch], 1, 0)
    metrics = scaled.take_metrics()
    assert metrics["loss_scale"] == INITIAL_LOSS_SCALE / 2 ** metrics["skipped"]
    assert metrics["grad_norm"] == pytest.approx(exact.take_metrics()["grad_norm"], rel=0.01)


def test_muon_equals_torchs_on_the_matrices_and_adamw_on_the_rest():
    task = Regression()
    task.model = nn.Sequential(nn.Linear(4, 9), nn.Linear(9, 4), nn.Linear(4, 9))

    def loss(model, slopes):  # its gradients have full rank, which keeps rounding errors small
        return nn.utils.parameters_to_vector(model.parameters()) @ slopes

    task.forward = lambda batch: (loss(task.model, batch["x"]), 1)
    stepper, plain = stepper_for(task, name="muon"), copy.deepcopy(task.model)
    matrices, vectors = ([p for p in plain.parameters() if p.ndim == n] for n in (2, 1))
    optimizers = (
        torch.optim.Muon(matrices, 0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(vectors, 0.1, (0.9, 0.95), weight_decay=0),
    )
    for x in torch.randn(4, 130):
        stepper.step([{"x": x}], accumulation=1, lr=0.1)
        loss(plain, x).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    # torch's works in bf16. The weights have moved by about 0.1.
    torch.testing.assert_close(task.model.state_dict(), plain.state_dict(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("steps", "averaged"), [(100, [86, 93, 100]), (40, [30, 35, 40]), (4, [3, 4]), (1, [1])]
)
def test_the_last_checkpoints_are_averaged(steps, averaged):
    weight = nn.Parameter(torch.zeros(()))
    average = WeightAverage({"weight": weight}, OptimConfig(average_last=3, average_every=7))
    for step in range(1, steps + 1):
        weight.data.fill_(step**2)
        average.update(step, steps)
        with average.in_use():
            so_far = [n**2 for n in averaged if n <= step] or [step**2]
            assert weight.item() == pytest.approx(sum(so_far) / len(so_far))


def test_a_skipped_step_leaves_any_buffer_alone_and_lars_passes_over_an_unused_parameter():
    task = Regression()
    task.model = nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.BatchNorm2d(1))
    task.unused = nn.Linear(1, 1)
    stepper, before = stepper_for(task, name="lars"), copy.deepcopy(task.state_dict())
    stepper.step([{"x": torch.full((2, 4), torch.nan)}], 1, 0.1)
    torch.testing.assert_close(task.state_dict(), before, rtol=0, atol=0)
