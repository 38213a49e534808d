"""This is the one training loop."""

import math
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from vit.console import log, never_waiting_for_reader, warning_on_error
from vit.data.dataset import checksums_of, is_empty, require_mostly_readable
from vit.data.evaluator import Evaluator, Interrupted, evaluating
from vit.data.loader import Loader
from vit.data.randomness import random_bits
from vit.errors import Stopped, UserError, describe_error
from vit.progress import TrainingProgress
from vit.runtime.generators import seed_generators
from vit.runtime.signals import handling_stop_signals
from vit.runtime.world import World, is_communication_error
from vit.store.checkpoint import Checkpoint, Saver, as_tensors, read_checkpoint
from vit.store.models import save_model
from vit.store.run_folder import RunFolder
from vit.store.stored import description_of, files_of

from .config import LoopConfig
from .evaluate import Evaluations
from .logging.logs import Logs
from .optim.ema import steps_shared_with_longer_runs
from .optim.schedule import Schedule
from .preflight import require_disk_space, require_shared_folder
from .resume import LENGTH, begin_extension, chosen_settings, identity_of, resume_point
from .setup import set_up
from .task import Task

MAX_SKIPS_IN_A_ROW = 25  # more than fp16 needs to find its loss scale


class Run:
    def __init__(
        self, task: Task, config: LoopConfig, folder: RunFolder, world: World, undo: ExitStack
    ) -> None:
        self.task, self.config, self.folder = task, config, folder
        settings = self.settings = config.train
        self.sampler = task.sampler(settings.batch_size, settings.seed)
        per_epoch = self.sampler.steps_per_epoch
        self.steps = settings.length(per_epoch) if task.has_steps else 0
        self.schedule = Schedule.of(config.optim, settings.batch_size, self.steps, per_epoch)
        self.branch: int | None = None  # the last step that any longer run would share
        if config.optim.decay == "wsd":
            shared = steps_shared_with_longer_runs(config.optim, self.steps)
            self.branch = 0 if task.depends_on_length else min(self.schedule.stable_steps, shared)
        self.identity, chosen = identity_of(config, task, self.steps), chosen_settings(config)
        require_shared_folder(folder, world)
        self.checksums, of_val = world.on_main(
            lambda: [checksums_of(d) for d in (task.data, task.val)]
        )
        self.val_checksum = zlib.crc32("".join(of_val).encode()) if of_val else None
        resume_from = world.on_main(
            lambda: resume_point(folder, self.identity, chosen, self.checksums)
        )
        world.on_main(lambda: require_disk_space(folder, task.train()))
        with world.failing_together():
            evaluator = Evaluator.on(
                world, settings.precision, settings.micro_batch, settings.workers
            )
            task.to(world.device).prepare(evaluator, folder.path)
        with world.failing_together():
            self.stepper, self.layout = set_up(
                task, self.sampler, settings, config.optim, self.steps, world, undo
            )
        self.signal = 0  # the stop signal that this rank has had, if any
        self.world, layout = world.with_step_timeout(), self.layout
        self.evaluator = Evaluator(
            self.world, layout.precision, layout.micro_batch, layout.workers, lambda: self.signal
        )
        self.evaluations = Evaluations(task, self.evaluator, self.stepper.average, settings.select)
        self.step = self.saved = 0  # steps done, and those in the newest checkpoint
        self.evaluated = -1  # the step of the last evaluation
        self.seconds = 0.0  # spent up to the last log row, over all starts of this run
        self.val_fingerprint = None if task.val is None else task.val.fingerprint()
        self.is_finished = False
        with world.failing_together():
            self.start = resume_from and (resume_from, self._restore(read_checkpoint(resume_from)))
        self.unreadable: set[str] = set()
        self.logs: Logs | None = None
        self.saver = Saver(folder.checkpoints)
        # Ten evaluations a run, or fewer if they would take more than about 5% of its time.
        affordable = 7 * per_epoch * len(task.val or ()) / len(task.data)
        affordable /= 7 if settings.select else 1  # a choice needs candidates
        self.eval_every = settings.eval_every or math.ceil(max(self.steps / 10, affordable, 20))
        self.has_steady_cadence = self.branch is not None and not settings.eval_every
        self.least_eval_gap = math.ceil(max(affordable, 20))
        if not task.has_model_before_finish:
            self.has_steady_cadence = False
            self.eval_every = self.steps

    def complete(self) -> None:
        world, layout = self.world, self.layout
        if world.on_main(self.folder.model.exists) and self.step == self.evaluated == self.steps:
            log(f"The run in {self.folder.path} is already complete.")
            return
        self.evaluations.try_out()
        world.on_main(self._take_over_folder)
        if self.steps:
            self._announce()
        index_batches = (
            replace(indices, progress=step / self.steps)
            for step in range(self.step, self.steps)
            for indices in self.sampler.shard(step, world.rank, world.size, layout.accumulation)
        )
        with ExitStack() as held:
            held.enter_context(handling_stop_signals(self._note_signal))
            # Workers are forked before the trackers and the bar start their threads.
            workers = min(layout.workers, (self.steps - self.step) * layout.accumulation)
            loader = held.enter_context(
                Loader(self.task.data, index_batches, world.device, workers, lambda: self.signal)
            )
            held.enter_context(never_waiting_for_reader())
            if world.is_main:
                self.logs = Logs(
                    self.folder, self.config, self.step, self.evaluated, self.task.about(self.steps)
                )
                held.callback(self.logs.close)
            try:
                with TrainingProgress(self.step, self.steps, self.task.unit) as progress:
                    self._train(loader, progress)
                world.on_main(self._publish)
            except (Exception, SystemExit) as error:
                self._rescue(error)
                raise
            finally:
                with suppress(OSError):
                    self.saver.wait()  # before the lock goes
        with world.failing_together():
            if self.evaluations.failure:
                log(f"The model is saved in {self.folder.model}, but its evaluation failed.")
                raise self.evaluations.failure

    def _take_over_folder(self) -> None:
        """Nothing in it changes before all that can be checked at the start has been."""
        if self.start and self.start[1]["identity"][LENGTH] < self.steps:
            begin_extension(self.folder, *self.start, self.steps)
        self.folder.write_config(self.config)

    def _train(self, loader: Loader, progress: TrainingProgress) -> None:
        self._logged = self.step, time.perf_counter()
        self._saved_at = time.monotonic()
        self._last_batch: Any = None
        self._agreed: list[int] | None = None  # the ranks' concerns in this step's last vote
        if self.step or not self.steps:
            self._finish_step(loader)  # a stop may have cut this step's evaluation short
        elif self.task.evaluates_at_start and self.evaluated < 0:
            self._evaluate()
        if self.step == self.branch == 0:
            self._save_or_stop(loader)
        first = self.step + 1
        while self.step < self.steps:
            lr = self.schedule.lr(self.step)
            try:
                batches = self._micro_batches(loader, progress)
                self.stepper.step(batches, self.layout.accumulation, lr)
            except Interrupted:
                self._save_or_stop(loader)  # which stops
            self.step += 1
            if self.stepper.average:
                self.stepper.average.update(self.step, self.steps)
            if self.step == 1 or self._is_due(self.settings.log_every):
                self._log(loader, progress, lr)
            elif self.step == first:
                self._take_timings(loader)  # keeps compile time out of the speed
            self._finish_step(loader)

    def _micro_batches(self, loader: Loader, progress: TrainingProgress) -> Iterator[Any]:
        # Dropout and drop path follow from the step, so no generator state needs saving.
        seed = int(random_bits(self.settings.seed, "layers", self.step, self.world.rank, 1)[0, 0])
        seed_generators(seed, self.world.device)
        for done in range(1, self.layout.accumulation + 1):
            try:
                batch, failure = next(loader), None
            except Exception as error:
                batch, failure = {}, error
            # The ranks vote while they compute, so that no host waits for another. Until the
            # result is in, a rank that has no batch repeats its last, whose gradient is dropped.
            vote = self.world.start_max(*self._concerns(loader), failure is not None)
            if self.world.size == 1 or self._last_batch is None:
                self._heed(vote(), failure)
            self._last_batch = self._last_batch if is_empty(batch) else batch
            yield self._last_batch
            self._heed(vote(), failure)
            progress.move_to(self.step + done / self.layout.accumulation)

    def _concerns(self, loader: Loader) -> tuple[int, bool, bool, bool]:
        is_overdue = time.monotonic() - self._saved_at > 60 * self.settings.save_minutes
        has_news = not loader.unreadable.keys() <= self.unreadable
        return self.signal, is_overdue, has_news, self.saver.has_failed()

    def _heed(self, vote: list[int], failure: Exception | None) -> None:
        """A long step, or a stalled read, can outlast the time that a scheduler gives."""
        *concerns, any_failed = vote
        if any_failed:
            with self.world.failing_together():
                if failure:
                    raise failure
        is_stopping = concerns[0]
        self._agreed = None if is_stopping or self.world.size == 1 else concerns
        if is_stopping:
            raise Interrupted

    def _finish_step(self, loader: Loader) -> None:
        if self.step == self.steps:
            self._agreed = None
            with suppress(Interrupted), self.world.failing_together(), evaluating(self.task):
                self.task.finish(self.evaluator)
                self.is_finished = True
        is_ready = self.is_finished or self.step < self.steps
        if self.has_steady_cadence:  # under WSD, it must not depend on the length
            self.eval_every = self.least_eval_gap << max(
                (self.step // self.least_eval_gap).bit_length() - 3, 0
            )
        if is_ready and self._is_due(self.eval_every) and self.evaluated < self.step:
            self._evaluate()
        keep_every, has_model = self.settings.keep_every, self.task.has_model_before_finish
        if self.logs and keep_every and self.step % keep_every == 0 and has_model:
            with warning_on_error(f"The model of step {self.step} could not be kept"):
                self._write_model(self.folder.models / f"step-{self.step:08}", is_final=False)
        self._save_or_stop(loader)

    def _save_or_stop(self, loader: Loader) -> None:
        """Save, and stop, as all ranks together decide."""
        concerns = self._agreed or self.world.all_reduce_max(*self._concerns(loader))
        stop_signal, any_overdue, any_news, save_failed = concerns
        is_due = self._is_due(self.settings.save_every) or self.step == self.branch
        if stop_signal or any_overdue or is_due:
            self._require_stable()
            self.world.on_main(self._start_save)
            self._saved_at = time.monotonic()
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

    def _log(self, loader: Loader, progress: TrainingProgress, lr: float) -> None:
        count, metrics = self.stepper.mean_count(), self.stepper.take_metrics()
        seconds_per_step, data_wait = self._take_timings(loader)
        speed = count / seconds_per_step
        if self.logs:
            step, epoch = {"step": self.step}, round(self.step / self.sampler.steps_per_epoch, 4)
            self.logs.metrics(step | metrics | {"lr": lr, "epoch": epoch})
            timings = {"seconds": self.seconds, "samples_per_s": speed, "data_wait": data_wait}
            self.logs.timings(step | {name: round(value, 4) for name, value in timings.items()})
        seconds_left = (self.steps - self.step) * seconds_per_step
        progress.report(self.step, metrics["loss"], speed, data_wait, seconds_left)
        self._require_stable()

    def _take_timings(self, loader: Loader) -> tuple[float, float]:
        """Return the seconds a step since the last call, and the share spent waiting for data."""
        waited = loader.take_seconds_waited()
        (step, then), now = self._logged, time.perf_counter()
        self._logged = self.step, now
        self.seconds += now - then
        return (now - then) / (self.step - step), waited / (now - then)

    def _is_stable(self) -> bool:
        # fp16 may spend most of a short run on finding its loss scale.
        too_many = max(self.steps, 1) if self.layout.precision == "fp16" else self.steps // 2 + 1
        return int(self.stepper.skip_streak) < min(MAX_SKIPS_IN_A_ROW, too_many)

    def _require_stable(self) -> None:
        if not self._is_stable():
            with self.world.failing_together():
                raise UserError(
                    f"The loss or gradient was not finite in the {int(self.stepper.skip_streak)} "
                    f"steps up to step {self.step}. Earlier checkpoints are kept. Try a lower "
                    "learning rate, or bf16 in place of fp16."
                )

    def _report_unreadable(self, loader: Loader) -> None:
        with self.world.failing_together():
            for found in self.world.gather(loader.unreadable):
                for name in sorted(found.keys() - self.unreadable):
                    self.unreadable.add(name)
                    log(f"Training without {name}: {found[name]}")
            require_mostly_readable(len(self.unreadable), self.task.data)

    def _evaluate(self) -> None:
        is_last, self._agreed = self.step == self.steps, None
        with suppress(Interrupted):
            self.evaluations.run(self.step, is_last, self.logs)
            if not (is_last and self.evaluations.failure):  # the same command tries that again
                self.evaluated = self.step

    def _start_save(self) -> None:
        record = {
            "step": self.step,
            "evaluated": self.evaluated,
            "seconds": self.seconds,
            "val": self.val_fingerprint,
            "val_checksum": self.val_checksum,
            "checksums": " ".join(self.checksums),
            "model_ready": self.task.has_model_before_finish or self.is_finished,
            "branch": self.branch,
            "identity": self.identity,
            "layout": asdict(self.layout),
            "model": description_of(self.task.saved_model()),
        }
        checkpoint = Checkpoint(
            record, self.stepper.state() | as_tensors(files_of(self.task.saved_model()))
        )
        if self.evaluations.selection:
            self.evaluations.selection.save_into(checkpoint)
        with warning_on_error("The log could not be written"):
            assert self.logs
            self.logs.flush()  # a checkpoint should not be ahead of the log
        self.saver.start(checkpoint)
        self.saved = self.step

    def _rescue(self, error: BaseException) -> None:
        """Save the steps that were finished. Rank 0 does so alone, as its peers may be gone."""
        # After a lost peer, a GPU's queue holds a collective that will never end.
        is_stuck = self.world.device.type == "cuda" and is_communication_error(error)
        if not self.logs or self.step == self.saved or self.stepper.is_updating or is_stuck:
            return
        self.world.saving.set()
        try:
            if self._is_stable():
                self._start_save()
                self.saver.wait()
                log(f"Saved at step {self.step}, from which the same command resumes.")
        except Exception as failure:
            if str(failure) != str(error):
                log(f"WARNING: Step {self.step} could not be saved: {describe_error(failure)}")
        finally:
            self.world.saving.clear()

    def _restore(self, checkpoint: Checkpoint) -> dict[str, Any]:
        self.stepper.load_state(checkpoint.tensors)
        record = checkpoint.record
        self.step, self.evaluated = record["step"], record["evaluated"]
        self.seconds, self.saved = record["seconds"], self.step
        is_edited = len({self.val_checksum, record.get("val_checksum")} - {None}) > 1
        if is_edited or self.val_fingerprint not in (None, record["val"]):
            log(f"The held-out data has changed. Scores before step {self.step} are of the old.")
            self.evaluated = min(self.evaluated, self.step - 1)
        elif self.evaluations.selection:
            self.evaluations.selection.restore(checkpoint)
        self.val_fingerprint = self.val_fingerprint or record["val"]
        return record

    def _publish(self) -> None:
        if not self.folder.model.exists() or self.evaluations.selection:
            self._write_model(self.folder.model, is_final=True)

    def _write_model(self, folder: Path, is_final: bool) -> None:
        model = self.task.saved_model()
        with self.evaluations.saved_weights(is_final):
            save_model(folder, description_of(model), model.state_dict(), files_of(model))

    def _announce(self) -> None:
        count = sum(parameter.numel() for parameter in self.stepper.trained.values())
        log(
            f"Training {count:,} parameters on {len(self.task.data):,} samples: "
            f"{self.steps:,} steps of {self.settings.batch_size:,} "
            f"{self.task.batch_unit or self.task.unit}\n{self.layout}"
        )
        if self.branch is not None and self.schedule.warmup_steps > self.schedule.stable_steps:
            log("WARNING: The warm-up lasts into the decay. Lower optim.warmup_steps.")
        if self.step:
            log(f"Resuming from step {self.step}.")
