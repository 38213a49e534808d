"""Each training command settles its settings first, and only then imports torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from mae.settings import PretrainConfig
from vit.console import log
from vit.errors import require
from vit.inputs import ModelSource
from vit.results import PICTURE_SUFFIXES, result_path, save_picture
from vit.text.lm.settings import LanguageModellingConfig
from vit.text.parsing.config import ParsingConfig
from vit.text.translation.settings import TranslationConfig
from vit.train.config import LoopConfig
from vit.vision.downstream.settings import FinetuneConfig, ProbeConfig

from ..settings import resolve

if TYPE_CHECKING:
    from vit.train.start import Result
    from vit.train.task import Task
    from vit.vision.downstream.compare import Comparison


def pretrain(config: str | Path | None = None, **overrides: Any) -> "Result":
    """Pretrain an encoder on images: as a masked autoencoder, from a teacher, or as an iGPT.

    Args:
        config: A recipe's name, or a YAML file. By default mae-base; for a teacher, distill-base.
        overrides: `data`, `out` and any other settings, such as `train={"steps": 100}`.
    """
    settings = resolve(
        PretrainConfig,
        config or ("mae-base" if overrides.get("teacher") is None else "distill-base"),
        overrides,
    )
    from mae.task import pretrain

    return pretrain(settings)


def finetune(config: str | Path | None = None, **overrides: Any) -> "Result":
    """Fine-tune an encoder, or train one from scratch, on classes, label sets, numbers or masks.

    Args:
        config: A recipe's name, or a YAML file. By default finetune-transfer, or finetune-masks.
        overrides: `init`, `data`, `out` and any other settings.
    """
    usual = "finetune-masks" if overrides.get("task") == "segmentation" else "finetune-transfer"
    settings = resolve(FinetuneConfig, config or usual, overrides)
    from vit.vision.downstream.finetuning import finetune

    return finetune(settings)


def probe(config: str | Path = "probe-quick", **overrides: Any) -> "Result":
    """Train a light head on a frozen encoder: a quick model, and a measure of its features.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `init`, `data`, `out` and any other settings.
    """
    settings = resolve(ProbeConfig, config, overrides)
    from vit.vision.downstream.probing import probe

    return probe(settings)


def compare(
    models: Sequence[ModelSource], config: str | Path = "probe-quick", **overrides: Any
) -> "Comparison":
    """Probe several encoders on the same data, beside an untrained one.

    Args:
        models: The encoders. The untrained one has the shape of the first.
        config: A probe's recipe, or a YAML file.
        overrides: `data`, `val` and any other settings of a probe. `out` is a picture to write, or
            a folder for the picture and the probes' runs.
    """
    models = list(models) if isinstance(models, list | tuple) else [models]
    require(models and overrides.get("init") is None, "Name the models to compare, without --init.")
    out = overrides.get("out")
    is_folder = out is not None and Path(out).suffix.lower() not in PICTURE_SUFFIXES
    picture = out and result_path(
        Path(out) / "comparison.png" if is_folder else out, PICTURE_SUFFIXES
    )
    with TemporaryDirectory(prefix="vitmae-") as scratch:
        settings = resolve(ProbeConfig, config, overrides | {"out": out if is_folder else scratch})
        require(settings.val, "A comparison needs --val: held-out images, or a share such as 0.2.")
        from vit.vision.downstream.compare import compare

        comparison = compare(models, settings)
    if picture:
        save_picture(comparison.picture, picture)
        log(f"The picture is {picture}.")
    return comparison


def train_translator(config: str | Path = "translate-small", **overrides: Any) -> "Result":
    """Train a translator on parallel text: two files with one prefix, or a TSV.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `data`, `source`, `target`, `out` and any other settings.
    """
    settings = resolve(TranslationConfig, config, overrides)
    from vit.text.translation.task import train_translator

    return train_translator(settings)


def train_parser(config: str | Path = "parse-small", **overrides: Any) -> "Result":
    """Train a constituency parser on trees in the Penn Treebank's brackets.

    Args:
        config: A recipe's name, or a YAML file.
        overrides: `data`, `out` and any other settings.
    """
    settings = resolve(ParsingConfig, config, overrides)
    from vit.text.parsing.task import train_parser

    return train_parser(settings)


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
