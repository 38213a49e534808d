"""The command line shows these exceptions as one message, with no traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """The user can put this right: it is about a setting, a path or a file."""


class PeerFailed(UserError):
    """Another rank has failed. This has its message, which that rank prints."""


class LostRank(UserError):
    """The ranks could not reach one another."""


class Stopped(Exception):
    """A signal ended the run early, with nothing lost."""

    def __init__(self, signal: int, step: int | None) -> None:
        super().__init__(signal, step)
        self.signal = signal
        self.step = step

    def __str__(self) -> str:
        how = "while starting" if self.step is None else f"and saved at step {self.step}"
        return f"Stopped {how}. Run the same command again to resume."


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_positive(owner: object, *names: str, prefix: str = "") -> None:
    """Each named attribute of `owner` must be above zero, unless it is None."""
    for name in names:
        value = getattr(owner, name)
        require(value is None or value > 0, f"{prefix}{name} must be above 0, not {value}.")


def require_known_version(path: object, version: int, newest: int) -> None:
    require(
        version <= newest,
        f"{path} has format version {version}, and this release reads up to {newest}. "
        "Upgrade vitmae to open it.",
    )


def describe_error(error: BaseException) -> str:
    """Return its message, after its class unless it is written for users."""
    is_plain = isinstance(error, UserError | OSError)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


def some(names: Sequence[object], shown: int = 5) -> str:
    """Return the first few names for a message, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(str(name)[:80] for name in names[:shown]) + more
