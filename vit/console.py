"""Progress and remarks. They go to standard error: standard output is for results."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    # File names can hold escape sequences, which a terminal would obey.
    console.print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message))
