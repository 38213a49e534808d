"""These commands run a model over images. Torch is imported on call."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import require
from vit.files import atomic_write
from vit.inputs import ImageSource, ModelSource
from vit.results import SIGNATURE, result_path
from vit.runtime.config import Device, Precision
from vit.tables import with_columns
from vit.vision.config import Pool

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vit.data.evaluator import Evaluator


def classify(
    model: ModelSource,
    data: ImageSource,
    top: int = 5,
    precision: Precision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Label images: for each, its `path`, `label`, `score`, and the `top` few labels.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, CSV or pack of them.
        top: How many labels to rank.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
    """
    data = with_columns(data, table)
    require(top > 0, "top must be above 0.")
    from vit.vision.convert.loading import classifier_from, read_vit
    from vit.vision.downstream import predict
    from vit.vision.heads import Classifier
    from vit.vision.sources.find import find_images

    files, evaluator = (
        find_images(data, with_labels=False),
        _on_one_device(device, precision, batch_size, workers),
    )
    classifier = model if isinstance(model, Classifier) else classifier_from(read_vit(model))
    return predict.classify(classifier, files, top, evaluator)


def embed(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    pool: Pool | None = None,
    precision: Precision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
) -> "dict[str, NDArray[Any]]":
    """Turn images into feature vectors: the arrays `paths` and `features`.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, CSV or pack of them.
        out: The .npz file to write.
        pool: The class token or the mean of the patches. By default a classifier's own, else cls.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
    """
    data = with_columns(data, table)
    path = None if out is None else result_path(out, (".npz",))
    require(pool in (None, "cls", "mean"), "pool must be cls or mean.")
    import numpy as np

    from vit.vision.convert.loading import load_encoder
    from vit.vision.downstream import predict
    from vit.vision.sources.find import find_images

    files, evaluator = (
        find_images(data, with_labels=False),
        _on_one_device(device, precision, batch_size, workers),
    )
    encoder, usual_pool = load_encoder(model)
    work = partial(predict.embed, encoder, files, pool or usual_pool, evaluator)
    if path is None:
        return work()
    with atomic_write(path) as draft:  # fails now if it cannot be written
        arrays: dict[str, Any] = work()
        np.savez(draft, **arrays)
        with zipfile.ZipFile(draft, "a") as archive:
            archive.comment = SIGNATURE.encode()
    return arrays


def _on_one_device(
    device: Device, precision: Precision, batch_size: int | None, workers: int | None
) -> "Evaluator":
    from vit.data.evaluator import Evaluator
    from vit.runtime.device import pick_device
    from vit.runtime.world import World

    return Evaluator.on(World(pick_device(device)), precision, batch_size, workers)
