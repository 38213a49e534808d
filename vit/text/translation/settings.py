"""These are the settings of `vitmae train-translator`. This module imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.text.config import TextOptions
from vit.train.config import RunConfig

from .config import TranslatorConfig


@dataclass(kw_only=True)
class TranslatorOptions(TextOptions):
    """Model. What is left unset comes from --init, or else from the paper's base model

    Args:
        max_length: Pairs with more tokens on either side are dropped: 256.
    """

    max_length: int | None = None

    def translator(self, init: TranslatorConfig | None = None) -> TranslatorConfig:
        if init is None:
            return self.applied(TranslatorConfig(), None)
        return self.applied(init, ["dropout"] + ["max_length"] * (init.positions != "learned"))


@dataclass(kw_only=True)
class TranslationConfig(RunConfig):
    """Train a translator

    Args:
        source: The language to translate from, such as en. With --data train, it reads train.en.
        target: The language to translate into.
        encoding: Of all the text that has no byte-order mark.
        smoothing: Label smoothing.
    """

    source: str | None = None
    target: str | None = None
    encoding: str = "utf-8"
    smoothing: float = 0.1
    model: TranslatorOptions = field(default_factory=TranslatorOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.smoothing < 1, "smoothing must be in [0, 1).")
        if self.init is None:
            require(self.source and self.target, "Name the languages: --source en --target de.")
            self.model.translator()  # refuses an impossible model before any slow import
