"""Runs a model over image files: labels, or feature vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit.core.inference import optimize_for_inference
from vit.data.evaluator import Evaluator
from vit.vision.config import Pool
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fitted_for_inference
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.sources.classes import label_of
from vit.vision.sources.index import ImageFiles


def classify(
    model: Classifier, files: ImageFiles, top: int, evaluator: Evaluator
) -> Iterator[dict[str, Any]]:
    classes, model = model.config.classes, optimize_for_inference(model, evaluator.world.device)
    for batch in evaluator.batches(
        Images(files, fitted_for_inference(model.config.encoder, files)), "Classifying"
    ):
        with evaluator.running():
            best = model(batch["images"]).float().softmax(dim=1).topk(min(top, len(classes)))
        for index, scores, labels in zip(
            *(t.tolist() for t in (batch["index"], *best)), strict=True
        ):
            ranked = [
                {"label": classes[k], "score": s} for k, s in zip(labels, scores, strict=True)
            ]
            yield {"path": files.path(index), **ranked[0], "top": ranked}


def embed(
    encoder: ViT, files: ImageFiles, pool: Pool, evaluator: Evaluator
) -> dict[str, NDArray[Any]]:
    """Return `paths` [N] and `features` [N, D]; and any `labels` [N] and `unreadable` paths."""
    features = np.empty((len(files), encoder.config.width), np.float32)
    read = np.empty(len(files), np.int64)
    unreadable: dict[str, str] = {}
    done, encoder = 0, optimize_for_inference(encoder, evaluator.world.device)
    for batch in evaluator.batches(
        Images(files, fitted_for_inference(encoder.config, files)), "Embedding", unreadable
    ):
        rows = slice(done, done := done + len(batch["index"]))
        with evaluator.running():
            features[rows] = encoder.embed(batch["images"], pool).float().cpu().numpy()
        read[rows] = batch["index"].cpu().numpy()
    paths = np.array([files.path(index) for index in read[:done]])
    arrays = {"paths": paths, "features": features[:done]}
    if any(labels := [label_of(files, index) or "" for index in read[:done]]):
        arrays["labels"] = np.array(labels)
    return arrays | ({"unreadable": np.array(list(unreadable))} if unreadable else {})
