"""This is a parser's shape, with the settings of `vitmae train-parser`. It imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.fields import overriding, require_same, setting
from vit.text.config import with_options
from vit.text.translation.config import TranslatorConfig
from vit.train.config import RunConfig

KIND = "parser"


@dataclass(kw_only=True)
class ParserConfig(TranslatorConfig):
    max_length: int = setting(256, "Sentences with more tokens are left out of training.")
    pointer: bool = setting(
        False, "Give the decoder the encoder's state at the next word to place.", fixed=True
    )
    tagging: bool = setting(False, "Predict each word's tag, in place of XX.", fixed=True)
    labels: list[str] = field(default_factory=list)  # of brackets
    tags: list[str] = field(default_factory=list)

    def output_limit(self, source_tokens: int) -> int:
        """The paper allows 300 more, which would flatten the tree of a very long sentence."""
        return source_tokens + max(3 * source_tokens, 300)

    @property
    def actions(self) -> list[tuple[str, str]]:
        """List what the decoder can write, as `Tree.depth_first` names it."""
        brackets = [(side, label) for side in "()" for label in self.labels]
        return brackets + [("word", tag) for tag in self.tags]


@overriding(ParserConfig)
class ParserOptions:
    """Model. What is left unset comes from --init, or else from the paper's base translator"""

    def parser(self, init: ParserConfig | None = None) -> ParserConfig:
        shape = with_options(init or ParserConfig(), self, is_init=init is not None)
        if init and init.positions == "learned":
            require_same("model.max_length", shape.max_length, init.max_length)
        return shape


@dataclass(kw_only=True)
class ParsingConfig(RunConfig):
    """Train a constituency parser

    Args:
        data: A file of trees in the Penn Treebank's brackets, or a folder of such files.
        encoding: Encoding of the files that have no byte-order mark.
        smoothing: Label smoothing.
    """

    FREE_SETTINGS = (*RunConfig.FREE_SETTINGS, "encoding")

    data: str
    encoding: str = "utf-8"
    smoothing: float = 0.1
    model: ParserOptions = field(default_factory=ParserOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.smoothing < 1, "smoothing must be in [0, 1).")
        if self.init is None:
            self.model.parser()  # refuses an impossible model before any slow import
