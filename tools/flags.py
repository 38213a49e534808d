"""Command-line flags follow from the signatures and docstrings of the Python calls."""

import difflib
import inspect
from argparse import ArgumentError
from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, cast, get_args, get_origin

from docstring_parser import parse as parse_docstring
from jsonargparse import ArgumentParser, DefaultHelpFormatter, Namespace

from vit.errors import UserError, require
from vit.tables import Columns, ImageColumns
from vit.vision.config import ViTOptions

LIST_FLAGS = [
    f"--model.{name}" for name in ("bands", "value_range", "mean", "std", "classes", "image_size")
] + ["--image_size"]
MODEL_OPTIONS = "model_options"
MODEL_FLAGS: tuple[str, ...] = (
    "key",
    "heads",
    "activation",
    "classes",
    "head_task",
    "head_pool",
    "image_size",
    "channels",
    "bands",
)
MODEL_FLAGS += ("value_range", "mean", "std", "fit", "crop_share", "interpolation")


class Help(DefaultHelpFormatter):
    """This shows choices and defaults, and leaves out Python's type names."""

    def _get_help_string(self, action: Any) -> str:
        text = "" if action.help in (None, "_EMPTY_HELP_") else action.help.replace("%", "%%")
        shown = action.default not in (None, (), [], "==SUPPRESS==") and action.nargs != 0
        return f"{text} Default: %(default)s." if shown else text

    def _get_default_metavar_for_optional(self, action: Any) -> str:
        hint = getattr(action, "_typehint", None)
        literals = [h for h in (hint, *get_args(hint)) if get_origin(h) is Literal]
        choices = [choice for literal in literals for choice in get_args(literal)]
        if choices and bool in get_args(hint):
            choices += ["true", "false"]
        return "{" + ",".join(choices) + "}" if choices else action.dest.split(".")[-1].upper()


def new_parser(prog: str = "vitmae", **options: Any) -> ArgumentParser:
    return ArgumentParser(
        prog=prog, exit_on_error=False, print_config=None, formatter_class=Help, **options
    )


def call_parser(
    prog: str, call: Callable[..., Any], required: Sequence[str] = (), positional: str | None = None
) -> ArgumentParser:
    """Make a flag for each parameter of `call`. A sequence takes several values after its flag."""
    doc = parse_docstring(inspect.getdoc(call) or "")
    helps = {parameter.arg_name: parameter.description for parameter in doc.params}
    parser = new_parser(prog, description=doc.short_description)
    for name, parameter in inspect.signature(call).parameters.items():
        if name == "table":
            parser.add_class_arguments(Columns if "source" in helps else ImageColumns, "table")
            continue
        hint = parameter.annotation
        options: dict[str, Any] = {"help": helps.get(name)}
        if get_origin(hint) is Sequence:
            hint, options["nargs"] = get_args(hint)[0], "+"
        if name == positional:
            options.setdefault("nargs", "?")
        elif parameter.default is parameter.empty or name in required:
            options["required"] = True
        else:
            options["default"] = parameter.default
        is_path = Path in get_args(hint)  # from Python, it may also be an object
        flag = name if name == positional else f"--{name}"
        parser.add_argument(
            flag,
            type=(str if parameter.default is parameter.empty else str | None) if is_path else hint,
            **options,
        )
    if "model" in helps and {"table", "to"} & helps.keys():
        _add_model_flags(parser)
    return parser


def parse_call(parser: ArgumentParser, flags: Sequence[str]) -> dict[str, Any]:
    """Return the call's arguments. With any --model.* flag, its model is loaded under them."""
    arguments = parse_flags(parser, flags).as_dict()
    options = {k: v for k, v in arguments.pop(MODEL_OPTIONS, {}).items() if v is not None}
    if options:
        from .commands.models import load

        arguments["model"] = load(arguments["model"], **options)
    return arguments


def _add_model_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "What an image model's file does not state, or should differ in"
    )
    helps = {p.arg_name: p.description for p in parse_docstring(ViTOptions.__doc__ or "").params}
    for known in fields(cast(Any, ViTOptions)):
        if known.name in MODEL_FLAGS:
            text = known.metadata.get("help") or helps[known.name]
            group.add_argument(
                f"--model.{known.name}",
                dest=f"{MODEL_OPTIONS}.{known.name}",
                type=known.type,
                help=text,
            )


def with_json_flag(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
    return parser


def parse_flags(parser: ArgumentParser, flags: Sequence[str], **options: Any) -> Namespace:
    known = [name for action in parser._actions for name in action.option_strings]
    for flag in takewhile("--".__ne__, flags):
        name = flag.partition("=")[0]
        require(
            not name.startswith("--") or name in known,
            f"There is no option {name}.{suggest(name, known)}",
        )
    try:
        return parser.parse_args(_with_brackets(flags), **options)
    except ArgumentError as error:
        raise UserError(str(error)) from None


def _with_brackets(flags: Sequence[str]) -> list[str]:
    """Let `--model.bands 4,3,2` stand for `--model.bands [4,3,2]`, which a shell may expand."""
    result: list[str] = []
    for flag in flags:
        if result and result[-1] in LIST_FLAGS and "," in flag:
            flag = f"{result.pop()}={flag}"
        name, _, value = flag.partition("=")
        is_bare = name in LIST_FLAGS and "," in value and not value.startswith("[")
        result.append(f"{name}=[{value}]" if is_bare else flag)
    return result


def suggest(word: str, known: list[str]) -> str:
    # Someone who types --steps is after --train.steps.
    close = [name for name in known if name.endswith("." + word.lstrip("-"))]
    close = close or difflib.get_close_matches(word, known, 1)
    return f" Did you mean {close[0]}?" if close else ""
