"""This is one optimiser step: AMP, accumulation, DDP and clipping, with no wait for the device."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from vit.data.dataset import Tensors, to_device
from vit.errors import require
from vit.runtime.config import Precision
from vit.runtime.device import autocast
from vit.runtime.world import World
from vit.store.checkpoint import AVERAGE_PREFIX, FILE_PREFIX
from vit.store.keys import prefixed, under
from vit.torch_private import CHECKPOINT_PREFIX

from .config import OptimConfig
from .cuda_graph import CUDAGraph
from .optim.build import build_optimizer
from .optim.ema import WeightAverage
from .task import Task, unpack_loss

OTHER_STATE = ("optimizer/", "stepper/", "sums/", "best/", AVERAGE_PREFIX, FILE_PREFIX)
INITIAL_LOSS_SCALE = 2.0**16
LOSS_SCALE_GROWTH_INTERVAL = 2000  # good steps before the fp16 scale doubles


class Stepper:
    def __init__(
        self,
        task: Task,
        optim: OptimConfig,
        precision: Precision,
        batch_size: int,
        world: World,
        cuda_graph: bool = False,
        sum_names: Iterable[str] = (),
    ) -> None:
        self.task = task
        self.clip = optim.clip
        self.precision = precision
        self.batch_size = batch_size
        self.world = world
        require(any(p.requires_grad for p in task.parameters()), "The task has nothing to train.")
        self.optimizer = build_optimizer(task, optim, precision, world)
        self.trained = {
            name.replace(CHECKPOINT_PREFIX, ""): parameter
            for name, parameter in task.named_parameters()
            if parameter.requires_grad
        }
        self.average = (
            WeightAverage(self.trained, optim) if optim.ema or optim.average_last else None
        )
        saved = task.saved_state()
        # A skipped step must leave no trace in buffers such as BatchNorm's running statistics.
        self.buffer_names = [
            name for name, _ in task.named_buffers() if name.replace(CHECKPOINT_PREFIX, "") in saved
        ]
        self.is_updating = False  # while this holds, the state is neither the old nor the new
        self.ddp = None
        if world.size > 1:
            # DDP regroups the gradients after its first step, which for a resumed run is another
            # step. Beyond two ranks, that changes the order of the sums. This option prevents it.
            fixed = world.size > 2 and world.device.type == "cpu"
            self.ddp = DistributedDataParallel(
                task,
                gradient_as_bucket_view=True,
                find_unused_parameters=fixed or not task.is_static,
            )
        self.graph = CUDAGraph(self._accumulate) if cuda_graph else None

        def scalar(value: float) -> Tensor:
            return torch.full((), value, device=world.device)

        self.loss_scale = scalar(INITIAL_LOSS_SCALE if precision == "fp16" else 1.0)
        self.good_streak = scalar(0.0)
        self.skip_streak = scalar(0.0)
        self.totals = torch.zeros(2, device=world.device)  # this step's loss and count
        self.sums = {
            name: scalar(0.0) for name in sorted(sum_names)
        }  # the task's own, in this step
        self.window_sums: Tensors = {}
        # Since the last `take_metrics`: sums of loss, count and gradient norm; steps; skipped ones.
        self.window = torch.zeros(5, device=world.device)

    def step(self, batches: Iterable[Any], accumulation: int, lr: float) -> None:
        """Learn from `accumulation` micro-batches.

        A step changes nothing if its gradient is not finite, or if an error precedes the update.
        """
        before = [self.task.get_buffer(name).clone() for name in self.buffer_names]
        good = None
        try:
            for done, batch in enumerate(batches, 1):
                with self.ddp.no_sync() if self.ddp and done < accumulation else nullcontext():
                    (self.graph or self._accumulate)(batch)
            for total in (self.totals, *self.sums.values()):
                self.world.all_reduce(total)
            self.is_updating = True
            good = self._update(lr)
            self.is_updating = False
        finally:
            for name, old in zip(self.buffer_names, before, strict=True):
                buffer = self.task.get_buffer(name)
                if buffer.shape == old.shape:
                    buffer.copy_(old if good is None else buffer.where(good, old))
            for total in (self.totals, *self.sums.values()):
                total.zero_()
            # A captured graph adds to the same gradient tensors every time.
            self.optimizer.zero_grad(set_to_none=not self.graph)

    def _accumulate(self, batch: Any) -> None:
        with autocast(self.world.device, self.precision):
            loss, count, sums = unpack_loss((self.ddp or self.task)(batch))
        # The true count is known only after the last micro-batch, so the nominal one stands in for
        # it
        # here. DDP averages over ranks, and we want their sum.
        (loss * self.loss_scale * (self.world.size / self.batch_size)).backward()
        self.totals[0].add_(loss.detach())
        self.totals[1].add_(count)
        for name, value in sums.items():
            require(
                name in self.sums, f"A task must return the sum {name} for every batch, if only 0."
            )
            self.sums[name].add_(torch.as_tensor(value).detach())

    def _update(self, lr: float) -> Tensor:
        """Update the weights, and return whether the step counted."""
        loss, count = self.totals
        gradients = [p.grad for p in self.trained.values() if p.grad is not None]
        divisor = self.loss_scale * count / self.batch_size
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True) / divisor
        if self.clip:
            divisor = divisor * (norm / self.clip).clamp(min=1)
        # Gradients and totals are the same on all ranks by now, so all reach the same verdict.
        good = (norm + loss).isfinite()
        skipped = (~good).float()

        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1.0)
        # The optimiser's own kernel divides and skips, which saves a pass and a sync.
        optimizer: Any = self.optimizer
        optimizer.grad_scale, optimizer.found_inf = divisor.float(), skipped
        optimizer.step()

        self.window[:3] += torch.stack([loss, count, norm]).where(good, 0)
        self.window[3] += 1
        for name, total in self.sums.items():
            self.window_sums[name] = self.window_sums.get(name, 0) + total.where(good, 0)
        self.window[4] += skipped
        self.skip_streak.add_(1).mul_(skipped)
        if self.precision == "fp16":
            self.good_streak.add_(1).mul_(good)
            grow = good & (self.good_streak % LOSS_SCALE_GROWTH_INTERVAL == 0)
            self.loss_scale.mul_(1 + grow.float() - skipped / 2).clamp_(min=1)
        return good

    def mean_count(self) -> float:
        """Return the mean images or target tokens in a step, since the last `take_metrics`."""
        _, count, _, steps, skipped = self.window.tolist()
        return count / (steps - skipped) if count else self.batch_size

    def take_metrics(self) -> dict[str, float | None]:
        """Return means over the good steps since the last call. This waits for the device."""
        loss, count, norm, steps, skipped = self.window.tolist()
        self.window.zero_()
        metrics = {
            "loss": loss / count if count else None,
            "grad_norm": norm / (steps - skipped) if count else None,
        }
        for name in sorted(self.window_sums):
            metrics[name] = self.window_sums.pop(name).item() / (count or math.nan)
        if skipped:
            metrics["skipped"] = int(skipped)
        if self.precision == "fp16":
            metrics["loss_scale"] = self.loss_scale.item()
        return metrics

    def state(self) -> Tensors:
        """Return all that the next step depends on, under flat names."""
        state = self.task.saved_state() | prefixed("sums/", self.window_sums)
        for name, parameter in self.trained.items():
            for slot, value in self.optimizer.state.get(parameter, {}).items():
                state[f"optimizer/{name}/{slot}"] = value
        return state | self._own_state()

    def load_state(self, state: Tensors) -> None:
        weights = {key: value for key, value in state.items() if not key.startswith(OTHER_STATE)}
        shapes = [{k: v.shape for k, v in t.items()} for t in (weights, self.task.saved_state())]
        require(shapes[0] == shapes[1], "The run's checkpoint is of another model. Change --out.")
        self.task.load_state_dict(weights, strict=False)
        self.window_sums = to_device(under("sums/", state), self.world.device)
        for key, value in state.items():
            if key.startswith("optimizer/"):
                name, _, slot = key.removeprefix("optimizer/").rpartition("/")
                parameter = self.trained[name]
                # The fused optimiser ignores strides, so a moment must have its parameter's.
                like = parameter if value.shape == parameter.shape else value
                moment = torch.empty_like(like, dtype=value.dtype, device=self.world.device)
                self.optimizer.state[parameter][slot] = moment.copy_(value)
        for key, tensor in self._own_state().items():
            if key in state:
                tensor.copy_(state[key])

    def _own_state(self) -> Tensors:
        # The scale is stored for fp16 alone, so that a run can resume in another precision.
        scaling = ("loss_scale", "good_streak") if self.precision == "fp16" else ()
        names = ("window", "skip_streak", *scaling)
        averages = self.average.tensors if self.average else {}
        return {f"stepper/{name}": getattr(self, name) for name in names} | averages
