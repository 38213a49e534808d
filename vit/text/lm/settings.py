"""These are the settings of `vitmae train-lm`. This module imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.fields import overriding
from vit.text.config import with_options
from vit.train.config import RunConfig

from .config import LanguageConfig, gpt2_small


@overriding(LanguageConfig)
class LanguageOptions:
    """Model. What is left unset comes from --init, or else from GPT-2 small"""

    def language_model(self, init: LanguageConfig | None = None) -> LanguageConfig:
        return with_options(init or gpt2_small(), self, is_init=init is not None)


@dataclass(kw_only=True)
class LanguageModellingConfig(RunConfig):
    """Train a language model

    Args:
        encoding: Encoding of the text files that have no byte-order mark.
        length: Tokens in a sequence, of which train.batch_size make a step. At most the context;
            or with a memory, any number of segments of that size, and by default four.
    """

    FREE_SETTINGS = (*RunConfig.FREE_SETTINGS, "encoding")

    encoding: str = "utf-8"
    length: int | None = None
    model: LanguageOptions = field(default_factory=LanguageOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.length is None or self.length >= 4, "length must be at least 4.")
        if self.init is None:
            self.model.language_model()  # refuses an impossible model before any slow import
