"""This call scores any kind of model by its own metrics. Torch is imported on call."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from vit.errors import require
from vit.inputs import ImageSource, ModelSource
from vit.runtime.config import Device, InferencePrecision
from vit.store.registry import kind_named, resolved, with_registry
from vit.tables import with_columns
from vit.text.translation.config import Search

from .models import load

if TYPE_CHECKING:
    from vit.runtime.world import World

Tokenize = Literal["13a", "intl", "zh", "char", "none"]


def evaluate(
    model: ModelSource,
    data: ImageSource,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    devices: int = 1,
    source: str | None = None,
    target: str | None = None,
    encoding: str = "utf-8",
    beam: int = 4,
    length_penalty: float | None = None,
    tokenize: Tokenize | None = None,
    length: int | None = None,
    table: dict[str, Any] | None = None,
    masks: ImageSource = None,
    ignore_label: int | None = None,
    memory: int | None = None,
) -> dict[str, Any]:
    """Score a model on held-out data: by its loss, accuracy, R², mIoU, perplexity, BLEU or F1.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: Images, with labels for a classifier. For a translator, a TSV or a files' prefix.
            For a language model, a text file. For a parser, a treebank.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
            int8 is for image models and translators, on a CPU.
        device: auto takes a GPU if there is one.
        batch_size: Images or sequences on a device at once.
        workers: Loader processes for each device. By default, a share of the cores.
        devices: Number of processes, one a device.
        source: The source language's name in the data. By default, the translator's own.
        target: The target language's name in the data.
        encoding: Encoding of the text files that have no byte-order mark.
        beam: Hypotheses that a translator or parser follows at once. 1 is greedy.
        length_penalty: A higher one favours longer outputs. By default 0.6, and for a parser 0.3.
        tokenize: sacreBLEU's tokeniser; none for tokenised text. By default, the language's.
        length: Tokens in a language model's sequences. By default, its context.
        table: The columns to read, if the data is a table.
        masks: For a segmentation model, the masks.
        ignore_label: The value of mask pixels that have no class. By default, as in training.
        memory: Tokens that a Transformer-XL remembers. By default, as in training.
    """
    data = with_columns(data, table)
    require(devices > 0, "devices must be above 0.")
    require(tokenize in (None, *get_args(Tokenize)), f"There is no tokeniser {tokenize}.")
    require(length is None or length >= 4, "length must be at least 4.")
    Search(beam, length_penalty or 0)
    options = Options(
        precision,
        source,
        target,
        encoding,
        beam,
        length_penalty,
        tokenize,
        length,
        memory,
        masks,
        ignore_label,
    )
    from vit.runtime.launch import launch

    job = partial(_evaluate_rank, model, data, options, batch_size, workers)
    return launch(with_registry(job), devices, device)


@dataclass
class Options:
    """A kind's evaluator gets these, and uses those that apply to it."""

    precision: InferencePrecision
    source: str | None
    target: str | None
    encoding: str
    beam: int
    length_penalty: float | None
    tokenize: str | None
    length: int | None
    memory: int | None
    masks: ImageSource
    ignore_label: int | None


def _evaluate_rank(
    model: ModelSource,
    data: ImageSource,
    options: Options,
    batch_size: int | None,
    workers: int | None,
    world: "World",
) -> dict[str, Any]:
    from vit.data.evaluator import Evaluator
    from vit.store.stored import description_of

    with world.failing_together():
        loaded = load(model)
        kind = kind_named(description_of(loaded)["kind"], "The model")
        require(
            kind.evaluate, "The model has no decoder and no head. `vitmae probe` judges an encoder."
        )
        evaluator = Evaluator.on(world, "fp32", batch_size, workers)
        return resolved(kind.evaluate or "")(loaded, data, evaluator, options)
