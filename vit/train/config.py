"""The settings that every training command shares. Imports no torch."""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal

from vit.errors import require, require_positive
from vit.runtime.config import Device, Precision


@dataclass(kw_only=True)
class TrainConfig:
    """Training

    Args:
        epochs: Length of the run, in passes over the data.
        min_steps: Fewest steps in a run whose length is given in epochs.
        steps: Length of the run in optimiser steps, in place of epochs.
        batch_size: Images, sequences or a translator's tokens in a step, over all devices.
        micro_batch: Most of them on a device at once. By default, what its memory holds.
        seed: Decides initial weights, sample order, crops and masks.
        device: auto takes GPUs if there are any.
        precision: auto is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU.
        compile: auto compiles when the run is long enough to gain from it.
        cuda_graph: On a single GPU, replay each pass as a CUDA graph.
        checkpoint_activations: Recompute blocks in the backward pass: slower, in less memory.
        workers: Loader processes for each device. By default, a share of the cores.
        log_every: Steps between rows of metrics.jsonl.
        eval_every: Steps between evaluations. By default, up to ten in a run.
        save_every: Steps between checkpoints, besides those saved by the clock.
        save_minutes: Minutes between checkpoints.
    """

    epochs: float = 100
    min_steps: int | None = None
    steps: int | None = None
    batch_size: int = 256
    micro_batch: int | None = None
    seed: int = 0
    device: Device = "auto"
    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    cuda_graph: bool = True
    checkpoint_activations: bool = False
    workers: int | None = None
    log_every: int = 20
    eval_every: int | None = None
    save_every: int | None = None
    save_minutes: float = 10

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "steps", "batch_size", "micro_batch", prefix="train.")
        cadences = ("log_every", "eval_every", "save_every", "save_minutes")
        require_positive(self, *cadences, prefix="train.")
        require((self.workers or 0) >= 0, "train.workers cannot be negative.")
        require(0 <= self.seed < 2**63, "train.seed must be from 0 to 2^63 - 1.")

    def length(self, steps_per_epoch: float) -> int:
        """In steps."""
        by_epochs = math.ceil(round(self.epochs * steps_per_epoch, 6))
        return self.steps or max(by_epochs, self.min_steps or 1)


@dataclass(kw_only=True)
class OptimConfig:
    """Optimiser and schedule

    Args:
        name: LARS has momentum 0.9 and trust 0.001. Muon leaves all but the blocks to AdamW.
        base_lr: Peak learning rate for a batch of 256; it scales with the batch.
        lr: Peak learning rate as it stands, in place of base_lr.
        decay: What follows the linear warm-up.
        min_lr: Learning rate at the end of a cosine or linear decay.
        warmup_epochs: Length of the warm-up.
        warmup_steps: Length of the warm-up, in place of warmup_epochs.
        max_warmup: Greatest share of the run that is warm-up, so that it shrinks with the run.
        betas: AdamW's two decay rates.
        muon_momentum: That of Muon.
        muon_iterations: Newton-Schulz iterations. Fewer are rougher, and suit small batches.
        eps: AdamW's epsilon.
        weight_decay: Applies to matrices, not to biases and norms.
        clip: Greatest gradient norm. No clipping by default.
        ema: Decay of a moving average of the weights, which is then what is scored and saved.
        average_last: Score and save the mean of this many checkpoints, the last at the run's end.
        average_every: Steps between them; fewer if they would span over a quarter of the run.
    """

    name: Literal["adamw", "lars", "muon"] = "adamw"
    base_lr: float = 1.5e-4
    lr: float | None = None
    decay: Literal["cosine", "linear", "inverse_sqrt"] = "cosine"
    min_lr: float = 0.0
    warmup_epochs: float = 40
    warmup_steps: int | None = None
    max_warmup: float = 0.1
    betas: tuple[float, float] = (0.9, 0.95)
    muon_momentum: float = 0.95
    muon_iterations: int = 5
    eps: float = 1e-8
    weight_decay: float = 0.05
    clip: float | None = None
    ema: float | None = None
    average_last: int | None = None
    average_every: int = 1000

    def __post_init__(self) -> None:
        require_positive(self, "base_lr", "lr", "eps", "clip", prefix="optim.")
        require_positive(self, "average_last", "average_every", "muon_iterations", prefix="optim.")
        require(not (self.ema and self.average_last), "Set optim.ema or average_last, not both.")
        for name in ("min_lr", "warmup_epochs", "warmup_steps", "weight_decay"):
            require((getattr(self, name) or 0) >= 0, f"optim.{name} cannot be negative.")
        require(0 <= self.max_warmup <= 1, "optim.max_warmup must be from 0 to 1.")
        require(all(0 <= beta < 1 for beta in self.betas), "optim.betas must be in [0, 1).")
        require(0 <= self.muon_momentum < 1, "optim.muon_momentum must be in [0, 1).")
        require(self.ema is None or 0 < self.ema < 1, "optim.ema must be between 0 and 1.")

    def peak(self, batch_size: int) -> float:
        return self.lr or self.base_lr * batch_size / 256


@dataclass(kw_only=True)
class LogConfig:
    """Mirrors of metrics.jsonl and of the pictures

    Args:
        wandb: Log to Weights & Biases.
        wandb_project: The project to log to there.
        tensorboard: Write TensorBoard events into the run folder.
    """

    wandb: bool = False
    wandb_project: str = "vitmae"
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for package in ("wandb", "tensorboard"):
            require(
                not getattr(self, package) or find_spec(package),
                f"log.{package} needs a package that is not installed: pip install {package}",
            )


@dataclass(kw_only=True)
class RunConfig:
    """A training run

    Args:
        data: The training data.
        out: The run folder. If it holds an unfinished run, that run is resumed.
        val: Held-out data, evaluated during the run and at its end.
        init: A model to start from: a run folder, model folder, checkpoint or Hub name.
        devices: Number of processes, one a device. By default all GPUs, or one for the CPU.
    """

    data: str
    out: str
    val: str | None = None
    init: str | None = None
    devices: int | None = None
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        require_positive(self, "devices")
        require(self.data and self.out, "--data and --out cannot be empty.")


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = prefix + key
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
