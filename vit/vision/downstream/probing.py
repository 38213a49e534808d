"""This module builds the probe that the settings ask for."""

from typing import Any

from vit.console import log
from vit.train.start import Result, train
from vit.train.task import Task
from vit.vision.convert.loading import block_number
from vit.vision.data.dataset import ImageDataset

from .probe import CachedProbe, ExactProbe, PaperProbe
from .settings import ProbeConfig
from .sweep import SweptProbe
from .task import SetUp

LAYERS_TRIED = 6  # evenly over the encoder, ending with its last


def probe(config: ProbeConfig) -> Result:
    """Start or resume the probe that `config` describes."""
    return train(build_task, config)


def build_task(config: ProbeConfig) -> Task:
    parts, by_the_paper = SetUp(config, config.model), config.protocol == "paper"
    pool = config.model.pool or ("mean" if parts.own_pool == "attention" else parts.own_pool)
    is_dense, layer, depth = parts.task == "segmentation", config.model.layer, parts.shape.depth
    if layer is None and parts.stored and (layer := parts.stored.config.get("layer")) is not None:
        log(
            f"Probing block {layer}, where this model's features are best. --model.layer names "
            "another."
        )
    # On one token, the order of norm and pooling is moot; other libraries expect the norm first.
    norm_after_pool = parts.shape.norm_after_pool and pool == "mean" and not is_dense
    model = parts.classifier(
        pool, by_the_paper and not is_dense, drop_path=0.0, norm_after_pool=norm_after_pool
    )
    if isinstance(layer, int):
        model.encoder.truncate(block_number(layer, parts.shape) + 1)
    model.encoder.requires_grad_(False)
    crop, labels = config.augment if by_the_paper else None, parts.labels
    data = model, ImageDataset(labels.files, model.config.encoder, crop, labels), parts.val(model)
    options: dict[str, Any] = {
        "balance": config.balance,
        "origin": parts.origin,
        "seed": config.train.seed,
    }
    if by_the_paper:
        log("Protocol: the paper's. BatchNorm and a linear layer, on new crops in every epoch.")
        return PaperProbe(*data, cache_gb=config.cache_gb, **options)
    log("Protocol: quick, not the paper's. Each image is encoded once, with no augmentation.")
    if config.sweep:
        return SweptProbe(
            *data, sweep=config.sweep, lr=config.optim.peak(config.train.batch_size), **options
        )
    if pool == "attention":
        return CachedProbe(*data, **options)
    log("The head is solved for exactly, so the run's length and optimiser do not apply.")
    tried = sorted({-(-depth * n // LAYERS_TRIED) - 1 for n in range(1, LAYERS_TRIED + 1)})
    return ExactProbe(*data, layers=tried if layer == "auto" else [], **options)
