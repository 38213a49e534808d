"""This module measures what a model takes from its images: channels, value range, mean and std."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vit.console import log
from vit.data.dataset import Indices
from vit.errors import require, some
from vit.fields import overrides_in
from vit.runtime.generators import generators_restored
from vit.vision.codecs.bands import with_channels
from vit.vision.codecs.depth import Ranges, is_deep, measured_ranges
from vit.vision.codecs.images import Unreadable, describe, read_values
from vit.vision.config import PIXEL_FORMAT, ViTConfig, ViTOptions
from vit.vision.sources.index import ImageFiles

from .dataset import Images

SURVEYED_FILES = 200
PIXELS_A_FILE = 4096
MAX_SURVEYED_VALUES = 2**28  # over all files, which are decoded for it
MAX_GUESSED_CHANNELS = 4  # of a bare array; with more, it may be a stack of images
LEAST_COVERED = 1 / 8  # of a stored range, by data that suits it
COLOUR_SAMPLES = 1000
IMAGES_AT_ONCE = 50
LEAST_STD = 1 / 255  # a constant channel must not divide by zero


def fitted_for_training(
    options: ViTOptions, init: ViTConfig | None, files: ImageFiles, so_far: dict[str, Any] | None
) -> ViTConfig:
    """Return the encoder's config, with what the options leave open taken from the images.

    `so_far` describes a run that has begun. It keeps its values, which a new decoder might change.
    """
    stated, config = overrides_in(options, ViTConfig), options.encoder(init)
    if so_far:
        begun = ViTConfig(**so_far["encoder"])
        kept = {name: getattr(begun, name) for name in (*PIXEL_FORMAT, "mean", "std")}
        # What the user states stays as stated, so that the resume can refuse a change.
        is_same = stated.get("channels", len(config.bands) or begun.channels) == begun.channels
        return (
            replace(config, **{k: v for k, v in kept.items() if k not in stated})
            if is_same
            else config
        )
    with generators_restored():
        if init is None and not stated.keys() & {"channels", "bands", "mean", "std"}:
            config = options.encoder(channels=_own_channels(files))
        samples = _deep_pixels(files, config)
    if "value_range" in stated:
        require(
            samples, "model.value_range is for 16-bit, signed and float images. These are 8-bit."
        )
    elif "bit_depth" in stated:
        config = replace(config, value_range=_stored_ranges(config))
    elif samples:
        stored, own = _stored_ranges(config), measured_ranges(samples, is_stable=False)
        if stored and _suits(stored, own):
            log(f"Keeping the --init model's value range, {_shown(stored)}.")
            config = replace(config, value_range=stored)
        else:
            misfit = f" The --init model's, {_shown(stored)}, does not suit them." if stored else ""
            log(
                f"The images' measured value range is {_shown(own)}.{misfit} --model.value_range "
                "states another."
            )
            config = replace(config, value_range=own, bit_depth=None)
    if options.measure_mean_std:
        mean, std = mean_and_std(files, config)
        log(f"The images have mean {mean} and std {std}.")
        config = replace(config, mean=tuple(mean), std=tuple(std))
    return config


def fitted_for_inference(config: ViTConfig, files: ImageFiles) -> ViTConfig:
    """Give a model that has no scale for deep pixels one scale for all of `files`."""
    with generators_restored():
        samples = _deep_pixels(files, config)
    if not samples:
        return config
    if stored := _stored_ranges(config):
        own = measured_ranges(samples, is_stable=False)
        if len(files) > 10 and not _suits(stored, own):  # a few images may all be dark
            log(
                f"WARNING: The model's value range is {_shown(stored)}, and these images have "
                f"{_shown(own)}. --model.value_range states another."
            )
        return config
    ranges = measured_ranges(samples, is_stable=True)
    log(
        f"The model has no scale for deep pixels. Taking {_shown(ranges)} for all of these "
        "images. To compare results between calls, state --model.value_range."
    )
    return replace(config, value_range=ranges)


def mean_and_std(files: ImageFiles, model: ViTConfig) -> tuple[list[float], list[float]]:
    """Measure them by channel, over the fixed views of evenly spread images."""
    samples, sums = (
        files.spread(COLOUR_SAMPLES),
        torch.zeros(3, model.channels, dtype=torch.float64),
    )
    images = Images(files, replace(model, mean=(0,) * model.channels, std=(1,) * model.channels))
    for part in np.array_split(samples, -(-len(samples) // IMAGES_AT_ONCE)):
        for image in images.load(Indices.of(part)).tensors.get("images", ()):
            values = image.flatten(1).double() / (1 if image.is_floating_point() else 255)
            sums += torch.stack([values.pow(power).mean(dim=1) for power in range(3)])
    require(sums[0, 0], f"No image in {files.root} can be read. `vitmae check` says why.")
    mean, square = sums[1:] / sums[0]
    std = (square - mean.square()).clamp(min=LEAST_STD**2).sqrt()
    return [round(x, 4) for x in mean.tolist()], [round(x, 4) for x in std.tolist()]


def _own_channels(files: ImageFiles) -> int:
    """Under three channels, most of a grey image's normalised target would be their offsets."""
    counts = set()
    for index in files.spread(SURVEYED_FILES):
        with suppress(Unreadable):
            found = describe(location := files.location(index))
            require(
                found.format != "NPY" or found.channels <= MAX_GUESSED_CHANNELS,
                f"{files.path(index)} may be one image of {found.channels} bands, or a stack of "
                f"images. Give --model.channels {found.channels} for the first. For the second, "
                "save each by itself, or give the array to the Python call.",
            )
            may_have_alpha = found.is_array and found.channels in (2, 4)
            counts.add(read_values(location).shape[2] if may_have_alpha else found.channels)
    channels = counts.pop() if len(counts) == 1 else 3
    if channels != 3:
        log(
            f"The images have {channels} channel{'s' * (channels > 1)}, and so will the model. "
            "--model.channels states another number."
        )
    return channels


