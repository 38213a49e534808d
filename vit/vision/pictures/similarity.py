"""These pictures show which images an encoder takes to be alike. Shapes: N images, D width."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from vit.console import printable
from vit.fonts import font_for
from vit.vision.config import ViTConfig
from vit.vision.data.statistics import fitted_for_inference
from vit.vision.data.transforms import centre_crop
from vit.vision.sources.classes import label_of
from vit.vision.sources.index import ImageFiles

from .drawing import FONT_SIZE, GAP, MIN_CELL_WIDTH, class_colours, labelled_grid, to_picture

MAP_SIDE, THUMBNAIL_SIDE = 1000, 44
MAX_LEGEND = 20
NO_LABEL = (150, 150, 150)

Found = tuple[NDArray[np.int64], NDArray[np.float32]]  # files' numbers [N], and features [N, D]


class Thumbnails:
    def __init__(self, files: ImageFiles, model: ViTConfig, side: int) -> None:
        view = replace(model, image_size=(side, side), patch_size=1, fit="stretch", crop_share=1.0)
        self.files, self.view = files, fitted_for_inference(view, files)

    def __getitem__(self, index: int) -> Image.Image:
        return to_picture(centre_crop(self.files.location(index), self.view).permute(2, 0, 1))


def neighbour_grid(
    queries: ImageFiles, asked: Found, files: ImageFiles, known: Found, model: ViTConfig, top: int
) -> Image.Image:
    """Rank by the cosine about the dataset's mean. An image is no neighbour of itself."""
    centre = known[1].mean(axis=0)
    unit = _unit(known[1] - centre)
    left, right = (Thumbnails(source, model, MIN_CELL_WIDTH) for source in (queries, files))
    rows, captions, results = [], [], list[dict[str, Any]]()
    for query, features in zip(asked[0].tolist(), _unit(asked[1] - centre), strict=True):
        similarity = unit @ features
        ranked = (
            (int(known[0][n]), float(similarity[n])) for n in np.argsort(-similarity)[: top + 1]
        )
        near = [(n, s) for n, s in ranked if not _is_same(files, n, queries, query)]
        near = near[: min(top, len(unit) - 1)]
        rows.append([left[query], *(right[n] for n, _ in near)])
        captions.append(
            [queries.name(query), *(f"{files.name(n)}\ncosine {s:.2f}" for n, s in near)]
        )
        found = [{"path": files.path(n), "similarity": s} for n, s in near]
        results.append({"path": queries.path(query), "neighbours": found})
    picture = labelled_grid(
        ["image", *(f"neighbour {n}" for n in range(1, len(rows[0])))], rows, captions
    )
    picture.info["images"] = results
    return picture


def feature_map(files: ImageFiles, known: Found, model: ViTConfig, seed: int) -> Image.Image:
    """Place the images by t-SNE: each as a dot, and as a thumbnail too where there is room."""
    from sklearn.manifold import TSNE

    numbers, features = known[0].tolist(), _unit(known[1] - known[1].mean(axis=0))
    perplexity = min(30, max((len(numbers) - 1) / 3, 1))
    points = TSNE(perplexity=perplexity, random_state=seed % 2**32).fit_transform(features)
    points = np.nan_to_num((points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9))
    places = (THUMBNAIL_SIDE + points * (MAP_SIDE - 2 * THUMBNAIL_SIDE)).tolist()
    labels = [label_of(files, n) if not files.label_doubt else None for n in numbers]
    names = sorted(name for name, _ in Counter(filter(None, labels)).most_common(MAX_LEGEND))
    colours: dict[Any, Any] = dict(
        zip(names, map(tuple, class_colours(len(names)).tolist()), strict=False)
    )

    shown = [printable(name)[:40] for name in names]
    font = font_for("".join(shown), FONT_SIZE)
    legend = round(max(map(font.getlength, shown), default=0)) + 6 * GAP * bool(names)
    sheet = Image.new("RGB", (MAP_SIDE + legend, MAP_SIDE), "white")
    pen, thumbnails, taken = (
        ImageDraw.Draw(sheet),
        Thumbnails(files, model, THUMBNAIL_SIDE - 6),
        list[Any](),
    )
    for place, label in zip(places, labels, strict=True):
        pen.circle(place, 3, colours.get(label, NO_LABEL))
    for row in np.random.default_rng(seed).permutation(len(numbers)).tolist():
        if all(math.dist(places[row], other) > 1.6 * THUMBNAIL_SIDE for other in taken):
            taken.append(places[row])
            framed = ImageOps.expand(
                thumbnails[numbers[row]], 3, colours.get(labels[row], NO_LABEL)
            )
            x, y = (round(value - THUMBNAIL_SIDE / 2) for value in places[row])
            sheet.paste(framed, (x, y))
    for row, (name, text) in enumerate(zip(names, shown, strict=True)):
        y = THUMBNAIL_SIDE + row * (FONT_SIZE + GAP)
        pen.circle((MAP_SIDE + GAP, y), 5, colours[name])
        pen.text((MAP_SIDE + 3 * GAP, y), text, "black", font, "lm")
    title = f"t-SNE of {len(numbers):,} images. Near ones are alike; long distances mean little."
    pen.text((GAP, 2), title, "dimgrey", font)
    sheet.info["images"] = [
        {"path": files.path(n), "label": label, "x": x, "y": y}
        for n, label, (x, y) in zip(numbers, labels, places, strict=True)
    ]
    return sheet


def _is_same(files: ImageFiles, index: int, others: ImageFiles, other: int) -> bool:
    """A copy is another image, and worth finding."""
    first: Any = files.location(index)
    second: Any = others.location(other)
    if files.is_in_memory or others.is_in_memory:
        return (
            files.root == others.root
            and files.name(index) == others.name(other)
            and np.array_equal(getattr(first, "pixels", first), getattr(second, "pixels", second))
        )
    if isinstance(first, str | Path) and isinstance(second, str | Path):
        return Path(first).resolve() == Path(second).resolve()
    return first == second


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
