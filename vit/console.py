"""Progress and remarks go to standard error, because standard output is for results."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from rich.console import Console

from .errors import describe_error

MAX_QUEUED_WRITES = 10_000
SECONDS_TO_DRAIN = 2


class _SafeStderr:
    """This is standard error, except that a closed, full or stalled reader costs only the text."""

    def __init__(self) -> None:
        self.queued: queue.Queue[str | None] | None = None

    @property
    def encoding(self) -> str:
        return getattr(sys.stderr, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return bool(sys.stderr) and not sys.stderr.closed and sys.stderr.isatty()

    def write(self, text: str) -> None:
        if (queued := self.queued) is None:
            self.write_now(text)
        elif queued.qsize() < MAX_QUEUED_WRITES:
            queued.put(text)

    def write_now(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):
            if sys.stderr is sys.__stderr__:
                # Text that failed would stay in Python's buffer, and fail again at the exit.
                os.write(2, text.encode(self.encoding, "backslashreplace"))
            else:
                print(text, end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Do nothing: each write is flushed."""


_stderr = _SafeStderr()
os.register_at_fork(after_in_child=lambda: setattr(_stderr, "queued", None))
console = Console(
    file=cast(IO[str], _stderr), markup=False, highlight=False, emoji=False, soft_wrap=True
)


def log(message: str) -> None:
    console.print("\n".join(map(printable, message.split("\n"))))


def printable(text: str) -> str:
    """Escape control characters. Names can hold sequences that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def never_waiting_for_reader() -> Iterator[None]:
    """Write from a thread, so that a pager or a frozen terminal cannot pause the work in here."""
    if _stderr.queued is not None:
        yield
        return
    queued = _stderr.queued = queue.Queue()

    def drain() -> None:
        while (text := queued.get()) is not None:
            _stderr.write_now(text)

    (thread := threading.Thread(target=drain, daemon=True)).start()
    try:
        yield
    finally:
        queued.put(None)
        thread.join(SECONDS_TO_DRAIN)
        if not thread.is_alive():  # or else the next message would wait for the stalled reader
            _stderr.queued = None


@contextmanager
def warning_on_error(what: str) -> Iterator[None]:
    """Turn an error into a warning. This is for work that only reports on a run."""
    try:
        yield
    except Exception as error:
        log(f"WARNING: {what}, and the run goes on: {describe_error(error)}")
