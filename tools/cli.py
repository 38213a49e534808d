"""The command line: a thin layer over the calls in this package."""

import inspect
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from mae.config import PretrainConfig
from vit.console import say
from vit.errors import Stopped, UserError, require
from vit.train.config import RunConfig, flatten

from .demo_run import demo
from .flags import call_parser, parse_flags, suggest, training_flags
from .inference import evaluate, reconstruct
from .measuring import bench
from .settings import list_recipes, recipe_path
from .training import pretrain

Command = Callable[[str, Sequence[str]], None]


def recipes(name: str | None = None) -> str:
    """List the recipes, or print one to copy and edit.

    Args:
        name: The recipe to print.
    """
    if name:
        return recipe_path(name).read_text(encoding="utf-8").rstrip()
    return _table(list_recipes())


def _trains(call: Callable[..., Any], kind: type[RunConfig]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        result = call(**training_flags(prog, call, kind, flags))
        if _leads():
            print(result.model)

    return _described(run, call)


def _prints(call: Callable[..., Any]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        print(call(**vars(parse_flags(call_parser(prog, call), flags))))

    return _described(run, call)


def _reports(call: Callable[..., dict[str, Any]]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        parser = call_parser(prog, call)
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")
        arguments = vars(parse_flags(parser, flags))
        as_json = arguments.pop("json")
        figures = call(**arguments)
        if _leads():
            print(json.dumps(figures) if as_json else _table(flatten(figures)))

    return _described(run, call)


def _writes(call: Callable[..., Any]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        arguments = vars(parse_flags(call_parser(prog, call, required=["out"]), flags))
        call(**arguments)
        print(arguments["out"])

    return _described(run, call)


def _leads() -> bool:
    """Under torchrun, every rank runs the command, and the first speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def _described(command: Command, call: Callable[..., Any]) -> Command:
    command.__doc__ = (inspect.getdoc(call) or "").partition("\n")[0]
    return command


def _table(rows: dict[str, Any], indent: str = "") -> str:
    width = max(map(len, rows))
    return "\n".join(
        f"{indent}{name:{width}}  {f'{value:.5g}' if isinstance(value, float) else value}"
        for name, value in rows.items()
    )


COMMANDS: dict[str, Command] = {
    "demo": _prints(demo),
    "pretrain": _trains(pretrain, PretrainConfig),
    "evaluate": _reports(evaluate),
    "reconstruct": _writes(reconstruct),
    "recipes": _prints(recipes),
    "bench": _reports(bench),
}


def dispatch(arguments: Sequence[str]) -> None:
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        commands = _table({name: command.__doc__ for name, command in COMMANDS.items()}, "  ")
        print(f"usage: vitmae COMMAND [OPTIONS]\n\n{commands}\n\nEach command has its own --help.")
    elif name == "--version":
        print(version("vitmae"))
    else:
        require(name in COMMANDS, f"There is no command {name}.{suggest(name, list(COMMANDS))}")
        COMMANDS[name](f"vitmae {name}", flags)


def main() -> None:
    try:
        dispatch(sys.argv[1:])
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)
    except Stopped as stop:
        say(str(stop))
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
