"""This module starts or resumes a run on its devices, and returns its result."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from vit.errors import require
from vit.runtime.device import memory_advice
from vit.runtime.generators import generators_restored, seed_generators
from vit.runtime.launch import launch
from vit.runtime.world import World
from vit.store.checkpoint import list_checkpoints
from vit.store.models import load_model
from vit.store.names import WEIGHTS
from vit.store.registry import with_registry
from vit.store.run_folder import Row, RunFolder, latest_metrics, read_rows

from .config import LoopConfig
from .logging.report import pictures_in
from .loop import Run
from .task import Task

C = TypeVar("C", bound=LoopConfig)


@dataclass(frozen=True)
class Result:
    """This is a finished run. It can stand wherever a model or a run folder is named."""

    folder: Path
    model: Path
    report: Path
    metrics: Row  # the last training row and the last evaluation, merged

    @property
    def history(self) -> list[Row]:
        return read_rows(RunFolder(self.folder).metrics)

    @property
    def pictures(self) -> dict[str, Image.Image]:
        """Return the newest picture of each name."""
        newest = {name: path for _, name, path in pictures_in(RunFolder(self.folder))}
        return {name: Image.open(path).convert("RGB") for name, path in newest.items()}

    def load(self) -> Any:
        return load_model(self.model)

    def __fspath__(self) -> str:
        return str(self.folder)


def train(build_task: Callable[[C], Task], config: C) -> Result:
    """Start or resume the run in `config.out`, on as many devices as it asks for."""
    job, settings = partial(_train_rank, build_task, config), config.train
    return launch(with_registry(job), config.devices, settings.device, settings.timeout_minutes)


def train_own(task: Task | Callable[[], Task], config: LoopConfig) -> Result:
    """Train a caller's task, and leave its model where it was, with the saved weights."""
    require(callable(task), f"vitmae.train takes a Task, and not a {type(task).__name__}.")
    if not isinstance(task, Task):
        return train(partial(_built, task), config)
    modes = {module: module.training for module in task.modules()}
    trained = {parameter: parameter.requires_grad for parameter in task.parameters()}
    device = next((parameter.device for parameter in task.parameters()), None)
    try:
        result = train(lambda _: task, config)
    finally:
        task.to(device)
        for module, mode in modes.items():
            module.training = mode
        for parameter, is_trained in trained.items():
            parameter.requires_grad = is_trained
    last = load_file(list_checkpoints(RunFolder(result.folder).checkpoints)[-1])
    task.load_state_dict(last, strict=False)  # such as a projection head beside the model
    task.model.load_state_dict(load_file(result.model / WEIGHTS))
    return result


def _built(build: Callable[[], Task], _: LoopConfig) -> Task:
    require(not isinstance(build, nn.Module), "vitmae.train takes a Task, and not a bare model.")
    require(isinstance(task := build(), Task), "The function must return a Task.")
    return task


def _train_rank(build_task: Callable[[C], Task], config: C, world: World) -> Result:
    folder = RunFolder(config.out)
    with ExitStack() as held:
        held.enter_context(generators_restored(world.device))
        world.on_main(folder.require_usable)
        held.enter_context(torch.enable_grad())
        seed_generators(config.train.seed, world.device)
        with world.failing_together(), memory_advice("Choose a smaller model."):
            task = build_task(config)
        world.on_main(lambda: held.enter_context(folder.claimed()))
        with memory_advice("Lower train.micro_batch, or set train.checkpoint_activations true."):
            Run(task, config, folder, world, held).complete()
        rows = world.on_main(lambda: read_rows(folder.metrics))
    return Result(folder.path, folder.model, folder.report, latest_metrics(rows))
