"""This is iGPT pretraining, as a task for the shared loop."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from vit.console import log
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.errors import require
from vit.fields import overrides_in, require_same
from vit.inputs import ImageSource
from vit.store.stored import Stored
from vit.train.resume import description_so_far
from vit.train.task import Loss
from vit.vision.config import CropConfig, MonitorConfig, ViTConfig, ViTOptions
from vit.vision.convert.adapt import adapted
from vit.vision.convert.loading import read_vit
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fitted_for_inference, fitted_for_training
from vit.vision.downstream.monitor import Monitor, MonitoredTask
from vit.vision.model import nearest
from vit.vision.pictures.drawing import labelled_grid, to_picture, with_holes
from vit.vision.settings import ImageRunConfig
from vit.vision.sources.find import find_images
from vit.vision.task import splits_of

from .config import IGPTConfig, IGPTOptions
from .convert import from_stored
from .model import IGPT

HIDDEN_SHARE = 0.15  # under the masked objective
PALETTE_IMAGES, PALETTE_PIXELS, PALETTE_ROUNDS = 1000, 50_000, 15
COMPLETIONS = 3


class PixelImages(Images):
    """For a masked model, this adds the numbers of each image's `hidden` pixels."""

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        if self.model.causal:
            return tensors
        order = indices.bits("mask", self.model.patches).argsort()
        count = math.ceil(HIDDEN_SHARE * self.model.patches)
        return tensors | {"hidden": torch.from_numpy(order[:, :count].copy())}


class PixelModelling(MonitoredTask):
    """An image's loss is the mean cross-entropy of its predicted pixels, in nats."""

    model: IGPT
    purpose = "An iGPT was pretrained"
    loss_title = "Loss, nats a pixel"

    def forward(self, batch: Tensors) -> Loss:
        tokens = self.model.tokens(batch["images"])
        if (hidden := batch.get("hidden")) is None:
            logits = self.model(tokens)
        else:
            is_hidden = torch.zeros_like(tokens, dtype=torch.bool).scatter(1, hidden, True)
            logits = self.model(tokens, is_hidden).take_along_dim(hidden[..., None], dim=1)
            tokens = tokens.gather(1, hidden)
        loss = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="sum")
        return loss / tokens.shape[1], len(tokens)

    def pictures(self) -> dict[str, Image]:
        if (images := self.preview_images()) is None:
            return {}
        model, shape = self.model, self.model.config.encoder
        images = images.to(model.head.weight.device)
        hidden = torch.arange(shape.patches, device=images.device) >= shape.patches // 2
        hidden, pixels = hidden.expand(len(images), -1), model.encoder.patchify.to_pixels(images)
        drawn = [model.fill_in(images, hidden, seed) for seed in range(COMPLETIONS)]
        rows = zip(with_holes(pixels, hidden.view(-1, *shape.grid)), *drawn, pixels, strict=True)
        titles = ["masked 50%", *(f"completion {n + 1}" for n in range(COMPLETIONS)), "original"]
        return {"completion": labelled_grid(titles, [list(map(to_picture, row)) for row in rows])}


def learn_palette(images: Images, model: IGPT) -> Tensor:  # [K, P]
    """Run k-means on a fixed sample of the pixels, so that every rank finds the same colours."""
    count, random = model.config.encoder.palette, np.random.default_rng(0)
    found = images.load(Indices.of(images.files.spread(PALETTE_IMAGES))).tensors
    require(found, f"No image in {images.files.root} can be read. `vitmae check` says why.")
    pixels = model.encoder.patchify(found["images"]).flatten(0, 1)
    pixels = pixels[random.permutation(len(pixels))[:PALETTE_PIXELS]]
    distinct = pixels.unique(dim=0)
    centres = distinct[np.resize(random.permutation(len(distinct)), count)]
    for _ in range(PALETTE_ROUNDS):
        members = nearest(pixels, centres)
        sizes = members.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, members, pixels)
        centres = (sums / sizes).where(sizes > 0, centres)
    log(f"Learned a palette of {count} colours from {len(pixels):,} pixels.")
    return centres


def evaluate(model: IGPT, data: ImageSource, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    files = find_images(data, with_labels=False)
    val = PixelImages(files, fitted_for_inference(model.config.encoder, files))
    evaluator = replace(evaluator, precision=options.precision)
    return PixelModelling(evaluator.optimized(model), val, val).evaluate(evaluator)


def build_task(
    config: ImageRunConfig,
    igpt: IGPTOptions,
    options: ViTOptions,
    crop: CropConfig,
    monitor: MonitorConfig,
) -> PixelModelling:
    files, held_out = splits_of(config, with_labels=False)
    stored: Stored | None = None if config.init is None else read_vit(config.init, options)
    init = ViTConfig(**stored.config["encoder"]) if stored else None
    shape = fitted_for_training(options, init, files, description_so_far(config.out))
    is_causal = igpt.objective == "next_pixel"
    if stored:
        model = from_stored(adapted(stored, shape))
        require_same("igpt.objective", igpt.objective, "next_pixel" if shape.causal else "masked")
    else:
        if not (options.measure_mean_std or overrides_in(options, shape).keys() & {"mean", "std"}):
            shape = replace(shape, mean=(0.5,) * shape.channels, std=(0.5,) * shape.channels)
        shape = replace(shape, palette=igpt.colours, causal=is_causal, rms_norm=True, norm_eps=1e-5)
        model = IGPT(IGPTConfig(shape))
        model.colours.palette = learn_palette(Images(files, shape), model)
    return PixelModelling(
        model,
        PixelImages(files, shape, crop),
        held_out and PixelImages(held_out, shape),
        monitor=Monitor(monitor, shape) if monitor.data else None,
        origin=stored.fingerprint() if stored else None,
        cache_gb=config.cache_gb,
    )
