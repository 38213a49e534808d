"""These commands make something to look at. Torch is imported on call."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit.errors import require
from vit.inputs import ImageSource, ModelSource
from vit.results import PICTURE_SUFFIXES, result_path, save_picture
from vit.runtime.config import Device
from vit.tables import with_columns

from .models import load_encoder, load_translator

if TYPE_CHECKING:
    from PIL.Image import Image


def reconstruct(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    mask_ratios: Sequence[float] = (),
    count: int = 8,
    seed: int = 0,
    tiles: int = 1,
    device: Device = "auto",
    table: dict[str, Any] | None = None,
) -> "Image":
    """Draw a grid of images, masked and reconstructed.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: The picture to write.
        mask_ratios: One or more shares to hide. By default, the one the model trained with.
        count: Most images to draw.
        seed: Chooses the images and the masks.
        tiles: Cover each image with this many model inputs a side, for a larger picture.
        device: auto takes a GPU if there is one.
        table: The columns to read, if the data is a table.
    """
    data = with_columns(data, table)
    _check(out, count, seed)
    require(tiles > 0, "tiles must be above 0.")
    import mae
    from mae.pictures import reconstruction_grid
    from vit.core.inference import frozen_copy
    from vit.runtime.device import pick_device
    from vit.vision.data.dataset import sample_images
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.find import find_images

    files = find_images(data, with_labels=False)
    loaded = frozen_copy(mae.load(model)).to(pick_device(device))
    height, width = loaded.config.encoder.image_size
    view = replace(loaded.config.encoder, image_size=(tiles * height, tiles * width))
    images = sample_images(files, fitted_for_inference(view, files), count, seed)
    return _saved(reconstruction_grid(loaded, images, mask_ratios, seed), out)


def visualize(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    layer: int = -1,
    count: int = 6,
    seed: int = 0,
    image_size: int | None = None,
    device: Device = "auto",
    table: dict[str, Any] | None = None,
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
    """
    data = with_columns(data, table)
    _check(out, count, seed)
    from vit.runtime.device import pick_device
    from vit.vision.data.dataset import sample_images
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.find import find_images
    from vit.vision.visualisation import attention_and_pca_grid

    files, encoder = (
        find_images(data, with_labels=False),
        load_encoder(model, image_size=image_size),
    )
    depth = encoder.config.depth
    require(-depth <= layer < depth, f"There is no layer {layer}: the model has {depth} blocks.")
    images = sample_images(files, fitted_for_inference(encoder.config, files), count, seed)
    return _saved(attention_and_pca_grid(encoder.to(pick_device(device)), images, layer), out)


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
    _check(out)
    from vit.text.translation.alignment import alignment_picture

    return _saved(alignment_picture(load_translator(model, device="cpu"), text, layer), out)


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


def _check(out: str | Path | None, count: int = 1, seed: int = 0) -> None:
    require(count > 0 and 0 <= seed < 2**63, "count starts at 1, and seed at 0.")
    if out is not None:
        result_path(out, PICTURE_SUFFIXES)


def _saved(picture: "Image", out: str | Path | None) -> "Image":
    if out is not None:
        save_picture(picture, Path(out).expanduser())
    return picture
