"""These commands make something to look at. Torch is imported on call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import require
from vit.inputs import ImageSource, ModelSource
from vit.results import PICTURE_SUFFIXES, result_path, save_picture
from vit.runtime.config import Device, InferencePrecision
from vit.tables import with_columns
from vit.vision.config import Pool

from .inference import on_one_device
from .models import load_encoder, load_translator

if TYPE_CHECKING:
    from PIL.Image import Image

    from vit.vision.sources.index import ImageFiles

FRAME_MILLISECONDS = 600


def visualize(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    layer: int = -1,
    count: int = 6,
    seed: int = 0,
    image_size: int | tuple[int, int] | None = None,
    device: Device = "auto",
    table: dict[str, Any] | None = None,
    each_head: bool = True,
) -> "Image":
    """Draw an encoder's attention maps, and the principal components of its patch features.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: The picture to write.
        layer: The block to look at, counted from 0; -1 is the last.
        count: Most images to draw.
        seed: Chooses the images.
        image_size: A larger input than the model's own gives finer maps.
        device: auto takes a GPU if there is one.
        table: The columns to read, if the data is a table.
        each_head: Draw each attention head, beside their mean.
    """
    data = with_columns(data, table)
    check_picture(out, count, seed)
    from vit.runtime.device import pick_device
    from vit.vision.data.dataset import sample_images
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.pictures.visualisation import attention_and_pca_grid
    from vit.vision.sources.find import find_images

    files, encoder = (
        find_images(data, with_labels=False),
        load_encoder(model, image_size=image_size),
    )
    depth = encoder.config.depth
    require(-depth <= layer < depth, f"There is no layer {layer}: the model has {depth} blocks.")
    batch = sample_images(files, fitted_for_inference(encoder.config, files), count, seed)
    names, encoder = list(map(files.name, batch["index"].tolist())), encoder.to(pick_device(device))
    return saved(attention_and_pca_grid(encoder, batch["images"], names, layer, each_head), out)


def neighbours(
    model: ModelSource,
    data: ImageSource,
    query: ImageSource = None,
    out: str | Path | None = None,
    top: int = 6,
    count: int = 6,
    seed: int = 0,
    pool: Pool | None = None,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    table: dict[str, Any] | None = None,
) -> "Image":
    """Draw the images of a dataset that are nearest to some others, by an encoder's features.

    The picture's `info["images"]` has the paths and the similarities.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: The images to search: a folder, archive, table or pack.
        query: An image or a folder to find neighbours for. By default, some of the data.
        out: The picture to write.
        top: Neighbours of each image.
        count: Most images to find neighbours for.
        seed: Chooses those images.
        pool: The class token, the patches' mean, or both. By default a classifier's own, else cls.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        table: The columns to read, if the data is a table.
    """
    check_picture(out, count, seed)
    require(top > 0, "top must be above 0.")
    from vit.vision.convert.loading import encoder_for_features
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.downstream.predict import features_of
    from vit.vision.pictures.similarity import neighbour_grid
    from vit.vision.sources.find import find_images

    files = find_images(with_columns(data, table), with_labels=False)
    require(len(files) > 1, "A search needs two or more images in --data.")
    queries = _some(files if query is None else find_images(query, with_labels=False), count, seed)
    (encoder, usual), evaluator = (
        encoder_for_features(model),
        on_one_device(device, precision, None, None),
    )
    view = fitted_for_inference(encoder.config, files)  # one scale of deep pixels for both
    asked, known = (
        features_of(encoder, part, pool or usual, evaluator, view=view) for part in (queries, files)
    )
    return saved(neighbour_grid(queries, asked, files, known, view, top), out)


def feature_map(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    count: int = 2000,
    seed: int = 0,
    pool: Pool | None = None,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    table: dict[str, Any] | None = None,
) -> "Image":
    """Draw a 2-D map of a dataset's features, coloured by any labels.

    The picture's `info["images"]` has each image's path and place.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: A folder, archive, table or pack of images.
        out: The picture to write.
        count: Most images to place.
        seed: Chooses the images, and starts t-SNE.
        pool: The class token, the patches' mean, or both. By default a classifier's own, else cls.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        table: The columns to read, if the data is a table.
    """
    check_picture(out, count, seed)
    from vit.vision.convert.loading import encoder_for_features
    from vit.vision.downstream.predict import features_of
    from vit.vision.pictures import similarity
    from vit.vision.sources.find import find_images

    files = _some(find_images(with_columns(data, table), with_labels=False), count, seed)
    encoder, usual = encoder_for_features(model)
    known = features_of(encoder, files, pool or usual, on_one_device(device, precision, None, None))
    require(len(known[0]) > 2, "A map needs three or more images.")
    require(
        (known[1] != known[1][0]).any(),
        "All images have the same features: there is nothing to map.",
    )
    return saved(similarity.feature_map(files, known, encoder.config, seed), out)


def progress(run: str | Path, out: str | Path | None = None, count: int = 6) -> "Image":
    """Show how a run's reconstructions or masks changed, as one picture or as an animation.

    Args:
        run: A run folder. It has a picture from each evaluation.
        out: The picture to write. One that ends in .gif is an animation of every evaluation.
        count: Most steps in a still picture.
    """
    is_animated = Path(out or "").suffix.lower() == ".gif"
    check_picture(None if is_animated else out, count)
    require(run and Path(run).expanduser().is_dir(), f"There is no run folder at {run}.")
    from vit.store.run_folder import RunFolder
    from vit.train.logging.report import evenly_spaced, pictures_in
    from vit.vision.pictures.progress import frames_of, over_time

    found = pictures_in(RunFolder(run))
    require(found, f"{run} has no pictures. A run draws them at each evaluation.")
    first = min(name for _, name, _ in found)
    pictures = [(step, path) for step, name, path in found if name == first]
    if not is_animated:
        return saved(over_time(evenly_spaced(pictures, count)), out)
    path, frames = result_path(out or "", (".gif",)), frames_of(pictures)
    durations = [FRAME_MILLISECONDS] * (len(frames) - 1) + [4 * FRAME_MILLISECONDS]
    save_picture(
        frames[0], path, save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return frames[-1]


def align(
    model: ModelSource, text: str, out: str | Path | None = None, layer: int | None = None
) -> "Image":
    """Translate a sentence, and draw the cross-attention as a heat map.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        text: The sentence.
        out: The picture to write.
        layer: The decoder block to look at, counted from 0. By default, the mean of all.
    """
    require(text, "Give the sentence to translate.")
    check_picture(out)
    from vit.text.translation.alignment import alignment_picture

    return saved(alignment_picture(load_translator(model, device="cpu"), text, layer), out)


def report(runs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write an HTML page about a run, or one that compares several.

    Args:
        runs: Run folders.
        out: The page. By default report.html in a single run's folder, and else comparison.html.
    """
    from vit.train.logging.report import write_report

    runs = [runs] if isinstance(runs, str | os.PathLike) else runs
    require(runs, "Name one or more run folders.")
    page = Path(out or (Path(runs[0]) / "report.html" if len(runs) == 1 else "comparison.html"))
    if out or len(runs) > 1:  # a run's own report is always ours
        result_path(page, (".html", ".htm"))
    write_report(runs, page.expanduser())
    return page


def check_picture(out: str | Path | None, count: int = 1, seed: int = 0) -> None:
    require(count > 0 and 0 <= seed < 2**63, "count starts at 1, and seed at 0.")
    if out is not None:
        result_path(out, PICTURE_SUFFIXES)


def saved(picture: "Image", out: str | Path | None) -> "Image":
    if out is not None:
        save_picture(picture, Path(out).expanduser())
    return picture


def _some(files: "ImageFiles", count: int, seed: int) -> "ImageFiles":
    from vit.vision.data.dataset import sampled

    return files.take(sampled(files, count, seed))
