"""The commands that use a trained model. Torch is imported on call, so that --help is instant."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import require
from vit.train.config import Device, Precision

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn

    from vit.train.distributed import World


def load(model: str | Path) -> "nn.Module":
    """The model in a run folder, model folder, checkpoint or Hub repository, on the CPU."""
    import mae

    return mae.load(model)


def evaluate(
    model: str | Path,
    data: str | Path,
    batch_size: int = 64,
    precision: Precision = "fp32",
    device: Device = "auto",
    devices: int = 1,
    workers: int | None = None,
) -> dict[str, Any]:
    """Score a model on held-out data.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder of them.
        batch_size: Images on a device at once.
        precision: auto is faster where the hardware has bf16, and differs in the last digits.
        device: auto takes a GPU if there is one.
        devices: Number of processes, one a device.
        workers: Loader processes for each device. By default, a share of the cores.
    """
    require(batch_size > 0 and devices > 0, "batch_size and devices must be above 0.")
    from vit.train.launch import launch

    job = partial(_evaluate_rank, model, data, batch_size, precision, workers)
    return launch(job, devices, device)


def _evaluate_rank(
    model: str | Path,
    data: str | Path,
    batch_size: int,
    precision: Precision,
    workers: int | None,
    world: "World",
) -> dict[str, Any]:
    import mae
    from mae.task import MaskedImages, Pretraining
    from vit.train.evaluate import Evaluator
    from vit.train.hardware import pick_workers
    from vit.vision.sources import find_images

    files = find_images(data)
    loaded = mae.load(model)
    task = Pretraining(loaded, MaskedImages(files, loaded.config.encoder)).to(world.device)
    workers = pick_workers(workers, world.device, world.local_size)
    return Evaluator(world, precision, batch_size, workers).evaluate(task, task.data)


def reconstruct(
    model: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    mask_ratios: Sequence[float] = (),
    count: int = 8,
    seed: int = 0,
    tiles: int = 1,
    device: Device = "auto",
) -> "Image":
    """Draw a grid of images, masked and reconstructed.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder of them.
        out: The picture to write.
        mask_ratios: One or more shares to hide. By default, the one the model trained with.
        count: Most images to draw.
        seed: Chooses the images and the masks.
        tiles: Cover each image with this many model inputs a side, for a larger picture.
        device: auto takes a GPU if there is one.
    """
    require(count > 0 and tiles > 0 and seed >= 0, "count and tiles start at 1, and seed at 0.")
    import mae
    from mae.pictures import reconstruction_grid
    from vit.train.hardware import pick_device
    from vit.vision.dataset import sample_images
    from vit.vision.drawing import require_picture_path, save_picture
    from vit.vision.sources import find_images

    require_picture_path(out)
    files = find_images(data)
    loaded = mae.load(model).to(pick_device(device))
    height, width = loaded.config.encoder.image_size
    view = replace(loaded.config.encoder, image_size=(tiles * height, tiles * width))
    picture = reconstruction_grid(
        loaded, sample_images(files, view, count, seed), mask_ratios, seed
    )
    if out is not None:
        save_picture(picture, out)
    return picture
