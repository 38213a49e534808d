"""Scores any kind of model by its own measure. Torch is imported on call."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from vit.errors import UserError, require
from vit.runtime.config import Device, InferencePrecision
from vit.text.translation.config import Search

from .models import load

if TYPE_CHECKING:
    from torch import nn

    from vit.data.evaluator import Evaluator
    from vit.runtime.distributed import World
    from vit.text.lm.model import LanguageModel
    from vit.text.translation.translator import Translator

Tokenize = Literal["13a", "intl", "zh", "char", "none"]


def evaluate(
    model: str | Path,
    data: str | Path,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    devices: int = 1,
    source: str | None = None,
    target: str | None = None,
    encoding: str = "utf-8",
    beam: int = 4,
    length_penalty: float = 0.6,
    tokenize: Tokenize | None = None,
    length: int | None = None,
) -> dict[str, Any]:
    """Score a model on held-out data: by its loss, accuracy, perplexity, or BLEU and chrF.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: Images, with labels for a classifier. For a translator, a TSV or a files' prefix.
            For a language model, a text file.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
            int8 is for translators.
        device: auto takes a GPU if there is one.
        batch_size: Images or sequences on a device at once.
        workers: Loader processes for each device. By default, a share of the cores.
        devices: Number of processes, one a device.
        source: The source language's name in the data. By default, the translator's own.
        target: The same for the target language.
        encoding: Of all the text that has no byte-order mark.
        beam: Hypotheses that a translator follows at once. 1 is greedy.
        length_penalty: A higher one favours longer translations.
        tokenize: sacreBLEU's tokeniser; none for tokenised text. By default, the language's.
        length: Tokens in a language model's sequences. By default, its context.
    """
    require(devices > 0, "devices must be above 0.")
    require(tokenize in (None, *get_args(Tokenize)), f"There is no tokeniser {tokenize}.")
    require(length is None or length >= 4, "length must be at least 4.")
    text = _TextOptions(source, target, encoding, Search(beam, length_penalty), tokenize, length)
    from vit.runtime.launch import launch

    job = partial(_evaluate_rank, model, data, text, precision, batch_size, workers)
    return launch(job, devices, device)


@dataclass
class _TextOptions:
    source: str | None
    target: str | None
    encoding: str
    search: Search
    tokenize: str | None
    length: int | None


def _evaluate_rank(
    model: str | Path,
    data: str | Path,
    text: _TextOptions,
    precision: InferencePrecision,
    batch_size: int | None,
    workers: int | None,
    world: "World",
) -> dict[str, Any]:
    from vit.data.evaluator import Evaluator
    from vit.text.lm.model import LanguageModel
    from vit.text.translation.translator import Translator

    loaded = load(model)
    # A text model's weights get the precision, so autocast has nothing to add.
    plain = Evaluator.on(world, "fp32", batch_size, workers)
    if isinstance(loaded, Translator):
        loaded.model.optimize_for_inference(world.device, precision)
        return _score_pairs(loaded, data, text, plain)
    if precision == "int8":
        raise UserError("--precision int8 is for translators.")
    if isinstance(loaded, LanguageModel):
        return _score_plain_text(
            loaded.optimize_for_inference(world.device, precision), data, text, plain
        )
    return _score_images(model, loaded, data, replace(plain, precision=precision))


def _score_images(
    name: str | Path, model: "nn.Module", data: str | Path, evaluator: "Evaluator"
) -> dict[str, Any]:
    from mae.data import MaskedImages
    from mae.model import MAE
    from mae.task import Pretraining
    from vit.train.task import Task
    from vit.vision.downstream.classification import Classification, LabelledImages
    from vit.vision.heads import Classifier
    from vit.vision.sources.classes import read_labels
    from vit.vision.sources.find import find_images

    files = find_images(data)
    task: Task
    if isinstance(model, MAE):
        task = Pretraining(model, MaskedImages(files, model.config))
    elif isinstance(model, Classifier):
        labels = read_labels(files, model.config.classes)
        task = Classification(model, LabelledImages(files, labels, model.config.encoder))
    else:
        raise UserError(f"{name} has no decoder and no head. `vitmae probe` judges an encoder.")
    return task.to(evaluator.world.device).score(evaluator, task.data)


def _score_plain_text(
    model: "LanguageModel", data: str | Path, options: _TextOptions, evaluator: "Evaluator"
) -> dict[str, Any]:
    from vit.text.lm.dataset import PlainText
    from vit.text.lm.task import LanguageModelling, held_out

    passages = held_out(model, PlainText(data, options.encoding), options.length)
    return LanguageModelling(model, passages).score(evaluator, passages)


def _score_pairs(
    translator: "Translator", data: str | Path, options: _TextOptions, evaluator: "Evaluator"
) -> dict[str, Any]:
    from vit.text.translation.data.pairs import ParallelText
    from vit.text.translation.languages import CODES, language_of
    from vit.text.translation.task import HeldOut, Translation

    own = translator.config.source, translator.config.target
    source, target = options.source or own[0], options.target or own[1]
    # Files may call a language anything, but not by another language's name.
    for given, known in zip(map(language_of, (source, target)), map(language_of, own), strict=True):
        is_other = (target, source) == own or (given != known and {given, known} <= CODES.keys())
        require(not is_other, f"This model translates from {own[0]} to {own[1]} only.")
    held_out = HeldOut(ParallelText(data, source, target, options.encoding), translator)
    task = Translation(translator, held_out.corpus)
    task.search, task.tokenize = options.search, options.tokenize
    return task.eval().score(evaluator, held_out)
