"""An error map shows which patches an MAE cannot predict, and so which images are unusual.

Shapes: B batch, N patches.
"""

import heapq
import math
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from vit.data.dataset import Indices
from vit.data.evaluator import Evaluator
from vit.vision.data.dataset import Images
from vit.vision.pictures.drawing import heat_over, labelled_grid, to_picture, with_colour_bar

from .masking import mask_order
from .model import MAE

WORST_SHARE = 0.1  # of the patches, whose mean error is an image's score


@torch.no_grad()
def patch_errors(model: MAE, images: Tensor, rounds: int, seed: int) -> Tensor:  # [B, N]
    """Each round slides a mask along one order of the patches, until it has hidden them all.

    All images have the same masks, so that their errors compare.
    """
    shape, patchify, visible = model.config.encoder, model.encoder.patchify, model.config.visible
    patches = patchify(images).flatten(0, 1)[:, None]
    sums, counts = torch.zeros(2, len(images), shape.patches, device=images.device)
    orders = mask_order("random", shape.grid, visible, Indices.of(range(rounds), seed=seed))
    for order in orders.to(images.device):
        for shift in range(0, shape.patches, min(visible, shape.patches - visible)):
            rolled = order.roll(shift)
            predicted = model.predict(images, rolled.expand(len(images), -1)).float()
            errors = model.target.losses(predicted.flatten(0, 1)[:, None], patches, patchify)
            sums[:, rolled[visible:]] += errors.view_as(sums)[:, rolled[visible:]]
            counts[:, rolled[visible:]] += 1
    return sums / counts


def ranked_by_error(
    model: MAE, images: Images, evaluator: Evaluator, rounds: int, seed: int, shown: int
) -> tuple[list[dict[str, Any]], Image]:
    """Return all images' results from the highest score down, and a picture of the first few."""
    model, results, worst = evaluator.optimized(model), [], list[tuple[Any, ...]]()
    for batch in evaluator.batches(images, "Scoring"):
        with evaluator.running():
            errors = patch_errors(model, batch["images"], rounds, seed).cpu()
        scores = errors.topk(math.ceil(WORST_SHARE * errors.shape[1])).values.mean(dim=1).tolist()
        pixels = model.encoder.patchify.to_pixels(batch["images"]).cpu()
        found = list(
            zip(
                scores,
                batch["index"].tolist(),
                errors.view(-1, *images.model.grid),
                pixels,
                strict=True,
            )
        )
        worst = heapq.nlargest(shown, worst + found, key=lambda one: one[0])
        results += [
            {
                "path": images.files.path(index),
                "score": score,
                "loss": own.mean().item(),
                "errors": own.numpy(),
            }
            for score, index, own, _ in found
        ]
    top = max(float(np.quantile([own.numpy() for _, _, own, _ in worst], 0.99)), 1e-9)
    rows = [
        [image := to_picture(pixels), heat_over(image, own / top)] for _, _, own, pixels in worst
    ]
    captions = [[images.files.name(index), f"score {score:.3f}"] for score, index, _, _ in worst]
    picture = with_colour_bar(
        labelled_grid(["original", "error map"], rows, captions),
        "The loss of each patch when it is hidden",
        top,
    )
    return sorted(results, key=lambda result: -result["score"]), picture
