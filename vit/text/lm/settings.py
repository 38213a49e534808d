"""These are the settings of `vitmae train-lm`. This module imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.text.config import TextOptions
from vit.train.config import RunConfig

from .config import LanguageConfig, Objective, gpt2_small


@dataclass(kw_only=True)
class LanguageOptions(TextOptions):
    """Model. What is left unset comes from --init, or else from GPT-2 small

    Args:
        objective: Predict each next token, as GPT does, or hidden ones, as BERT does.
        context: Most tokens that the model takes.
        window: Each token attends only to those that are fewer than this many places away.
    """

    objective: Objective | None = None
    context: int | None = None
    window: int | None = None

    def language_model(self, init: LanguageConfig | None = None) -> LanguageConfig:
        return self.applied(init or gpt2_small(), ("dropout", "window") if init else None)


@dataclass(kw_only=True)
class LanguageModellingConfig(RunConfig):
    """Train a language model

    Args:
        encoding: Of all the text that has no byte-order mark.
        length: Tokens in a sequence, of which train.batch_size make a step. At most the context.
    """

    encoding: str = "utf-8"
    length: int | None = None
    model: LanguageOptions = field(default_factory=LanguageOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.length is None or self.length >= 4, "length must be at least 4.")
        if self.init is None:
            self.model.language_model()  # refuses an impossible model before any slow import
