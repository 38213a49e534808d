"""Loading on one core against the official pipeline: python -m benchmarks.loader --help"""

from functools import partial
from itertools import count
from typing import Any

import torch
from jsonargparse import auto_cli

from mae.task import MaskedImages
from vit.train.hardware import keep_freed_memory
from vit.train.plan import Draw
from vit.vision.config import IMAGENET_MEAN, IMAGENET_STD, CropConfig, ViTConfig
from vit.vision.sources import find_images

from .race import OURS, Work, publish, race

BATCH_SIZE = 64


def our_epoch(data: str) -> Work:
    torch.set_num_threads(1)
    keep_freed_memory()
    dataset = MaskedImages(find_images(data), ViTConfig.sized("base"), CropConfig())
    epochs = count()

    def epoch() -> None:
        draw = Draw.of(range(len(dataset)), next(epochs))
        for start in range(0, len(draw), BATCH_SIZE):
            dataset.load(draw[start : start + BATCH_SIZE])

    return epoch


def official_epoch(data: str) -> Work:
    from torchvision import datasets, transforms

    torch.set_num_threads(1)
    keep_freed_memory()
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [
        transforms.RandomResizedCrop(224, scale=(0.2, 1.0), interpolation=bicubic),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]
    dataset = datasets.ImageFolder(data, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE)
    return lambda: sum(1 for _ in loader)


def run(data: str, rounds: int = 9, passes: int = 2) -> dict[str, Any]:
    """Images a second on one core, from JPEG files to a batch of 224 px crops.

    Args:
        data: JPEGs in class folders.
        rounds: Turns that each contender takes.
        passes: Passes over the files in a turn.
    """
    builders = {OURS: partial(our_epoch, data), "torchvision": partial(official_epoch, data)}
    images = len(find_images(data))
    results = race(dict(builders), images, torch.device("cpu"), rounds, passes)
    return {"images": images} | results | {"device": "one CPU core"}


if __name__ == "__main__":
    publish(auto_cli(run))
