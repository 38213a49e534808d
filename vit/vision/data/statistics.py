"""What a model takes from its training images: their bit depth and, on request, mean and std."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from vit.console import log
from vit.data.dataset import Indices
from vit.errors import require
from vit.train.resume import description_so_far
from vit.vision.codecs.images import bit_depth_of
from vit.vision.config import ViTConfig, ViTOptions
from vit.vision.model import ViT
from vit.vision.sources.index import ImageFiles

from .dataset import Images

DEPTH_SAMPLES = 200
COLOUR_SAMPLES = 1000
IMAGES_AT_ONCE = 50
LEAST_STD = 1 / 255  # a constant channel must not divide by zero


def fit_to_images(encoder: ViT, options: ViTOptions, files: ImageFiles, run: str | Path) -> None:
    """A run that has begun keeps its own values: another decoder release might change them."""
    config = encoder.config

    def so_far() -> dict[str, Any]:
        return (description_so_far(run) or {}).get("encoder", {})

    if config.bit_depth is None:
        # One scale for all 16-bit files. Judged file by file, dark frames would glow.
        locations = map(files.location, files.spread(DEPTH_SAMPLES))
        depths = [bit_depth_of(location, config.channels) for location in locations]
        if any(depths) and (depth := so_far().get("bit_depth", max(filter(None, depths)))):
            config.bit_depth = depth
            log(f"Taking the 16-bit files to hold {depth}-bit values. If not, set model.bit_depth.")
    if options.measure_mean_std:
        begun = so_far()
        mean, std = (begun["mean"], begun["std"]) if begun else mean_and_std(files, config)
        config.mean, config.std = tuple(mean), tuple(std)
        encoder.patchify.take_statistics()
        log(f"The images have mean {list(mean)} and std {list(std)}.")


def mean_and_std(files: ImageFiles, model: ViTConfig) -> tuple[list[float], list[float]]:
    """By channel, over the fixed views of evenly spread images."""
    samples, sums = (
        files.spread(COLOUR_SAMPLES),
        torch.zeros(3, model.channels, dtype=torch.float64),
    )
    for part in np.array_split(samples, -(-len(samples) // IMAGES_AT_ONCE)):
        for image in Images(files, model).load(Indices.of(part)).tensors.get("images", ()):
            values = image.flatten(1).double() / 255
            sums += torch.stack([values.pow(power).mean(dim=1) for power in range(3)])
    require(sums[0, 0], f"No image in {files.root} can be read. `vitmae check` says why.")
    mean, square = sums[1:] / sums[0]
    std = (square - mean.square()).clamp(min=LEAST_STD**2).sqrt()
    return [round(x, 4) for x in mean.tolist()], [round(x, 4) for x in std.tolist()]
