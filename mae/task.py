"""This is MAE pretraining, as a task for the shared loop."""

from typing import Any

from PIL.Image import Image
from torch import Tensor

from vit.core.inference import optimize_for_inference
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator, with_autocast
from vit.data.samplers import BatchSampler, Sampler
from vit.errors import require
from vit.inputs import ImageSource, value_of
from vit.train.start import Result, train
from vit.train.task import Task
from vit.vision.convert.loading import read_vit
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fit_to_images
from vit.vision.downstream.monitor import Monitor
from vit.vision.sources.find import find_images, find_splits

from .convert import adapted, from_stored
from .data import MaskedImages
from .model import MAE
from .pictures import reconstruction_grid
from .settings import PretrainConfig
from .targets import target_named

PREVIEW_IMAGES = 6


class Pretraining(Task):
    unit = "images"
    is_static = True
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
        batch = Images(files, self.model.config.encoder).load(Indices.of(spread)).tensors
        return {"reconstruction": reconstruction_grid(self.model, batch["images"])} if batch else {}


def evaluate(model: MAE, data: ImageSource, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    val = MaskedImages(find_images(data, with_labels=False), model.config)
    model = optimize_for_inference(model, evaluator.world.device)
    return Pretraining(model, val, val).evaluate(with_autocast(evaluator, options.precision))


def pretrain(config: PretrainConfig) -> Result:
    """Start or resume the pretraining run that `config` describes."""
    return train(build_task, config)


def build_task(config: PretrainConfig) -> Pretraining:
    files, held_out = find_splits(config.data, config.val, with_labels=False)
    if config.init is None:
        model, origin = MAE(config.model.mae()), None
    else:
        stored = read_vit(config.init)
        model, origin = from_stored(stored), stored.fingerprint()
        model = adapted(model, config.model.mae(model.config))
    encoder = model.config.encoder
    fit_to_images(model.encoder, config.model, files, config.out)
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
