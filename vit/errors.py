"""The exceptions that the command line shows as one message, with no traceback."""


class UserError(Exception):
    """Something that the user can put right: a setting, a path, a file."""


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
