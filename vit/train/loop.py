"""The one training loop."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from vit.console import log
from vit.data.dataset import Tensors, require_mostly_readable
from vit.data.evaluator import Evaluator, Interrupted, evaluating
from vit.data.loader import Loader
from vit.data.randomness import random_bits
from vit.errors import Stopped, require
from vit.progress import TrainingProgress
from vit.runtime.distributed import World
from vit.runtime.launch import launch
from vit.runtime.memory import memory_advice
from vit.runtime.signals import handling_stop_signals
from vit.store.checkpoint import Checkpoint, Saver, as_tensors, read_checkpoint
from vit.store.models import save_model
from vit.store.run_folder import RunFolder, latest_metrics, read_rows

from .config import RunConfig
from .logging.logs import Logs
from .optim.schedule import Schedule
from .resume import chosen_settings, identity_of, resume_point
from .setup import set_up
from .task import Task

C = TypeVar("C", bound=RunConfig)

MAX_SKIPS_IN_A_ROW = 25  # more than fp16 needs to find its loss scale


@dataclass(frozen=True)
class Result:
    folder: Path
    model: Path
    report: Path
    metrics: dict[str, Any]  # the last training row and the last evaluation, merged


def train(build_task: Callable[[C], Task], config: C) -> Result:
    """Start or resume the run in `config.out`, on as many devices as it asks for."""
    return launch(partial(_train_rank, build_task, config), config.devices, config.train.device)


def _train_rank(build_task: Callable[[C], Task], config: C, world: World) -> Result:
    folder = RunFolder(config.out)
    torch.manual_seed(config.train.seed)
    with memory_advice("Choose a smaller model."):
        task = build_task(config)
    with ExitStack() as held:
        world.on_main(lambda: held.enter_context(folder.claimed()))
        with memory_advice("Lower train.micro_batch, or set train.checkpoint_activations true."):
            Run(task, config, folder, world).complete()
        rows = world.on_main(lambda: read_rows(folder.metrics))
    return Result(folder.path, folder.model, folder.report, latest_metrics(rows))


class Run:
    def __init__(self, task: Task, config: RunConfig, folder: RunFolder, world: World) -> None:
        self.task, self.config, self.folder, self.world = task, config, folder, world
        settings = self.settings = config.train
        self.sampler = task.sampler(settings.batch_size, settings.seed)
        per_epoch = self.sampler.steps_per_epoch
        self.steps = settings.length(per_epoch)
        self.schedule = Schedule.of(config.optim, settings.batch_size, self.steps, per_epoch)
        self.identity = identity_of(config, task, self.steps)
        chosen = chosen_settings(config)
        resume_from = world.on_main(lambda: resume_point(folder, self.identity, chosen))
        world.on_main(lambda: folder.write_config(config))
        task.to(world.device).prepare(
            Evaluator.on(world, settings.precision, settings.micro_batch, settings.workers),
            folder.path,
        )

        self.stepper, self.layout = set_up(
            task, self.sampler, settings, config.optim, self.steps, world
        )
        self.step = 0  # steps done
        self.evaluated = -1  # the step of the last evaluation
        self.seconds = 0.0  # spent up to the last log row, over all starts of this run
        self.val_fingerprint = None if task.val is None else task.val.fingerprint()
        if resume_from:
            self._restore(read_checkpoint(resume_from))

        self.signal = 0  # the stop signal that this rank has had, if any
        self.unreadable: set[str] = set()
        self.logs: Logs | None = None
        self.saver = Saver(folder.checkpoints)
        layout = self.layout
        self.evaluator = Evaluator(
            world, layout.precision, layout.micro_batch, layout.workers, lambda: self.signal
        )
        # Ten evaluations a run, or fewer if they would take more than about 5% of its time.
        affordable = 7 * per_epoch * len(task.val or ()) / len(task.data)
        self.eval_every = settings.eval_every or math.ceil(max(self.steps / 10, affordable, 20))
        if task.assess_at == "end":
            self.eval_every = self.steps

    def complete(self) -> None:
        published = self.world.on_main(self.folder.model.exists)
        if published and self.step == self.evaluated == self.steps:
            log(f"The run in {self.folder.path} is already complete.")
            return
        self._announce()
        world, layout = self.world, self.layout
        index_batches = (
            replace(indices, progress=step / self.steps)
            for step in range(self.step, self.steps)
            for indices in self.sampler.shard(step, world.rank, world.size, layout.accumulation)
        )
        with ExitStack() as held:
            held.enter_context(handling_stop_signals(self._note_signal))
            # Workers are forked before the mirrors and the bar start their threads.
            workers = min(layout.workers, (self.steps - self.step) * layout.accumulation)
            loader = held.enter_context(
                Loader(self.task.data, index_batches, world.device, workers, lambda: self.signal)
            )
            if world.is_main:
                self.logs = Logs(self.folder, self.config, self.step, self.evaluated)
                held.callback(self.logs.close)
                held.callback(self.saver.wait)  # even after an error, and before the lock goes
            with TrainingProgress(self.step, self.steps, self.task.unit) as progress:
                self._train(loader, progress)
            world.on_main(self._publish)

    def _train(self, loader: Loader, progress: TrainingProgress) -> None:
        self._logged = self.step, time.perf_counter()
        self._saved_at = time.monotonic()
        if self.step:
            self._finish_step(loader)  # a stop may have cut this step's evaluation short
        elif self.task.assess_at == "start and intervals" and self.evaluated < 0:
            with suppress(Interrupted):
                self._evaluate()
        first = self.step + 1
        while self.step < self.steps:
            rate = self.schedule.lr(self.step)
            try:
                self.stepper.step(
                    self._micro_batches(loader, progress), self.layout.accumulation, rate
                )
            except Interrupted:
                self._save_or_stop(loader)  # which stops
            self.step += 1
            if self.stepper.average:
                self.stepper.average.update(self.step, self.steps)
            if self.step == 1 or self._is_due(self.settings.log_every):
                self._log(loader, progress, rate)
            elif self.step == first:
                self._take_timings(loader)  # keeps compile time out of the speed
            self._finish_step(loader)

    def _micro_batches(self, loader: Loader, progress: TrainingProgress) -> Iterator[Tensors]:
        # Dropout and drop path follow from the step, so no generator state needs saving.
        seed = int(random_bits(self.settings.seed, "layers", self.step, self.world.rank, 1)[0, 0])
        on_gpu = self.world.device.type == "cuda"
        (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)
        for done in range(1, self.layout.accumulation + 1):
            batch = next(loader)
            # A step of many passes, or a stalled read, can outlast the time that a scheduler gives.
            if self.world.all_reduce_max(self.signal)[0]:
                raise Interrupted
            yield batch
            progress.move_to(self.step + done / self.layout.accumulation)

    def _finish_step(self, loader: Loader) -> None:
        if self._is_due(self.eval_every) and self.evaluated < self.step:
            with suppress(Interrupted):
                self._evaluate()
        self._save_or_stop(loader)

    def _save_or_stop(self, loader: Loader) -> None:
        """As all ranks together decide."""
        overdue = time.monotonic() - self._saved_at > 60 * self.settings.save_minutes
        news = not loader.unreadable.keys() <= self.unreadable
        stop_signal, any_overdue, any_news, save_failed = self.world.all_reduce_max(
            self.signal, overdue, news, self.saver.has_failed()
        )
        if stop_signal or any_overdue or self._is_due(self.settings.save_every):
            self._save()
        if stop_signal or save_failed or self.step == self.steps:
            self.world.on_main(self.saver.wait)
        if any_news:
            self._report_unreadable(loader)
        if stop_signal and self.evaluated < self.steps:
            raise Stopped(stop_signal, self.step)

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.steps or bool(every and self.step % every == 0)

    def _note_signal(self, number: int) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the step to end
        self.signal = number

    def _log(self, loader: Loader, progress: TrainingProgress, rate: float) -> None:
        count, metrics = self.stepper.mean_count(), self.stepper.take_metrics()
        seconds_per_step, data_wait = self._take_timings(loader)
        speed = count / seconds_per_step
        if self.logs:
            step, epoch = {"step": self.step}, round(self.step / self.sampler.steps_per_epoch, 4)
            self.logs.metrics(step | metrics | {"lr": rate, "epoch": epoch})
            timings = {"seconds": self.seconds, "samples_per_s": speed, "data_wait": data_wait}
            self.logs.timings(step | {name: round(value, 4) for name, value in timings.items()})
        seconds_left = (self.steps - self.step) * seconds_per_step
        progress.report(self.step, metrics["loss"], speed, data_wait, seconds_left)
        self._require_stable()

    def _take_timings(self, loader: Loader) -> tuple[float, float]:
        """Seconds a step, and the share of them spent waiting for data, since the last call."""
        waited = loader.take_seconds_waited()
        (step, then), now = self._logged, time.perf_counter()
        self._logged = self.step, now
        self.seconds += now - then
        return (now - then) / (self.step - step), waited / (now - then)

    def _require_stable(self) -> None:
        skips = int(self.stepper.skip_streak)
        # fp16 may spend most of a short run on finding its loss scale.
        too_many = self.steps if self.layout.precision == "fp16" else self.steps // 2 + 1
        require(
            skips < min(MAX_SKIPS_IN_A_ROW, too_many),
            f"The loss or gradient was not finite in the {skips} steps up to step {self.step}. "
            "Earlier checkpoints are kept. Try a lower learning rate, or bf16 in place of fp16.",
        )

    def _report_unreadable(self, loader: Loader) -> None:
        for found in self.world.gather(loader.unreadable):
            for name in sorted(found.keys() - self.unreadable):
                self.unreadable.add(name)
                log(f"Training without {name}: {found[name]}")
        require_mostly_readable(len(self.unreadable), self.task.data)

    def _evaluate(self) -> None:
        self.world.broadcast(self.task.buffers())  # running statistics differ by rank
        with self._averaged(), evaluating(self.task):
            figures = self.task.assess(self.evaluator)
            pictures = self.task.preview() if self.logs else {}
        self.evaluated = self.step
        if shown := [f"{k} {v:.4g}" for k, v in figures.items() if isinstance(v, float)]:
            log(f"step {self.step}  {'  '.join(shown)}")
        if self.logs:
            if figures:
                self.logs.evaluation(self.step, figures)
            for name, picture in pictures.items():
                self.logs.picture(self.step, name, picture)
            self.logs.report()

    def _averaged(self) -> AbstractContextManager[None]:
        return self.stepper.average.in_use() if self.stepper.average else nullcontext()

    def _save(self) -> None:
        self._require_stable()
        record = {
            "step": self.step,
            "evaluated": self.evaluated,
            "seconds": self.seconds,
            "val": self.val_fingerprint,
            "model_ready": self.task.assess_at != "end" or self.evaluated == self.steps,
            "identity": self.identity,
            "layout": asdict(self.layout),
            "model": self.task.description(),
        }
        checkpoint = Checkpoint(record, self.stepper.state() | as_tensors(self.task.files()))

        def start() -> None:
            assert self.logs
            self.logs.flush()  # a checkpoint must never be ahead of the log
            self.saver.start(checkpoint)

        self.world.on_main(start)
        self._saved_at = time.monotonic()

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.stepper.load_state(checkpoint.tensors)
        record = checkpoint.record
        self.step, self.evaluated = record["step"], record["evaluated"]
        self.seconds = record["seconds"]
        if self.val_fingerprint is None:
            self.val_fingerprint = record["val"]
        elif self.val_fingerprint != record["val"]:
            log(f"The held-out data has changed. Scores before step {self.step} are of the old.")
            self.evaluated = min(self.evaluated, self.step - 1)

    def _publish(self) -> None:
        if not self.folder.model.exists():
            with self._averaged():
                weights = self.task.model.state_dict()
                save_model(self.folder.model, self.task.description(), weights, self.task.files())

    def _announce(self) -> None:
        count = sum(parameter.numel() for parameter in self.stepper.trained.values())
        log(
            f"Training {count:,} parameters on {len(self.task.data):,} samples: "
            f"{self.steps:,} steps of {self.settings.batch_size:,} "
            f"{self.task.batch_unit or self.task.unit}\n{self.layout}"
        )
        if self.step:
            log(f"Resuming from step {self.step}.")
