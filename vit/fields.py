"""A model's field is declared once, and its flag and its rules follow from that declaration."""

from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, cast

from .errors import require

T = TypeVar("T")


def setting(
    default: Any = MISSING,
    help: str | None = None,
    *,
    fixed: bool = False,
    from_init: bool = False,
    training_only: bool = False,
    flag_type: Any = None,
) -> Any:
    """Declare a field of a model's config.

    Args:
        default: The value that models have unless they say otherwise.
        help: The help line of its flag. Without one, the field has no flag.
        fixed: Trained weights depend on it, so it cannot differ from that of an --init model.
        from_init: An --init model's value replaces a built-in recipe's. `fixed` implies this.
        training_only: It does not change what a trained model computes, so exports may drop it.
        flag_type: What the flag takes, if that is more than the field holds.
    """
    rules = {"fixed": fixed, "from_init": fixed or from_init, "training_only": training_only}
    return field(default=default, metadata={"help": help, "flag_type": flag_type, **rules})


def inherited(config: type, name: str, default: Any) -> Any:
    """Declare a field of `config` again, with another default."""
    return field(
        default=default, metadata=next(f for f in fields(config) if f.name == name).metadata
    )


def overriding(config: type, without: Collection[str] = ()) -> Callable[[type[T]], type[T]]:
    """Give a class of options an optional field for each field of `config` that has a flag."""

    def add_fields(options: Any) -> Any:
        annotations = dict(vars(options).get("__annotations__", {}))
        for known in fields(config):
            rules = known.metadata
            if rules.get("help") and known.name not in without and not hasattr(options, known.name):
                annotations[known.name] = cast(Any, rules["flag_type"] or known.type) | None
                shown = {} if known.default is MISSING else {"usual": known.default}
                setattr(options, known.name, field(default=None, metadata={**rules, **shown}))
        options.__annotations__ = annotations
        return dataclass(kw_only=True)(options)

    return add_fields


def overrides_in(options: Any, config: Any) -> dict[str, Any]:
    """Return the values that `options` give to the fields of a config class."""
    given = {
        known.name: getattr(options, known.name, None) for known in fields(config) if known.metadata
    }
    return {name: value for name, value in given.items() if value is not None}


def require_fits_init(chosen: dict[str, Any], init: Any, prefix: str = "model.") -> None:
    for known in fields(init):
        if known.metadata.get("fixed") and known.name in chosen:
            require_same(prefix + known.name, chosen[known.name], getattr(init, known.name))


def require_same(name: str, chosen: object, of_init: object) -> None:
    require(
        chosen == of_init,
        f"The settings ask for {name} {chosen}, but the --init model has {of_init}. "
        "Leave that setting out.",
    )


def require_expressible(
    config: Any, target: str, expressible: dict[str, Collection[Any] | None], advice: str = ""
) -> None:
    """Refuse a field that an export's `target` cannot express, unless it is at its default.

    `expressible` gives, for each field that the target knows, its values there, or None for all.
    """
    for known in fields(config):
        value, allowed = getattr(config, known.name), expressible.get(known.name, [known.default])
        require(
            allowed is None or value in allowed or known.metadata.get("training_only"),
            f"{target} cannot express model.{known.name} {value}. {advice}".strip(),
        )
