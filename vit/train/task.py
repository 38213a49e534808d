"""A task is the contract between the loop and whatever it trains."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from vit.core.block import Block
from vit.core.fusion import CompileRegion
from vit.data.adapter import as_dataset
from vit.data.dataset import Indices, Tensors, is_empty, to_device
from vit.data.evaluator import Evaluator, combined
from vit.data.samplers import BatchSampler, Sampler
from vit.errors import UserError, require, some
from vit.store.run_folder import as_stored

from .logging.summary import About

Loss = tuple[Tensor, Tensor | int] | tuple[Tensor, Tensor | int, Mapping[str, Tensor]]

LOGGED_NAMES = {"step", "epoch", "loss", "count", "lr", "grad_norm", "seconds", "skipped"}
TRIAL_SIZES = (4, 64)  # held-out samples that are tried at the start, until one can be read


class Task(nn.Module):
    """A task is a model, its data and its loss. The loop owns everything else.

    A subclass needs only `forward`. `data` and `val` are map-style datasets, and `collate` turns
    a list of their items into a batch. `origin` names the weights that the run starts from.
    """

    unit = "samples"  # what the loss sums over
    batch_unit: str | None = None  # what a batch size counts, if it is something else
    frozen: Sequence[str] = ()  # names of modules that are neither trained nor saved
    charts: Mapping[str, Sequence[str]] = {}  # the metrics under each title in the report
    # The report says "{purpose} on 700 {sample_unit}", and names the loss and the baseline.
    purpose = "A model was trained"
    sample_unit = "samples"
    loss_title = "Loss"
    baseline = "a trivial baseline"  # what gets the metrics whose names begin with baseline_
    max_micro_batch = 1024  # more gains nothing, and the loader holds dozens of them
    # Every call of `forward` uses all trained parameters, and never reads a tensor's value on the
    # host. That allows a CUDA graph, and spares DDP a search for unused parameters.
    is_static = False
    evaluates_at_start = False
    has_model_before_finish = True
    has_steps = True  # without them, `finish` does all the fitting
    depends_on_length = False  # whether batches depend on `Indices.progress`

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        val: Any = None,
        *,
        collate: Callable[[list[Any]], Any] | None = None,
        origin: str | None = None,
    ) -> None:
        super().__init__()
        self.model, self.origin = model, origin
        self.data: Any = as_dataset(data, collate)
        self.val: Any = None if val is None else as_dataset(val, collate)

    def forward(self, batch: Any) -> Loss:
        """Return the *summed* loss, the count that it sums over, and any other sums by name."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch).")

    def eval_step(self, batch: Any) -> Tensors:
        """Return a batch's totals. Over a dataset, scalars are added up and rows are joined."""
        loss, count, sums = unpack_loss(self(batch))
        return {"loss": loss, "count": torch.as_tensor(count), **sums}

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        """Turn the totals of `val` into metrics. By default, each sum is divided by the count."""
        require(
            "count" in totals, "eval_step must return a `count`, or compute_metrics be defined."
        )
        sums = {name: total for name, total in totals.items() if total.ndim == 0}
        means = {name: float(total / totals["count"]) for name, total in sums.items()}
        return means | {"count": int(totals["count"])}

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        """Return the metrics of `val`. Lists and dictionaries among them go to the report alone."""
        totals, unreadable = self.totals(evaluator)
        return self.compute_metrics(totals) | ({"unreadable": unreadable} if unreadable else {})

    def totals(self, evaluator: Evaluator) -> tuple[Tensors, int]:
        """Combine `eval_step` over all of `val`, and count the files that could not be read."""
        return evaluator.totals(self.eval_step, self.val)

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        """Return what else to log at an evaluation, with or without `val`."""
        return {}

    def pictures(self) -> dict[str, Image]:
        """Return pictures, by name, that show what the model does now."""
        return {}

    def about(self, steps: int) -> About:
        samples = f"{len(self.data):,} {self.sample_unit}"
        return About(
            self.purpose,
            samples,
            steps,
            self.unit,
            self.loss_title,
            self.baseline,
            dict(self.charts),
        )

    def try_evaluation(self, evaluator: Evaluator) -> dict[str, Any]:
        """Evaluate a few samples of `val`, so that a fault shows before the first step."""
        for size in TRIAL_SIZES:
            samples = np.unique(np.linspace(0, len(self.val) - 1, size).astype(int))
            tensors, unreadable = self.val.load(Indices.of(samples))
            if is_empty(tensors):
                continue
            with evaluator.running():
                totals = self.eval_step(to_device(tensors, evaluator.world.device))
            try:
                return as_stored(self.compute_metrics(combined([totals])))
            except Exception:  # a metric may need more samples than these
                if len(samples) == len(self.val):
                    raise
        for name, reason in unreadable.items() if is_empty(tensors) else ():
            raise UserError(f"The files of --val cannot be read. {name}: {reason}.")
        return {}

    def saved_model(self) -> Any:
        """Return what is saved: an object with `model`'s tensors, and perhaps a description."""
        return self.model

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        """Do slow work on the data. All ranks call this, once the run has its folder."""

    def finish(self, evaluator: Evaluator) -> None:
        """Bring `model` into its final form, after the last step. A resume may call it again."""

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        return BatchSampler(len(self.data), batch_size, seed)

    def blocks(self) -> list[nn.Module]:
        """List the repeated units, which the loop may recompute in the backward pass."""
        return [module for module in self.modules() if isinstance(module, Block)]

    def compiled_modules(self) -> list[nn.Module]:
        """List what the loop compiles. Blocks of one shape share a graph, so depth is free."""
        regions = [module for module in self.modules() if isinstance(module, CompileRegion)]
        return [*blocks, *regions] if (blocks := self.blocks()) else [self.model]

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """Return the optimiser's groups. An `lr_scale` in a group multiplies its learning rate."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen:
            self.get_submodule(name).eval().requires_grad_(False)
        return self

    def saved_state(self) -> Tensors:
        """Return the tensors that a checkpoint holds: all but those of the frozen modules."""
        outside = tuple(f"{name}." for name in self.frozen if name.split(".")[0] != "model")
        state = {k: v for k, v in self.state_dict().items() if not k.startswith(outside)}
        require(all(map(torch.is_tensor, state.values())), "A task's state must be all tensors.")
        return state


def unpack_loss(output: Any) -> tuple[Tensor, Tensor | int, Mapping[str, Tensor]]:
    is_whole = isinstance(output, tuple) and len(output) in (2, 3)
    require(
        is_whole and isinstance(output[0], Tensor) and output[0].ndim == 0,
        "A task's forward must return the summed loss and its count, such as "
        "`losses.sum(), len(losses)`.",
    )
    sums = output[2] if len(output) == 3 else {}
    require(
        LOGGED_NAMES.isdisjoint(sums),
        f"A task's own sums cannot be called {some(sorted(LOGGED_NAMES), 9)}.",
    )
    return output[0], output[1], sums
