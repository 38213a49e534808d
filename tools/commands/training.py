"""Each training command settles its settings first, and only then imports torch."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mae.settings import PretrainConfig
from vit.errors import require
from vit.text.lm.settings import LanguageModellingConfig
from vit.text.translation.settings import TranslationConfig
from vit.train.config import LoopConfig
from vit.vision.downstream.settings import FinetuneConfig, ProbeConfig

from ..settings import resolve

if TYPE_CHECKING:
    from vit.train.start import Result
    from vit.train.task import Task


def pretrain(config: str | Path = "mae-base", **overrides: Any) -> "Result":
    """Pretrain a masked autoencoder on images.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `data`, `out` and any other settings, such as `train={"steps": 100}`.
    """
    settings = resolve(PretrainConfig, config, overrides)
    from mae.task import pretrain

    return pretrain(settings)


def finetune(config: str | Path = "finetune-transfer", **overrides: Any) -> "Result":
    """Fine-tune an encoder, or train one from scratch, to classify labelled images.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `init`, `data`, `out` and any other settings.
    """
    settings = resolve(FinetuneConfig, config, overrides)
    from vit.vision.downstream.finetune import finetune

    return finetune(settings)


def probe(config: str | Path = "probe-quick", **overrides: Any) -> "Result":
    """Train a linear classifier on a frozen encoder, to judge its features.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `init`, `data`, `out` and any other settings.
    """
    settings = resolve(ProbeConfig, config, overrides)
    from vit.vision.downstream.probe import probe

    return probe(settings)


def train_translator(config: str | Path = "translate-small", **overrides: Any) -> "Result":
    """Train a translator on parallel text: two files with one prefix, or a TSV.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `data`, `source`, `target`, `out` and any other settings.
    """
    settings = resolve(TranslationConfig, config, overrides)
    from vit.text.translation.task import train_translator

    return train_translator(settings)


def train_lm(config: str | Path | None = None, **overrides: Any) -> "Result":
    """Train a causal or a masked language model on plain text.

    Args:
        config: A recipe's name, or a YAML file. By default gpt-tiny, or with `init`, lm-adapt.
        overrides: `data`, `out` and any other settings.
    """
    recipe = config or ("gpt-tiny" if overrides.get("init") is None else "lm-adapt")
    settings = resolve(LanguageModellingConfig, recipe, overrides)
    require(settings.init or recipe != "lm-adapt", "lm-adapt needs --init.")
    from vit.text.lm.task import train_lm

    return train_lm(settings)


def train(
    task: "Task | Callable[[], Task]", config: str | Path | None = None, **overrides: Any
) -> "Result":
    """Train a task of your own. Afterwards its `model` has the weights that were saved.

    Args:
        task: A task, or a function that makes one. The function runs on each rank, under
            `train.seed`, so that the initial weights follow from the seed too.
        config: A YAML file of settings.
        overrides: `out`, `devices`, and the sections `train`, `optim` and `log`.
    """
    settings = resolve(LoopConfig, config, overrides)
    from vit.train.start import train_own

    return train_own(task, settings)
