"""This module runs a model over images, for labels, numbers, masks or feature vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from vit.data.evaluator import Evaluator
from vit.vision.codecs.images import describe
from vit.vision.config import Pool, ViTConfig
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fitted_for_inference
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.pictures.drawing import class_colours
from vit.vision.sources.classes import label_of
from vit.vision.sources.index import ImageFiles
from vit.vision.sources.masks import COLOURS, mask_code

from .objectives import predicted_mask


def classify(
    model: Classifier, files: ImageFiles, top: int, evaluator: Evaluator
) -> Iterator[dict[str, Any]]:
    classes, is_set = model.config.classes, model.config.task == "multi_label"
    for rows, logits in _outputs(model, files, evaluator, "Classifying"):
        probs = logits.sigmoid() if is_set else logits.softmax(dim=1)
        best = probs.topk(min(top, len(classes)))
        for row, (index, scores, numbers) in enumerate(
            zip(rows, *(t.tolist() for t in best), strict=True)
        ):
            ranked = [
                {"label": classes[k], "score": s} for k, s in zip(numbers, scores, strict=True)
            ]
            labels = (
                {"labels": [classes[k] for k in (probs[row] > 0.5).nonzero()[:, 0].tolist()]}
                if is_set
                else {}
            )
            yield {"path": files.path(index), **labels, **ranked[0], "top": ranked}


def regress(model: Classifier, files: ImageFiles, evaluator: Evaluator) -> Iterator[dict[str, Any]]:
    for rows, outputs in _outputs(model, files, evaluator, "Predicting"):
        for index, values in zip(rows, outputs.tolist(), strict=True):
            by_name = dict(zip(model.config.classes, values, strict=True))
            yield {"path": files.path(index), "value": values[0], "values": by_name}


def segment(
    model: Classifier, files: ImageFiles, evaluator: Evaluator
) -> Iterator[tuple[int, Image.Image, dict[str, float]]]:
    """Yield each file's number, a mask of its size, and its classes' shares from the largest."""
    classes = model.config.classes
    for rows, outputs in _outputs(model, files, evaluator, "Segmenting"):
        for index, logits in zip(rows, outputs, strict=True):
            image = describe(files.location(index), model.config.encoder.channels)
            numbers = predicted_mask(logits, (image.height, image.width)).cpu().numpy()
            shares = np.bincount(numbers.ravel()) / numbers.size
            ranked = {classes[k]: float(shares[k]) for k in np.argsort(-shares) if shares[k]}
            yield index, _as_in_training(numbers, classes), ranked


def _as_in_training(numbers: NDArray[np.int64], classes: list[str]) -> Image.Image:
    codes = np.array([mask_code(name) for name in classes])
    if codes.max() >= COLOURS:
        colours = np.where(codes < COLOURS, codes * 0x010101, codes)[:, None] >> [16, 8, 0] & 255
        return Image.fromarray(colours.astype(np.uint8)[numbers])
    if codes.max() > 255:
        return Image.fromarray(codes.astype(np.uint16)[numbers])
    # A palette makes the values visible, and leaves them as they are.
    mask, palette = Image.fromarray(codes.astype(np.uint8)[numbers]), np.zeros((256, 3), np.uint8)
    palette[codes] = class_colours(len(codes))
    mask.putpalette(palette.tobytes())
    return mask


def _outputs(
    model: Classifier, files: ImageFiles, evaluator: Evaluator, doing: str
) -> Iterator[tuple[list[int], Tensor]]:
    images = Images(files, fitted_for_inference(model.config.encoder, files))
    model = evaluator.optimized(model)
    for batch in evaluator.batches(images, doing):
        with evaluator.running():
            outputs = model(batch["images"]).float()
        yield batch["index"].tolist(), outputs


def embed(
    encoder: ViT, files: ImageFiles, pool: Pool, evaluator: Evaluator
) -> dict[str, NDArray[Any]]:
    """Return `paths` [N] and `features` [N, D]; and any `labels` [N] and `unreadable` paths."""
    unreadable: dict[str, str] = {}
    read, features = features_of(encoder, files, pool, evaluator, unreadable)
    paths = np.array([files.path(index) for index in read])
    arrays = {"paths": paths, "features": features}
    if any(labels := [label_of(files, index) or "" for index in read]):
        arrays["labels"] = np.array(labels)
    return arrays | ({"unreadable": np.array(list(unreadable))} if unreadable else {})


def features_of(
    encoder: ViT,
    files: ImageFiles,
    pool: Pool,
    evaluator: Evaluator,
    unreadable: dict[str, str] | None = None,
    view: ViTConfig | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the numbers of the files that could be read, and their features."""
    features = np.empty(
        (len(files), encoder.config.width * (2 if pool == "both" else 1)), np.float32
    )
    read = np.empty(len(files), np.int64)
    done, encoder = 0, evaluator.optimized(encoder)
    for batch in evaluator.batches(
        Images(files, view or fitted_for_inference(encoder.config, files)), "Embedding", unreadable
    ):
        rows = slice(done, done := done + len(batch["index"]))
        with evaluator.running():
            features[rows] = encoder.embed(batch["images"], pool).float().cpu().numpy()
        read[rows] = batch["index"].cpu().numpy()
    return read[:done], features[:done]
