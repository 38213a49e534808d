"""The command line is a thin layer over the calls in this package."""

import inspect
import io
import logging
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import chain
from pkgutil import resolve_name
from typing import Any

from vit.console import log
from vit.errors import PeerFailed, Stopped, UserError, require

from . import output
from .flags import call_parser, parse_call, suggest, with_json_flag

Call = Callable[..., Any]
SECONDS_FOR_THE_CAUSE = 2  # a launcher kills all ranks once one has ended


def recipes(name: str | None = None) -> str:
    """List the recipes, or print one to copy and edit.

    Args:
        name: The recipe to print.
    """
    from .settings import list_recipes, recipe_path

    if name:
        return recipe_path(name).read_text(encoding="utf-8").rstrip()
    return output.table(list_recipes())


def _trains(settings: str, call: Call, prog: str, flags: Sequence[str]) -> None:
    from .training_flags import training_flags

    arguments = training_flags(prog, call, resolve_name(settings), flags)
    as_json = arguments.pop("json", False)
    result = call(**arguments)
    paths = {"model": str(result.model), "report": str(result.report)}
    try:
        output.show_metrics(result.metrics | paths, as_json)
        sys.stdout.flush()
    except OSError:  # the run is complete, and its folder has all of this
        _discard_output()


def _compares(call: Call, prog: str, flags: Sequence[str]) -> None:
    from vit.vision.downstream.settings import ProbeConfig

    from .training_flags import training_flags

    arguments = training_flags(prog, call, ProbeConfig, flags, usual_out="comparison.png")
    as_json = arguments.pop("json", False)
    output.show_comparison(call(**arguments), as_json)


def _prints(call: Call, prog: str, flags: Sequence[str], positional: str | None = None) -> None:
    print(call(**parse_call(call_parser(prog, call, positional=positional), flags)))


def _continues(call: Call, prog: str, flags: Sequence[str]) -> None:
    arguments = parse_call(call_parser(prog, call, positional="text"), flags)
    output.show_stream(chain([arguments["text"]], call(**arguments)))


def _reports(
    show: Callable[[Any, bool], None],
    call: Call,
    prog: str,
    flags: Sequence[str],
    positional: str | None = None,
) -> None:
    parser = with_json_flag(call_parser(prog, call, positional=positional))
    arguments = parse_call(parser, flags)
    as_json = arguments.pop("json")
    show(call(**arguments), as_json)


def _writes(call: Call, prog: str, flags: Sequence[str], positional: str | None = None) -> None:
    arguments = parse_call(call_parser(prog, call, ["out"], positional), flags)
    call(**arguments)
    print(arguments["out"])


# Each command runs the call of the same name, which is imported only then.
COMMANDS: dict[str, Callable[[Call, str, Sequence[str]], None]] = {
    "demo": _prints,
    "pretrain": partial(_trains, "mae.settings:PretrainConfig"),
    "probe": partial(_trains, "vit.vision.downstream.settings:ProbeConfig"),
    "finetune": partial(_trains, "vit.vision.downstream.settings:FinetuneConfig"),
    "compare": _compares,
    "train-translator": partial(_trains, "vit.text.translation.settings:TranslationConfig"),
    "train-lm": partial(_trains, "vit.text.lm.settings:LanguageModellingConfig"),
    "train-parser": partial(_trains, "vit.text.parsing.config:ParsingConfig"),
    "evaluate": partial(_reports, output.show_metrics),
    "classify": partial(_reports, output.show_labels),
    "regress": partial(_reports, output.show_values),
    "segment": partial(_reports, output.show_masks),
    "translate": partial(_reports, output.show_translations),
    "parse": partial(_reports, output.show_trees),
    "score-trees": partial(_reports, output.show_metrics),
    "generate": _continues,
    "fill-mask": partial(_reports, output.show_predictions, positional="text"),
    "embed": _writes,
    "reconstruct": _writes,
    "error-map": _writes,
    "progress": partial(_writes, positional="run"),
    "visualize": _writes,
    "neighbours": _writes,
    "feature-map": _writes,
    "align": partial(_writes, positional="text"),
    "report": partial(_prints, positional="runs"),
    "export": _writes,
    "check": partial(_reports, output.show_findings),
    "pack": _writes,
    "recipes": partial(_prints, positional="name"),
    "bench": partial(_reports, output.show_metrics),
}


def _call_of(command: str) -> Call:
    name = f"{command}_file" if command in ("translate", "parse") else command.replace("-", "_")
    return recipes if name == "recipes" else getattr(import_module(__package__), name)


def dispatch(arguments: Sequence[str]) -> None:
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        jobs = {
            name: (inspect.getdoc(_call_of(name)) or "").partition("\n")[0] for name in COMMANDS
        }
        commands = output.table(jobs, "  ")
        print(f"usage: vitmae COMMAND [OPTIONS]\n\n{commands}\n\nEach command has its own --help.")
    elif name == "--version":
        print(version("vitmae"))
    else:
        require(name in COMMANDS, f"There is no command {name}.{suggest(name, list(COMMANDS))}")
        COMMANDS[name](_call_of(name), f"vitmae {name}", flags)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    for library in ("tifffile", "imagecodecs"):  # they remark on harmless oddities, file after file
        logging.getLogger(library).disabled = True
    warnings.filterwarnings(
        "ignore", "Image size .* could be decompression bomb"
    )  # we have a limit
    is_rank = "RANK" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ
    try:
        dispatch(sys.argv[1:])
        return
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        _discard_output()
        sys.exit(128 + signal.SIGPIPE)
    except Stopped as stop:
        if os.environ.get("RANK", "0") == "0":
            log(str(stop))
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except PeerFailed:
        time.sleep(SECONDS_FOR_THE_CAUSE)
    except (UserError, OSError) as error:
        log(f"Error: {error}")
    except Exception:
        if not is_rank:
            raise
        with suppress(OSError):
            traceback.print_exc()
    if is_rank:
        os._exit(1)  # an orderly exit could wait for collectives that will never end
    sys.exit(1)


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
