"""The contract between the loop and whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from PIL.Image import Image
from torch import Tensor, nn

from vit.data.dataset import Dataset, Tensors
from vit.data.samplers import BatchSampler, Sampler

if TYPE_CHECKING:
    from vit.data.evaluator import Evaluator


class Task(nn.Module, ABC):
    """A model, its data and its loss. The loop owns everything else."""

    unit = "samples"  # what the loss sums over
    batch_unit: str | None = None  # what a batch size counts, if it is something else
    max_micro_batch = 1024  # more gains nothing, and the loader holds dozens of them
    assess_at: Literal["end", "intervals", "start and intervals"] = "intervals"

    def __init__(self, model: nn.Module, data: Dataset, val: Dataset | None = None) -> None:
        super().__init__()
        self.model = model
        self.data = data
        self.val = val
        self.origin: str | None = None  # fingerprint of the weights that the run starts from

    @abstractmethod
    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor | int]:
        """The *summed* loss, and the count that it sums over. It must not wait on the device."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """The model's `config.json`: its `kind`, and all that is needed to rebuild and use it."""

    @abstractmethod
    def blocks(self) -> list[nn.Module]:
        """The repeated units, which the loop may compile or recompute in the backward pass."""

    def files(self) -> dict[str, bytes]:
        """What the model needs besides its description and weights, by file name."""
        return {}

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        return BatchSampler(len(self.data), batch_size, seed)

    def fusable(self) -> list[Callable[..., Tensor]]:
        """Bound methods outside the blocks that are also worth compiling."""
        return []

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """Optimiser groups. An `lr_scale` in a group multiplies its learning rate."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]

    def prepare(self, evaluator: "Evaluator", folder: Path) -> None:
        """Slow work on the data, done on all ranks once the run has its folder."""

    def measure(self, batch: Tensors) -> Tensors:
        """Evaluation totals for a batch. Over a dataset, scalars add up and rows are joined."""
        loss, count = self(batch)
        return {"loss": loss, "count": torch.as_tensor(count)}

    def summarise(self, totals: Tensors, dataset: Any) -> dict[str, Any]:
        """The reported figures, from the totals of a whole dataset."""
        return {"loss": float(totals["loss"] / totals["count"]), "count": int(totals["count"])}

    def totals(self, evaluator: "Evaluator", dataset: Any) -> tuple[Tensors, int]:
        """The totals of a whole dataset, and the number of its unreadable files."""
        return evaluator.totals(self.measure, dataset)

    def score(self, evaluator: "Evaluator", dataset: Any) -> dict[str, Any]:
        """The figures for a dataset, and the number of `unreadable` files if there were any."""
        totals, unreadable = self.totals(evaluator, dataset)
        return self.summarise(totals, dataset) | ({"unreadable": unreadable} if unreadable else {})

    def assess(self, evaluator: "Evaluator") -> dict[str, Any]:
        """What a run logs at an evaluation. Lists and dictionaries go to its report alone."""
        figures = {} if self.val is None else self.score(evaluator, self.val)
        return {f"val_{name}": value for name, value in figures.items()}

    def preview(self) -> dict[str, Image]:
        """Pictures, by name, that show what the model does now."""
        return {}
