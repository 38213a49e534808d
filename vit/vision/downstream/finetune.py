"""This is fine-tuning: by the MAE paper's recipe, or from a probe's head for few labels."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vit.core.fusion import CompileRegion
from vit.core.inference import optimize_for_inference
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.data.randomness import permutation
from vit.data.samplers import BatchSampler, Sampler
from vit.train.task import Loss
from vit.vision.config import ViTConfig
from vit.vision.data.augment import RandAugment, erase_and_mix, partners, sample_mixing
from vit.vision.data.dataset import ImageDataset
from vit.vision.layers import groups_by_layer
from vit.vision.sources.classes import Labels
from vit.vision.sources.index import ImageFiles

from .features import Features
from .probe import feature_shape
from .settings import AugmentConfig
from .solver import Solver
from .task import Supervised

# The head starts from a probe of at most this many images. With masks, each has many rows.
MAX_PROBED = {False: 10_000, True: 500}
USUAL_WEIGHT_RMS = 0.05


class AugmentedImages(ImageDataset):
    crop: AugmentConfig

    def __init__(
        self, files: ImageFiles, labels: Labels, model: ViTConfig, crop: AugmentConfig
    ) -> None:
        super().__init__(files, model, crop, labels)
        self.rand_augment = RandAugment(crop.rand_augment, model) if crop.rand_augment else None

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        if self.rand_augment:
            self.rand_augment.apply_(tensors["images"], indices)
        mixing = sample_mixing(self.crop, self.model.image_size, indices)
        return super().complete(tensors, indices) | mixing


class Finetuning(Supervised):
    method = "trained with its encoder"
    data: AugmentedImages

    def __init__(
        self,
        *parts: Any,
        layer_decay: float = 1.0,
        is_lr_relative: bool = False,
        probes_first: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*parts, **options)
        # Adam moves a weight by about the rate, whatever its size. So the rate that suits an
        # encoder with large weights wrecks one with small ones, such as DINOv2.
        matrices = [p.detach() for p in self.model.encoder.blocks.parameters() if p.ndim == 2]
        rms = torch.stack([matrix.square().mean().sqrt() for matrix in matrices]).median().item()
        self.encoder_lr_scale = round(rms / USUAL_WEIGHT_RMS, 2) if is_lr_relative else 1.0
        self.layer_decay, self.probes_first, self.fused = layer_decay, probes_first, CompileRegion()

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        """Start the head from a probe. A random one would pull good features apart."""
        super().prepare(evaluator, folder)
        if not self.probes_first:
            return
        model, labels, device = self.model, self.data.labels, evaluator.world.device
        assert labels
        rows = np.sort(
            permutation(self.seed, "probe", 0, len(labels.files))[
                : MAX_PROBED[labels.masks is not None]
            ]
        )
        labels = labels.take(rows)
        frozen = optimize_for_inference(model, device)
        if model.attn_pool:  # it starts as the mean, on standardised tokens
            tokens = frozen.features(
                self.data.load(Indices.of(rows[:: -(-len(rows) // 32)]))
                .tensors["images"]
                .to(device)
            )
            model.attn_pool.std, model.attn_pool.mean = torch.std_mean(tokens.flatten(0, 1), dim=0)
            model.attn_pool.std += 1e-3
        pool = model.attn_pool or nn.Identity()
        shape = (model.head.in_features,) if model.attn_pool else feature_shape(model)
        features = Features(ImageDataset(labels.files, model.config.encoder, None, labels), shape)
        key = [self.origin, self.seed, model.description()]
        features.encode(
            lambda images: pool(frozen.features(images)), key, folder / "features", evaluator
        )
        with torch.no_grad():
            fit = Solver(features, self.objective, self.seed, device).fit()
        for head in filter(None, (model.head, model.head_dist)):
            head.load_state_dict({"weight": fit.weight, "bias": fit.bias})

    def forward(self, batch: Tensors) -> Loss:
        losses = self.label_losses(self.model(self.fused(self.augmented, batch)), batch)
        return losses.sum(), len(losses)

    def label_losses(self, outputs: Tensor, batch: Tensors) -> Tensor:  # [B]
        labels, augment = batch["labels"], self.data.crop
        losses = self.objective.losses(outputs, labels, augment.smoothing)
        if not (augment.mixup or augment.cutmix):
            return losses
        others = self.objective.losses(outputs, partners(labels), augment.smoothing)
        return others.lerp(losses, batch["lam"])

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        repeats = self.data.crop.repeats
        return BatchSampler(len(self.data), batch_size, seed, repeats, apart=repeats > 1)

    def augmented(self, batch: Tensors) -> Tensor:  # normalised [B, C, H, W]
        return erase_and_mix(self.model.encoder.patchify.normalise(batch["images"]), batch)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        return groups_by_layer(self, weight_decay, self.layer_decay, self.encoder_lr_scale)
