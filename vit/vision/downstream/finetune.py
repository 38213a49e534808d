"""This is fine-tuning: by the MAE paper's recipe, or from a probe's head for few labels."""

from collections import defaultdict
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
from vit.errors import require
from vit.store.stored import Stored
from vit.train.start import Result, train
from vit.vision.config import ViTConfig
from vit.vision.convert.loading import classifier_from
from vit.vision.data.augment import RandAugment, erase_and_mix, partners, sample_mixing
from vit.vision.data.dataset import ImageDataset
from vit.vision.heads import Classifier
from vit.vision.sources.classes import Labels
from vit.vision.sources.index import ImageFiles

from .features import Features
from .probe import feature_shape
from .settings import AugmentConfig, FinetuneConfig
from .solver import Solver
from .task import SetUp, Supervised

MAX_PROBED = {
    False: 10_000,
    True: 500,
}  # images for the head's start; with masks, each has many rows
USUAL_WEIGHT_RMS = 0.05
EMBEDDINGS = tuple(
    f"encoder.{name}" for name in ("patch_embed", "pos_embed", "cls_token", "reg_token")
)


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
        model.head.load_state_dict({"weight": fit.weight, "bias": fit.bias})

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        outputs, labels, augment = (
            self.model(self.fused(self.augmented, batch)),
            batch["labels"],
            self.data.crop,
        )
        losses = self.objective.losses(outputs, labels, augment.smoothing)
        if augment.mixup or augment.cutmix:
            losses = self.objective.losses(outputs, partners(labels), augment.smoothing).lerp(
                losses, batch["lam"]
            )
        return losses.sum(), len(labels)

    def augmented(self, batch: Tensors) -> Tensor:  # normalised [B, C, H, W]
        return erase_and_mix(self.model.encoder.patchify.normalise(batch["images"]), batch)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        depth = self.model.config.encoder.depth
        groups: dict[tuple[int, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                decays = parameter.ndim > 1 and not name.endswith(
                    ("pos_embed", "cls_token", "reg_token")
                )
                groups[layer_of(name, depth), decays].append(parameter)
        return [
            {
                "params": parameters,
                "lr_scale": self.layer_decay ** (depth + 1 - layer)
                * (self.encoder_lr_scale if layer <= depth else 1),
                "weight_decay": weight_decay if decays else 0.0,
            }
            for (layer, decays), parameters in groups.items()
        ]


def layer_of(name: str, depth: int) -> int:
    """Return 0 for the embeddings, i + 1 for block i, and depth + 1 for all else."""
    if name.startswith("encoder.blocks."):
        return int(name.split(".")[2]) + 1
    return 0 if name.startswith(EMBEDDINGS) else depth + 1


def finetune(config: FinetuneConfig) -> Result:
    """Start or resume the fine-tuning run that `config` describes."""
    return train(build_task, config)


def build_task(config: FinetuneConfig) -> Finetuning:
    options, parts = config.model, SetUp(config, config.model)
    if options.pool == "auto":
        pool, norm_after_pool = parts.own_pool, parts.shape.norm_after_pool
    else:
        pool, norm_after_pool = options.pool, options.pool == "mean"
    if parts.task == "segmentation":
        pool, norm_after_pool = "cls" if options.pool == "auto" else pool, False
    model = parts.classifier(pool, drop_path=options.drop_path, norm_after_pool=norm_after_pool)
    has_head = parts.stored is not None and _carry_over_head(model, parts.stored)
    depth, last, labels = parts.shape.depth, options.last_blocks, parts.labels
    require((last or 0) <= depth, f"model.last_blocks is {last}, and the model has only {depth}.")
    for name, parameter in model.named_parameters():
        parameter.requires_grad = last is None or layer_of(name, depth) > depth - last
    return Finetuning(
        model,
        AugmentedImages(labels.files, labels, model.config.encoder, config.augment),
        parts.val(model),
        layer_decay=options.layer_decay,
        is_lr_relative=options.relative_lr,
        probes_first=options.head_init == "probe" and not (has_head or parts.has_begun),
        balance=config.balance,
        seed=config.train.seed,
        cache_gb=config.cache_gb,
        origin=parts.origin,
    )


def _carry_over_head(model: Classifier, stored: Stored) -> bool:
    """The old norm and head stay only if they still see the same input, and the same classes."""
    before, now = stored.config, model.config
    if ViTConfig(**before["encoder"]).norm_after_pool != now.encoder.norm_after_pool:
        model.encoder.norm.reset_parameters()
        return False
    same = before.get("classes"), before.get("pool", "cls"), before.get("task", "classification")
    if same != (now.classes, now.pool, now.task):
        return False
    old = classifier_from(stored)
    weight, bias = old.plain_head()
    head = {
        "weight": weight / model.target_std[..., None],
        "bias": (bias - model.target_mean) / model.target_std,
    }
    model.head.load_state_dict(head)
    if model.attn_pool and old.attn_pool:
        model.attn_pool.load_state_dict(old.attn_pool.state_dict())
    return True
