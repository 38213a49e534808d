"""MAE pretraining, as a task for the shared loop."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from PIL.Image import Image
from torch import Tensor, nn

from vit.core.block import Block
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.data.samplers import BatchSampler, Sampler
from vit.train.loop import Result, train
from vit.train.task import Task
from vit.vision.convert.loading import read_vit
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fit_to_images
from vit.vision.downstream.monitor import Monitor
from vit.vision.model import ViT
from vit.vision.sources.find import find_splits

from .convert import KIND, adapted, from_stored
from .data import MaskedImages
from .decoders import Decoder
from .model import MAE
from .pictures import reconstruction_grid
from .settings import PretrainConfig

PREVIEW_IMAGES = 6


class Pretraining(Task):
    unit = "images"
    model: MAE
    data: MaskedImages
    val: MaskedImages | None
    monitor: Monitor | None = None

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        losses = self.model(batch["images"], batch["order"])
        return losses.sum(), len(losses)

    def description(self) -> dict[str, Any]:
        return {"kind": KIND} | asdict(self.model.config)

    def blocks(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        sampler = BatchSampler(len(self.data), batch_size, seed, self.data.masks)
        sampler.shapes = "few" if self.data.stages else "one"
        return sampler

    def fusable(self) -> list[Callable[..., Tensor]]:
        stacks = [module for module in self.modules() if isinstance(module, ViT | Decoder)]
        return [*(stack.tokenise for stack in stacks), self.model.error]

    def assess(self, evaluator: Evaluator) -> dict[str, Any]:
        scores = self.monitor.scores(self.model.encoder, evaluator) if self.monitor else {}
        return super().assess(evaluator) | scores

    def preview(self) -> dict[str, Image]:
        files = (self.val or self.data).files
        spread = files.spread(PREVIEW_IMAGES)
        batch = Images(files, self.model.config.encoder).load(Indices.of(spread)).tensors
        return {"reconstruction": reconstruction_grid(self.model, batch["images"])} if batch else {}


def pretrain(config: PretrainConfig) -> Result:
    """Start or resume the pretraining run that `config` describes."""
    return train(build_task, config)


def build_task(config: PretrainConfig) -> Pretraining:
    files, held_out = find_splits(config.data, config.val)
    if config.init is None:
        model, origin = MAE(config.model.mae()), None
    else:
        stored = read_vit(config.init)
        model, origin = from_stored(stored), stored.fingerprint()
        model = adapted(model, config.model.mae(model.config))
    encoder = model.config.encoder
    fit_to_images(model.encoder, config.model, files, config.out)
    data = MaskedImages(files, model.config, config.augment, config.train.seed)
    task = Pretraining(model, data, MaskedImages(held_out, model.config) if held_out else None)
    task.origin = origin
    if config.monitor.data:
        # An untrained encoder scores well above chance, so the curve needs that first point.
        task.monitor, task.assess_at = Monitor(config.monitor, encoder), "start and intervals"
    return task
