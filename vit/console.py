"""Progress and remarks. They go to standard error: standard output is for results."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log(message: str) -> None:
    console.print("\n".join(map(printable, message.split("\n"))))


def printable(text: str) -> str:
    """File and class names can hold escape sequences, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
