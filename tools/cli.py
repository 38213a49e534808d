"""The command line: a thin layer over the calls in this package."""

import inspect
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import chain
from typing import Any

from mae.settings import PretrainConfig
from vit.console import log
from vit.errors import Stopped, UserError, require
from vit.text.lm.settings import LanguageModellingConfig
from vit.text.translation.settings import TranslationConfig
from vit.train.config import RunConfig
from vit.vision.downstream.settings import FinetuneConfig, ProbeConfig

from .commands.bench import bench
from .commands.datasets import check, pack
from .commands.demo import demo
from .commands.evaluation import evaluate
from .commands.generation import fill_mask, generate
from .commands.inference import classify, embed
from .commands.models import export
from .commands.pictures import align, reconstruct, report, visualize
from .commands.training import finetune, pretrain, probe, train_lm, train_translator
from .commands.translation import translate_file
from .flags import call_parser, parse_flags, suggest, training_flags, with_json_flag
from .output import (
    show_findings,
    show_labels,
    show_metrics,
    show_predictions,
    show_stream,
    show_translations,
    table,
)
from .settings import list_recipes, recipe_path

Command = Callable[[str, Sequence[str]], None]


def recipes(name: str | None = None) -> str:
    """List the recipes, or print one to copy and edit.

    Args:
        name: The recipe to print.
    """
    if name:
        return recipe_path(name).read_text(encoding="utf-8").rstrip()
    return table(list_recipes())


def _trains(call: Callable[..., Any], kind: type[RunConfig]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        arguments = training_flags(prog, call, kind, flags)
        as_json = arguments.pop("json", False)
        result = call(**arguments)
        show_metrics(
            result.metrics | {"model": str(result.model), "report": str(result.report)}, as_json
        )

    return _described(run, call)


def _prints(call: Callable[..., Any], positional: str | None = None) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        print(call(**vars(parse_flags(call_parser(prog, call, positional=positional), flags))))

    return _described(run, call)


def _continues(call: Callable[..., Any]) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        arguments = vars(parse_flags(call_parser(prog, call, positional="text"), flags))
        show_stream(chain([arguments["text"]], call(**arguments)))

    return _described(run, call)


def _reports(
    call: Callable[..., Any], show: Callable[[Any, bool], None], positional: str | None = None
) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        parser = with_json_flag(call_parser(prog, call, positional=positional))
        arguments = vars(parse_flags(parser, flags))
        as_json = arguments.pop("json")
        show(call(**arguments), as_json)

    return _described(run, call)


def _writes(call: Callable[..., Any], positional: str | None = None) -> Command:
    def run(prog: str, flags: Sequence[str]) -> None:
        arguments = vars(parse_flags(call_parser(prog, call, ["out"], positional), flags))
        call(**arguments)
        print(arguments["out"])

    return _described(run, call)


def _described(command: Command, call: Callable[..., Any]) -> Command:
    command.__doc__ = (inspect.getdoc(call) or "").partition("\n")[0]
    return command


COMMANDS: dict[str, Command] = {
    "demo": _prints(demo),
    "pretrain": _trains(pretrain, PretrainConfig),
    "probe": _trains(probe, ProbeConfig),
    "finetune": _trains(finetune, FinetuneConfig),
    "train-translator": _trains(train_translator, TranslationConfig),
    "train-lm": _trains(train_lm, LanguageModellingConfig),
    "evaluate": _reports(evaluate, show_metrics),
    "classify": _reports(classify, show_labels),
    "translate": _reports(translate_file, show_translations),
    "generate": _continues(generate),
    "fill-mask": _reports(fill_mask, show_predictions, positional="text"),
    "embed": _writes(embed),
    "reconstruct": _writes(reconstruct),
    "visualize": _writes(visualize),
    "align": _writes(align, positional="text"),
    "report": _prints(report, positional="runs"),
    "export": _writes(export),
    "check": _reports(check, show_findings),
    "pack": _writes(pack),
    "recipes": _prints(recipes, positional="name"),
    "bench": _reports(bench, show_metrics),
}


def dispatch(arguments: Sequence[str]) -> None:
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        commands = table({name: command.__doc__ for name, command in COMMANDS.items()}, "  ")
        print(f"usage: vitmae COMMAND [OPTIONS]\n\n{commands}\n\nEach command has its own --help.")
    elif name == "--version":
        print(version("vitmae"))
    else:
        require(name in COMMANDS, f"There is no command {name}.{suggest(name, list(COMMANDS))}")
        COMMANDS[name](f"vitmae {name}", flags)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    try:
        dispatch(sys.argv[1:])
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        log(f"Error: {error}")
        sys.exit(1)
    except Stopped as stop:
        log(str(stop))
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
