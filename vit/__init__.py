"""Transformer blocks, the Vision Transformer and the training loop."""

from .errors import Stopped as Stopped
from .errors import UserError as UserError
from .lazy import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    {
        "Attention": ".core.attention",
        "Block": ".core.block",
        "Stack": ".core.block",
        "StackConfig": ".core.config",
        "Classifier": ".vision.heads",
        "ClassifierConfig": ".vision.config",
        "ViT": ".vision.model",
        "ViTConfig": ".vision.config",
    },
)
