"""A probe is a head on a frozen encoder. Shapes: B batch, N patches, D width, L layers."""

import math
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from vit.core.inference import optimize_for_inference
from vit.data.dataset import Indices, Tensors, require_mostly_readable
from vit.data.evaluator import Evaluator, Interrupted, combined
from vit.data.randomness import permutation
from vit.errors import require
from vit.train.task import Loss
from vit.vision.config import Pool
from vit.vision.data.dataset import ImageDataset
from vit.vision.heads import Classifier

from .features import Features
from .neighbours import knn_predict
from .solver import Solver
from .task import Supervised

PRIMING_IMAGES = 32
# Attention starts out flat. At the head's rate, the head would fit before the queries had moved.
QUERY_LR_SCALE = 50
KEPT_PATCHES = 0.25  # in each step of an attention probe: its only augmentation
LEAST_KEPT = 9


class PaperProbe(Supervised):
    """The head trains on new crops in every epoch."""

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        """Start the running statistics from real features: a short run never forgets 0 and 1."""
        super().prepare(evaluator, folder)
        model, norm = self.model, self.model.batch_norm
        if norm is not None:
            samples = np.resize(permutation(0, "statistics", 0, len(self.data)), PRIMING_IMAGES)
            images = self.data.load(Indices.of(samples, seed=self.seed)).tensors["images"]
            with torch.no_grad():
                features = model.features(images.to(evaluator.world.device))
                features = model.attn_pool(features) if model.attn_pool else features
            variance, mean = torch.var_mean(features, dim=0)
            norm.load_state_dict({"running_mean": mean, "running_var": variance}, strict=False)

    def forward(self, batch: Tensors) -> Loss:
        is_enough = len(batch["labels"]) > 1 or self.model.batch_norm is None
        require(is_enough, "BatchNorm needs an even batch, and 2 images on each device.")
        return super().forward(batch)

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return {"protocol": "paper"}


class CachedProbe(Supervised):
    """Each image is encoded once. On its own, this trains an attention pool and its head."""

    data: Features
    val: Features | None

    def __init__(
        self, model: Classifier, data: ImageDataset, val: ImageDataset | None, **options: Any
    ) -> None:
        self.layers: list[int] = options.pop("layers", [])  # to choose among
        shape = feature_shape(model)
        shape = (len(self.layers), *shape) if self.layers else shape
        super().__init__(model, Features(data, shape), val and Features(val, shape), **options)
        self.chosen: dict[str, Any] = {}

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        super().prepare(evaluator, folder)
        device = evaluator.world.device
        frozen = optimize_for_inference(self.model, device)
        extract = partial(_by_layer, frozen, self.layers) if self.layers else frozen.features
        key = [self.origin or self.seed, self.model.description(), self.layers]
        for features in filter(None, (self.data, self.val)):
            features.encode(extract, key, folder / "features", evaluator)
        require_mostly_readable(len(self.data) - len(self.data.readable), self.data)
        if self.model.attn_pool:
            self.model.attn_pool.mean, self.model.attn_pool.std = self.data.statistics(device)

    def outputs(self, batch: Tensors) -> Tensor:
        features, shape = batch["features"], self.model.config.encoder
        if self.training and self.model.attn_pool:
            order = torch.rand(features.shape[:2], device=features.device).argsort()
            kept = order[:, : max(round(KEPT_PATCHES * shape.patches), LEAST_KEPT), None]
            features = features.take_along_dim(kept, dim=1)
        outputs = self.model.outputs(features)
        is_dense = self.model.config.task == "segmentation"
        return self.model.as_map(outputs, shape.grid, shape.image_size) if is_dense else outputs

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        groups, pool = super().parameter_groups(weight_decay), self.model.attn_pool
        if pool is None:
            return groups
        groups[0]["params"] = [p for p in groups[0]["params"] if p is not pool.queries]
        return [*groups, groups[0] | {"params": [pool.queries], "lr_scale": QUERY_LR_SCALE}]

    def blocks(self) -> list[nn.Module]:
        return []

    def compiled_modules(self) -> list[nn.Module]:
        return []

    def try_evaluation(self, evaluator: Evaluator) -> dict[str, Any]:
        return {}  # `prepare` has read all of the images

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return {"protocol": "quick"} | self.chosen

    def totals(self, evaluator: Evaluator) -> tuple[Tensors, int]:
        assert self.val
        config = self.model.config
        outputs = len(config.classes) * (
            math.prod(config.encoder.image_size) if config.cells > 1 else 8
        )
        chunks = self.val.chunks(evaluator.world.device, outputs=outputs)
        return combined(list(map(self.eval_step, chunks))), len(self.val) - len(self.val.readable)

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        config, metrics = self.model.config, super().evaluate(evaluator)
        if self.val and config.task == "classification" and config.pool != "attention":
            metrics["knn_top1"] = self._knn(self.val, evaluator.world.device)
        return metrics

    def _knn(self, val: Features, device: torch.device) -> float:
        mean, std = self.data.statistics(device)
        asked = [
            ((chunk["features"] - mean) / std, chunk["labels"]) for chunk in val.chunks(device)
        ]
        queries, labels = (torch.cat(parts) for parts in zip(*asked, strict=True))
        known = (((c["features"] - mean) / std, c["labels"]) for c in self.data.chunks(device))
        predicted = knn_predict(queries, known, len(self.model.config.classes))
        return 100 * (predicted == labels).double().mean().item()


class ExactProbe(CachedProbe):
    """The linear head is solved for, so the loop has no steps to take."""

    has_steps = has_model_before_finish = False

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        super().prepare(evaluator, folder)
        if self.layers:
            losses = []
            for part in range(len(self.layers)):
                self.data.part = part
                losses.append(self._solver(evaluator).search()[1])
            best = evaluator.world.gather(int(np.argmin(losses)))[0]
            for features in filter(None, (self.data, self.val)):
                features.part = best
            self.model.encoder.truncate(self.layers[best] + 1)
            self.chosen["chosen_layer"] = self.layers[best]

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        """The loop calls this only to size its micro-batch, for the evaluation."""
        return self.model.outputs(batch["features"]).sum(), len(batch["index"])

    def finish(self, evaluator: Evaluator) -> None:
        def pause() -> None:
            if any(evaluator.world.gather(evaluator.stopping())):
                raise Interrupted

        fit = self._solver(evaluator).fit(pause)
        self.model.head.load_state_dict({"weight": fit.weight, "bias": fit.bias})
        self.chosen |= {"chosen_penalty": fit.penalty, "cross_validated_loss": fit.loss}

    def _solver(self, evaluator: Evaluator) -> Solver:
        return Solver(self.data, self.objective, self.seed, evaluator.world.device)


def feature_shape(model: Classifier) -> tuple[int, ...]:
    config, width = model.config, model.head.in_features
    has_tokens = config.pool == "attention" or config.task == "segmentation"
    return (config.encoder.patches, width) if has_tokens else (width,)


def _by_layer(model: Classifier, layers: list[int], images: Tensor) -> Tensor:  # [B, L, D]
    encoder, pooled = model.encoder, []
    x, rope = encoder.tokenise(images), encoder.rope(images)
    for number, block in enumerate(encoder.blocks):
        x = block(x, rope=rope)
        if number in layers:
            pooled.append(encoder.pooled(x, cast(Pool, model.config.pool)))
    return torch.stack(pooled, dim=1)
