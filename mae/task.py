"""This is MAE pretraining, as a task for the shared loop."""

from dataclasses import replace
from typing import Any

from PIL.Image import Image
from torch import Tensor

from vit.core.inference import optimize_for_inference
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator, with_autocast
from vit.data.samplers import BatchSampler, Sampler
from vit.errors import require
from vit.inputs import ImageSource, value_of
from vit.train.resume import description_so_far
from vit.train.start import Result, train
from vit.vision.convert.loading import read_vit
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fitted_for_inference, fitted_for_training
from vit.vision.downstream.monitor import Monitor
from vit.vision.sources.find import find_images
from vit.vision.task import ImageTask, splits_of

from .convert import adapt_mae, from_stored
from .data import MaskedImages
from .model import MAE
from .pictures import reconstruction_grid
from .settings import PretrainConfig
from .targets import target_named

PREVIEW_IMAGES = 6


class Pretraining(ImageTask):
    charts = {"Linear probe top-1, %": ["probe_top1"], "k-NN top-1, %": ["knn_top1"]}
    model: MAE
    data: MaskedImages
    val: MaskedImages | None

    def __init__(
        self,
        model: MAE,
        data: MaskedImages,
        val: MaskedImages | None = None,
        *,
        monitor: Monitor | None = None,
        origin: str | None = None,
    ) -> None:
        super().__init__(model, data, val, origin=origin)
        self.monitor, self.depends_on_length = monitor, bool(data.stages)
        # An untrained encoder scores well above chance, so the curve needs that first point.
        self.evaluates_at_start = monitor is not None

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        losses = self.model.losses(batch["images"], batch["order"])
        return losses.sum(), len(losses)

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        sampler = BatchSampler(len(self.data), batch_size, seed, self.data.masks)
        sampler.shapes = "few" if self.data.stages else "one"
        return sampler

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return self.monitor.metrics(self.model.encoder, evaluator) if self.monitor else {}

    def pictures(self) -> dict[str, Image]:
        files = (self.val or self.data).files
        spread = files.spread(PREVIEW_IMAGES)
        batch = Images(files, self.data.model).load(Indices.of(spread)).tensors
        return {"reconstruction": reconstruction_grid(self.model, batch["images"])} if batch else {}


def evaluate(model: MAE, data: ImageSource, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    files = find_images(data, with_labels=False)
    encoder = fitted_for_inference(model.config.encoder, files)
    val = MaskedImages(files, replace(model.config, encoder=encoder))
    model = optimize_for_inference(model, evaluator.world.device)
    return Pretraining(model, val, val).evaluate(with_autocast(evaluator, options.precision))


def pretrain(config: PretrainConfig) -> Result:
    """Start or resume the pretraining run that `config` describes."""
    return train(build_task, config)


def build_task(config: PretrainConfig) -> Pretraining:
    files, held_out = splits_of(config, with_labels=False)
    stored = None if config.init is None else read_vit(config.init, config.model)
    init, origin = (from_stored(stored), stored.fingerprint()) if stored else (None, None)
    shape = config.model.mae(init.config if init else None)
    so_far = description_so_far(config.out)
    encoder = fitted_for_training(
        config.model, init.config.encoder if init else None, files, so_far
    )
    shape = replace(shape, encoder=encoder)
    model = adapt_mae(init, shape) if init else MAE(shape)
    loss, mask, transform = (_function(config, name) for name in ("loss", "mask", "transform"))
    model.target = target_named(model.config.target, loss)
    data = MaskedImages(files, model.config, config.augment, transform, mask)
    val = MaskedImages(held_out, model.config, mask=mask) if held_out else None
    monitor = Monitor(config.monitor, encoder) if config.monitor.data else None
    task = Pretraining(model, data, val, monitor=monitor, origin=origin)
    task.is_static = loss is None
    return task


def _function(config: PretrainConfig, name: str) -> Any:
    function = value_of(getattr(config, name))
    require(
        function is None or callable(function), f"{name} must be a function, given from Python."
    )
    return function
