"""Every training command shares these settings. This module imports no torch."""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal

from vit.errors import require, require_positive
from vit.runtime.config import Device, Precision


@dataclass(kw_only=True)
class TrainConfig:
    """Training

    Args:
        epochs: Length of the run in epochs.
        min_steps: Fewest steps in a run whose length is given in epochs.
        steps: Length of the run in optimiser steps, in place of epochs.
        batch_size: Images, sequences or a translator's tokens in a step, over all devices.
        micro_batch: Largest part of a batch on one device at once. By default, what fits.
        seed: Seed of the initial weights, sample order, crops and masks.
        device: auto takes GPUs if there are any.
        precision: auto is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU.
        compile: auto compiles when the run is long enough to gain from it.
        cuda_graph: On a single GPU, capture each micro-batch as a CUDA graph.
        checkpoint_activations: Recompute blocks in the backward pass: slower, in less memory.
        workers: Loader processes for each device. By default, a share of the cores.
        log_every: Steps between rows of metrics.jsonl.
        eval_every: Steps between evaluations. By default, up to ten in a run.
        save_every: Steps between checkpoints, besides those saved by the clock.
        save_minutes: Minutes between checkpoints.
        keep_every: Steps between the models that are kept for good, in the run's models folder.
        select: Save the model that was best by this metric, such as top1, loss or min:my_own.
        timeout_minutes: Time after which a rank that hangs, or cannot be reached, ends the job.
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
    keep_every: int | None = None
    select: str | None = None
    timeout_minutes: float = 30

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "steps", "batch_size", "micro_batch", prefix="train.")
        cadences = ("log_every", "eval_every", "save_every", "save_minutes", "keep_every")
        require_positive(self, *cadences, "timeout_minutes", prefix="train.")
        require((self.workers or 0) >= 0, "train.workers cannot be negative.")
        require(0 <= self.seed < 2**63, "train.seed must be from 0 to 2^63 - 1.")

    def length(self, steps_per_epoch: float) -> int:
        """Return the length of the run in steps."""
        by_epochs = math.ceil(round(self.epochs * steps_per_epoch, 6))
        return self.steps or max(by_epochs, self.min_steps or 1)


@dataclass(kw_only=True)
class OptimConfig:
    """Optimiser and schedule

    Args:
        name: The optimiser. muon trains the blocks' matrices, and leaves the rest to AdamW.
        base_lr: Peak learning rate for a batch of 256; it scales with the batch.
        lr: Peak learning rate for any batch size, in place of base_lr.
        decay: Schedule after the linear warm-up. wsd holds the peak, and falls at the end.
        decay_share: Share of the run over which the wsd schedule falls.
        min_lr: Learning rate at the end of the decay.
        warmup_epochs: Length of the warm-up in epochs.
        warmup_steps: Length of the warm-up in steps, in place of warmup_epochs.
        max_warmup: Greatest share of the run that is warm-up. It does not apply to wsd.
        betas: AdamW's two decay rates.
        muon_momentum: Momentum of the Muon optimiser.
        muon_iterations: Muon's Newton-Schulz iterations. Fewer are rougher, and suit small batches.
        eps: AdamW's epsilon.
        weight_decay: Weight decay of the matrices. Biases and norms have none.
        clip: Greatest gradient norm. No clipping by default.
        ema: Decay of a moving average of the weights, which is then what is scored and saved.
        average_last: Score and save the mean of this many checkpoints, the last at the run's end.
        average_every: Steps between those checkpoints, which span at most a quarter of the run.
    """

    name: Literal["adamw", "lars", "muon"] = "adamw"
    base_lr: float = 1.5e-4
    lr: float | None = None
    decay: Literal["cosine", "linear", "inverse_sqrt", "wsd"] = "cosine"
    decay_share: float = 0.2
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
        require(0 < self.decay_share <= 1, "optim.decay_share must be in (0, 1].")
        require(0 <= self.max_warmup <= 1, "optim.max_warmup must be from 0 to 1.")
        require(all(0 <= beta < 1 for beta in self.betas), "optim.betas must be in [0, 1).")
        require(0 <= self.muon_momentum < 1, "optim.muon_momentum must be in [0, 1).")
        require(self.ema is None or 0 < self.ema < 1, "optim.ema must be between 0 and 1.")

    def peak(self, batch_size: int) -> float:
        return self.lr or self.base_lr * batch_size / 256


@dataclass(kw_only=True)
class LogConfig:
    """Trackers, which get a copy of the metrics and pictures

    Args:
        wandb: Log to Weights & Biases.
        wandb_project: The wandb project to log to.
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
class LoopConfig:
    """The training loop

    Args:
        out: The run folder. If it holds an unfinished run, that run is resumed.
        devices: Number of processes, one for each device. By default all GPUs, or one CPU process.
    """

    # These may change when a run resumes: they do not change what is learned, or are judged by
    # what they lead to.
    FREE_SETTINGS: ClassVar[tuple[str, ...]] = ("out", "devices", "log", "train")

    out: str
    devices: int | None = None
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        require_positive(self, "devices")
        require(self.out, "--out cannot be empty.")


@dataclass(kw_only=True)
class RunConfig(LoopConfig):
    """A training run

    Args:
        data: The training data.
        val: Held-out data, which is evaluated during the run and at its end.
        init: A model to start from: a run folder, model folder, checkpoint or Hub name.
    """

    FREE_SETTINGS = (*LoopConfig.FREE_SETTINGS, "data", "val", "init")

    data: str
    val: str | None = None
    init: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data, "--data cannot be empty.")
        out = Path(self.out).expanduser().resolve()
        for name, source in (("data", self.data), ("val", self.val)):
            is_same = source and Path(source).expanduser().resolve() == out
            require(not is_same, f"--out is the --{name} folder. Give the run a folder of its own.")


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = prefix + key
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
