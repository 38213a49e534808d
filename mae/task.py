"""This is MAE pretraining, as a task for the shared loop."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from vit.console import log
from vit.data.dataset import Tensors
from vit.data.evaluator import Evaluator
from vit.data.randomness import permutation
from vit.errors import require
from vit.fields import overrides_in
from vit.inputs import ImageSource, value_of
from vit.train.resume import description_so_far
from vit.train.start import Result, train
from vit.train.task import Task
from vit.vision.config import ViTConfig
from vit.vision.convert.adapt import adapted
from vit.vision.convert.loading import encoder_from, read_vit
from vit.vision.data.statistics import fitted_for_inference, fitted_for_training
from vit.vision.downstream.monitor import Monitor
from vit.vision.heads import encoder_of
from vit.vision.layers import freeze_all_but
from vit.vision.model import ViT
from vit.vision.sources.find import find_images
from vit.vision.sources.index import ImageFiles
from vit.vision.task import splits_of

from .config import MAEConfig
from .convert import adapt_mae, from_stored
from .data import MaskedImages
from .distill import Distillation, TaughtImages
from .masked_task import MaskedTask
from .model import MAE
from .settings import PretrainConfig
from .targets import target_named
from .teacher import Teacher


class Pretraining(MaskedTask):
    model: MAE
    purpose = "A masked autoencoder was pretrained"
    loss_title = "Loss over the hidden patches"
    baseline = "a blank prediction"

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        losses = self.model.losses(batch["images"], batch["order"])
        return losses.sum(), len(losses)

    def eval_step(self, batch: Tensors) -> Tensors:
        model, images, order = self.model, batch["images"], batch["order"]
        patches = model.encoder.patchify(images, order[:, model.config.visible :])
        blank = patches.new_zeros(*patches.shape[:2], model.config.predicted_values)
        return {
            "losses": model.losses(images, order),
            "baseline": model.target.losses(blank, patches, model.encoder.patchify).sum(),
        }

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        losses = totals["losses"].double()
        mean, margin = (
            losses.mean().item(),
            1.96 * losses.std(correction=0).item() / len(losses) ** 0.5,
        )
        return {
            "loss": mean,
            "loss_low": mean - margin,
            "loss_high": mean + margin,
            "baseline_loss": float(totals["baseline"]) / len(losses),
            "count": len(losses),
        }


def evaluate(model: MAE, data: ImageSource, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    files = find_images(data, with_labels=False)
    encoder = fitted_for_inference(model.config.encoder, files)
    val = MaskedImages(files, replace(model.config, encoder=encoder))
    evaluator = replace(evaluator, precision=options.precision)
    model = evaluator.optimized(model)
    return Pretraining(model, val, val).evaluate(evaluator)


def pretrain(config: PretrainConfig) -> Result:
    """Start or resume the pretraining run that `config` describes."""
    return train(build_task, config)


def build_task(config: PretrainConfig) -> Task:
    if config.igpt.objective:
        from vit.igpt import task as igpt  # it brings in the text models, which an MAE never needs

        return igpt.build_task(config, config.igpt, config.model, config.augment, config.monitor)
    files, held_out = splits_of(config, with_labels=False)
    stored = None if config.init is None else read_vit(config.init, config.model)
    has_decoder = config.teacher is None or config.distill.pixel_weight > 0
    model: MAE | ViT
    loss, mask, transform = (_function(config, name) for name in ("loss", "mask", "transform"))
    start = ViTConfig(**stored.config["encoder"]) if stored else None
    encoder = fitted_for_training(config.model, start, files, description_so_far(config.out))
    if has_decoder:
        init = from_stored(stored) if stored else None
        shape = replace(config.model.mae(init.config if init else None), encoder=encoder)
        model = adapt_mae(init, shape) if init else MAE(shape)
        model.target = target_named(shape.target, loss)
    else:
        require(loss is None, "A loss of your own is for pixels, so it needs distill.pixel_weight.")
        masking = {k: v for k, v in overrides_in(config.model, MAEConfig).items() if "mask" in k}
        shape = MAEConfig(encoder=replace(encoder, registers=0), **masking)
        model = encoder_from(adapted(stored, encoder)) if stored else ViT(encoder)
    val = MaskedImages(held_out, shape, mask=mask) if held_out else None
    options: dict[str, Any] = {
        "origin": stored.fingerprint() if stored else None,
        "cache_gb": config.cache_gb,
        "layer_decay": config.model.layer_decay,
    }
    freeze_all_but(encoder_of(model), config.model.last_blocks)
    options["monitor"] = Monitor(config.monitor, encoder) if config.monitor.data else None
    task: MaskedTask
    if config.teacher is None:
        task = Pretraining(
            model, MaskedImages(files, shape, config.augment, transform, mask), val, **options
        )
    else:
        require(not shape.encoder_mask_tokens, "A teacher needs model.encoder_mask_tokens false.")
        data = _taught_images(config, files, shape, transform, mask)
        teacher = Teacher(config.teacher, encoder, config.distill.grid)
        task = Distillation(model, data, val, teacher=teacher, config=config.distill, **options)
    task.is_static = loss is None
    return task


def _taught_images(
    config: PretrainConfig, files: ImageFiles, shape: MAEConfig, *functions: Any
) -> MaskedImages:
    most, augment = config.distill.images, config.augment
    if most and most < len(files):
        log(f"Learning from {most:,} of the {len(files):,} images, as distill.images says.")
        files = files.take(np.sort(permutation(config.train.seed, "taught", 0, len(files))[:most]))
    if not config.distill.cache:
        return MaskedImages(files, shape, augment, *functions)
    require(
        functions[0] is None, "Cached features cannot follow a transform. Set distill.cache false."
    )
    log("The teacher's features are cached, so images are flipped but not cropped.")
    whole = replace(augment, crop="relative", area=(1.0, 1.0), aspect=1.0)
    return TaughtImages(files, shape, whole, *functions)


def _function(config: PretrainConfig, name: str) -> Any:
    function = value_of(getattr(config, name))
    require(
        function is None or callable(function), f"{name} must be a function, given from Python."
    )
    return function
