"""The training commands. Each settles its settings first, and only then imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mae.config import PretrainConfig

from .settings import resolve

if TYPE_CHECKING:
    from vit.train.loop import Result


def pretrain(config: str | Path = "mae-base", **overrides: Any) -> "Result":
    """Pretrain a masked autoencoder on a folder of images.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `data`, `out` and any other settings, such as `train={"steps": 100}`.
    """
    settings = resolve(PretrainConfig, config, overrides)
    from mae.task import pretrain

    return pretrain(settings)
