"""A run's evaluations are only reporting, so none that fails may cost training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from vit.console import log, warning_on_error
from vit.data.evaluator import Evaluator, evaluating
from vit.errors import describe_error, require
from vit.runtime.generators import generators_restored, seed_generators
from vit.runtime.world import is_communication_error
from vit.store.run_folder import as_stored, is_context

from .logging.logs import Logs
from .optim.ema import WeightAverage
from .selection import Selection
from .task import Task


class Evaluations:
    def __init__(
        self, task: Task, evaluator: Evaluator, average: WeightAverage | None, select: str | None
    ) -> None:
        self.task, self.evaluator, self.average = task, evaluator, average
        require(not select or task.val is not None, "train.select needs --val.")
        self.selection = Selection(select, task.model) if select else None
        self.failure: Exception | None = None  # of the latest evaluation

    def try_out(self) -> None:
        if self.task.val is not None:
            with self.evaluator.world.failing_together(), evaluating(self.task):
                metrics = self.task.try_evaluation(self.evaluator)
                if self.selection and metrics:
                    self.selection.value_in(metrics)

    def run(self, step: int, is_last: bool, logs: Logs | None) -> None:
        world, selection, earlier = self.evaluator.world, self.selection, self.failure
        world.broadcast(self.task.buffers())  # running statistics differ by rank
        try:
            with world.failing_together():
                with self.saved_weights(is_final=False):
                    metrics = self._metrics(step, logs)
                    if selection:
                        selection.consider(step, metrics)
                if selection and is_last:
                    log(
                        f"Keeping the model of step {selection.step}. {selection.metric} chose "
                        "it, so its scores on --val are somewhat too good."
                    )
                    chosen = {
                        "selected_on_val_by": selection.metric,
                        "selected_step": selection.step,
                    }
                    with self.saved_weights(is_final=True):
                        self._metrics(step, logs, chosen)
            self.failure = None
        except Exception as error:
            if is_communication_error(error):
                raise
            self.failure = error
            if not is_last and str(error) != str(earlier):
                log(f"WARNING: The evaluation failed, and the run goes on: {describe_error(error)}")

    @contextmanager
    def saved_weights(self, is_final: bool) -> Iterator[None]:
        """Within this, the model has the weights that are scored and saved."""
        with ExitStack() as swaps:
            if self.average:
                swaps.enter_context(self.average.in_use())
            if self.selection and is_final:
                swaps.enter_context(self.selection.in_use())
            yield

    def _metrics(
        self, step: int, logs: Logs | None, more: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        task, evaluator, pictures = self.task, self.evaluator, {}
        with evaluating(task), generators_restored(evaluator.world.device):
            seed_generators(
                0, evaluator.world.device
            )  # so that a task's own random masks are the same each time
            held_out = {} if task.val is None else task.evaluate(evaluator)
            metrics = {f"val_{name}": value for name, value in held_out.items()}
            metrics = as_stored(task.extra_metrics(evaluator) | metrics | (more or {}))
            with warning_on_error("A picture could not be drawn"):
                pictures = task.pictures() if logs else {}
        numbers = {k: v for k, v in metrics.items() if isinstance(v, float) and not is_context(k)}
        if shown := [f"{name} {value:.4g}" for name, value in numbers.items()]:
            log(f"step {step}  {'  '.join(shown)}")
        if logs:
            logs.evaluation(step, metrics, pictures)
        return metrics
