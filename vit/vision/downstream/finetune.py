"""Fine-tuning, by the recipe of the MAE paper."""

from collections import defaultdict
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from vit.core.fusion import CompileRegion
from vit.data.dataset import Indices, Tensors
from vit.errors import require
from vit.store.stored import Stored
from vit.train.start import Result, train
from vit.vision.config import ClassifierConfig, ViTConfig
from vit.vision.convert.loading import classifier_from
from vit.vision.data.augment import RandAugment, erase_and_mix, partners, sample_mixing
from vit.vision.data.dataset import ImageDataset
from vit.vision.heads import Classifier
from vit.vision.sources.classes import Labels
from vit.vision.sources.index import ImageFiles

from .classification import Classification, ClassifierSetUp
from .settings import AugmentConfig, FinetuneConfig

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


class Finetuning(Classification):
    data: AugmentedImages

    def __init__(
        self,
        model: Classifier,
        data: AugmentedImages,
        val: ImageDataset | None = None,
        *,
        layer_decay: float = 1.0,
        origin: str | None = None,
    ) -> None:
        super().__init__(model, data, val, origin=origin)
        self.layer_decay, self.fused = layer_decay, CompileRegion()

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        logits, labels = self.model(self.fused(self.augmented, batch)), batch["labels"]
        own, other = (
            F.cross_entropy(logits, y, reduction="none", label_smoothing=self.data.crop.smoothing)
            for y in (labels, partners(labels))
        )
        return other.lerp(own, batch["lam"]).sum(), len(labels)

    def augmented(self, batch: Tensors) -> Tensor:  # normalised [B, C, H, W]
        return erase_and_mix(self.model.encoder.patchify.normalise(batch["images"]), batch)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        depth = self.model.config.encoder.depth
        groups: dict[tuple[int, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                decays = parameter.ndim > 1 and not name.endswith(("pos_embed", "cls_token"))
                groups[layer_of(name, depth), decays].append(parameter)
        return [
            {
                "params": parameters,
                "lr_scale": self.layer_decay ** (depth + 1 - layer),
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
    options = config.model
    changes = {"drop_path": options.drop_path, "norm_after_pool": options.pool == "mean"}
    parts = ClassifierSetUp(config, options, **changes)
    encoder, classes = parts.encoder, parts.labels.classes
    model = Classifier(ClassifierConfig(encoder.config, classes, options.pool), encoder)
    if parts.stored:
        _carry_over_head(model, parts.stored)

    depth, last = encoder.config.depth, options.last_blocks
    require((last or 0) <= depth, f"model.last_blocks is {last}, and the model has only {depth}.")
    for name, parameter in model.named_parameters():
        parameter.requires_grad = last is None or layer_of(name, depth) > depth - last

    data = AugmentedImages(parts.files, parts.labels, encoder.config, config.augment)
    return Finetuning(model, data, parts.val, layer_decay=options.layer_decay, origin=parts.origin)


def _carry_over_head(model: Classifier, stored: Stored) -> None:
    """The old norm and head stay only if they still see the same input, and the same classes."""
    before, now = stored.config, model.config
    if ViTConfig(**before["encoder"]).norm_after_pool != now.encoder.norm_after_pool:
        model.encoder.norm.reset_parameters()
    elif before.get("classes") == now.classes and before.get("pool", "cls") == now.pool:
        weight, bias = classifier_from(stored).plain_head()
        model.head.load_state_dict({"weight": weight, "bias": bias})
