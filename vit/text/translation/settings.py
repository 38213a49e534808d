"""These are the settings of `vitmae train-translator`. This module imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.fields import overriding, require_same
from vit.tables import PairColumns
from vit.text.config import with_options
from vit.train.config import RunConfig

from .config import TranslatorConfig


@overriding(TranslatorConfig)
class TranslatorOptions:
    """Model. What is left unset comes from --init, or else from the paper's base model"""

    def translator(self, init: TranslatorConfig | None = None) -> TranslatorConfig:
        shape = with_options(init or TranslatorConfig(), self, is_init=init is not None)
        if init and init.positions == "learned":
            require_same("model.max_length", shape.max_length, init.max_length)
        return shape


@dataclass(kw_only=True)
class TranslationConfig(RunConfig):
    """Train a translator

    Args:
        source: The language to translate from, such as en. With --data train, it reads train.en.
        target: The language to translate into.
        encoding: Encoding of the text files that have no byte-order mark.
        smoothing: Label smoothing.
    """

    FREE_SETTINGS = (*RunConfig.FREE_SETTINGS, "encoding", "table")

    source: str | None = None
    target: str | None = None
    encoding: str = "utf-8"
    smoothing: float = 0.1
    table: PairColumns = field(default_factory=PairColumns)
    model: TranslatorOptions = field(default_factory=TranslatorOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.smoothing < 1, "smoothing must be in [0, 1).")
        if self.init is None:
            require(self.source and self.target, "Name the languages: --source en --target de.")
            self.model.translator()  # refuses an impossible model before any slow import
