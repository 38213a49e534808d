"""The contract between the loop and whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from PIL.Image import Image
from torch import Tensor, nn

from .plan import Draw

Tensors = dict[str, Tensor]


class Batch(NamedTuple):
    tensors: Tensors  # empty if nothing could be read
    unreadable: dict[str, str]  # the reason for each file that failed


class Dataset(Protocol):
    """Runs in loader processes, so it should hold arrays, and not long lists."""

    def __len__(self) -> int: ...

    def load(self, draw: Draw) -> Batch:
        """The same draw always gives the same batch."""

    def fingerprint(self) -> str:
        """Tells this data from other data, wherever either is stored."""


class Task(nn.Module, ABC):
    """A model, its data and its loss. The loop owns everything else."""

    unit = "samples"  # what the loss sums over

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

    def measure(self, batch: Tensors) -> dict[str, Tensor | int]:
        """Evaluation totals for a batch, to be added up over batches and ranks."""
        loss, count = self(batch)
        return {"loss": loss, "count": count}

    def summarise(self, totals: Tensors) -> dict[str, Any]:
        """The reported figures, from the totals of a whole dataset."""
        return {"loss": float(totals["loss"] / totals["count"]), "count": int(totals["count"])}

    def preview(self) -> dict[str, Image]:
        """Pictures, by name, that show what the model does now."""
        return {}
