"""The commands that run a model over images. Torch is imported on call."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import UserError, require
from vit.files import written_aside
from vit.train.config import Device, Precision
from vit.vision.config import Pool

from .models import load

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vit.train.distributed import World
    from vit.train.evaluate import Evaluator


def evaluate(
    model: str | Path,
    data: str | Path,
    precision: Precision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    devices: int = 1,
) -> dict[str, Any]:
    """Score a model on held-out data: an MAE by its loss, a classifier by its accuracy.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: A folder of images; for a classifier, in class folders.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        batch_size: Images on a device at once.
        workers: Loader processes for each device. By default, a share of the cores.
        devices: Number of processes, one a device.
    """
    require(devices > 0, "devices must be above 0.")
    from vit.train.launch import launch

    job = partial(_evaluate_rank, model, data, precision, batch_size, workers)
    return launch(job, devices, device)


def _evaluate_rank(
    model: str | Path,
    data: str | Path,
    precision: Precision,
    batch_size: int | None,
    workers: int | None,
    world: "World",
) -> dict[str, Any]:
    from mae.model import MAE
    from mae.task import MaskedImages, Pretraining
    from vit.train.evaluate import Evaluator
    from vit.train.task import Task
    from vit.vision.classes import read_labels
    from vit.vision.classification import Classification, LabelledImages
    from vit.vision.classifier import Classifier
    from vit.vision.sources import find_images

    evaluator = Evaluator.on(world, precision, batch_size, workers)
    files, loaded = find_images(data), load(model)
    task: Task
    if isinstance(loaded, MAE):
        task = Pretraining(loaded, MaskedImages(files, loaded.config.encoder))
    elif isinstance(loaded, Classifier):
        labels = read_labels(files, loaded.config.classes)
        task = Classification(loaded, LabelledImages(files, labels, loaded.config.encoder))
    else:
        raise UserError(f"{model} has no decoder and no head. `vitmae probe` judges an encoder.")
    return task.to(world.device).score(evaluator, task.data)


def classify(
    model: str | Path,
    data: str | Path,
    top: int = 5,
    precision: Precision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Label images: for each, its `path`, `label`, `score`, and the `top` few labels.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder of them.
        top: How many labels to rank.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
    """
    require(top > 0, "top must be above 0.")
    from vit.vision import predict
    from vit.vision.convert.loading import classifier_from, read_vit
    from vit.vision.sources import find_images

    files, evaluator = find_images(data), _on_one_device(device, precision, batch_size, workers)
    classifier = classifier_from(read_vit(model)).to(evaluator.world.device)
    return predict.classify(classifier, files, top, evaluator)


def embed(
    model: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    pool: Pool | None = None,
    precision: Precision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
) -> "dict[str, NDArray[Any]]":
    """Turn images into feature vectors: the arrays `paths` and `features`.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder of them.
        out: The .npz file to write.
        pool: The class token or the mean of the patches. By default a classifier's own, else cls.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
    """
    require(out is None or str(out).endswith(".npz"), "--out must end in .npz.")
    require(pool in (None, "cls", "mean"), "pool must be cls or mean.")
    import numpy as np

    from vit.vision import predict
    from vit.vision.convert.loading import encoder_from, read_vit
    from vit.vision.sources import find_images

    files, evaluator = find_images(data), _on_one_device(device, precision, batch_size, workers)
    stored = read_vit(model)
    encoder = encoder_from(stored).to(evaluator.world.device)
    work = partial(
        predict.embed, encoder, files, pool or stored.config.get("pool", "cls"), evaluator
    )
    if out is None:
        return work()
    with written_aside(Path(out).expanduser()) as draft:  # fails now if it cannot be written
        arrays = work()
        np.savez(draft, paths=arrays["paths"], features=arrays["features"])
    return arrays


def _on_one_device(
    device: Device, precision: Precision, batch_size: int | None, workers: int | None
) -> "Evaluator":
    from vit.train.distributed import World
    from vit.train.evaluate import Evaluator
    from vit.train.hardware import pick_device

    return Evaluator.on(World(pick_device(device)), precision, batch_size, workers)
