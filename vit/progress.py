"""Progress is a live bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from .console import console, log

SECONDS_BETWEEN_LINES = 10


def _bar(*columns: Any, transient: bool = False) -> Progress:
    return Progress(
        *columns,
        console=console,
        transient=transient,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal or console.quiet,
    )


class TrainingProgress:
    def __init__(self, step: int, steps: int, unit: str) -> None:
        self.steps = steps
        self.unit = unit
        self._last_line = -float("inf")
        counter = TextColumn("step {task.completed:.0f}/{task.total}")
        self._bar = _bar(counter, BarColumn(bar_width=None), TextColumn("{task.description}"))
        self._bar.disable |= not steps
        self._task = self._bar.add_task("starting", total=steps, completed=step)

    def __enter__(self) -> "TrainingProgress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def move_to(self, step: float) -> None:
        self._bar.update(self._task, completed=step)

    def report(
        self,
        step: int,
        loss: float | None,
        throughput: float,
        data_wait: float,
        seconds_left: float,
    ) -> None:
        status = (
            f"loss {'skipped' if loss is None else format(loss, '.4f')}  "
            f"{throughput:,.{0 if throughput >= 100 else 1}f} {self.unit}/s  data wait "
            f"{data_wait:.0%}  "
            f"{timedelta(seconds=round(seconds_left))} left"
        )
        self._bar.update(self._task, description=status)
        due = time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES or step == self.steps
        if self._bar.disable and due:
            self._last_line = time.monotonic()
            log(f"step {step}/{self.steps}  {status}")


@contextmanager
def progress_bar(doing: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` pieces of work."""
    done_column = TaskProgressColumn(text_format_no_percentage="{task.completed:,}")
    bar = _bar(TextColumn(doing), BarColumn(), done_column, TimeRemainingColumn(), transient=True)
    task = bar.add_task(doing, total=total)
    done, last_shown = 0, time.monotonic()
    pause = 3 * SECONDS_BETWEEN_LINES if bar.disable else 0.1

    def advance() -> None:
        nonlocal done, last_shown
        done += 1
        if time.monotonic() - last_shown >= pause:
            last_shown = time.monotonic()
            bar.update(task, completed=done)
            if bar.disable:
                log(f"{doing}: {done / total:.0%}" if total else f"{doing}: {done:,} so far")

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