def _deep_pixels(files: ImageFiles, config: ViTConfig) -> list[np.ndarray]:
    """Return some pixels [N, C] of each deep file in a sample."""
    chance, samples, decoded = np.random.default_rng(0), [], 0
    # In a random order, the files that fit in the budget still cover all classes.
    for index in chance.permutation(files.spread(SURVEYED_FILES)).tolist():
        if files.name(index).lower().endswith((".jpg", ".jpeg")) or decoded > MAX_SURVEYED_VALUES:
            continue
        with suppress(Unreadable, ValueError):
            if describe(location := files.location(index), config.channels).is_array:
                values = read_values(location, config.channels, config.bands)
                decoded += values.size
                rows, columns = (
                    chance.integers(side, size=PIXELS_A_FILE) for side in values.shape[:2]
                )
                if is_deep(pixels := values[rows, columns]):
                    samples.append(with_channels(pixels[None], config.channels)[0])
    return samples


def _stored_ranges(config: ViTConfig) -> Ranges:
    by_depth = ((0.0, 2.0**config.bit_depth - 1),) * config.channels if config.bit_depth else ()
    return config.value_range or by_depth


def _suits(stored: Ranges, own: Ranges) -> bool:
    """Some band must cover a fair share of its range, and none may reach far beyond."""
    shares = [
        ((a - low) / (high - low), (b - low) / (high - low))
        for (low, high), (a, b) in zip(stored, own, strict=True)
    ]
    return max(b - a for a, b in shares) > LEAST_COVERED and all(
        a > -1 and b < 2 for a, b in shares
    )


def _shown(ranges: Ranges) -> str:
    return some(
        [f"[{low:g},{high:g}]" for low, high in (ranges if len(set(ranges)) > 1 else ranges[:1])],
        16,
    )
