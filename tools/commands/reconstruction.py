"""These commands show what a pretrained model predicts under masks. Torch is imported on call."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mae.config import ShownMasking
from vit.console import log
from vit.errors import require, some
from vit.files import atomic_write
from vit.inputs import ImageSource, ModelSource, is_path
from vit.results import save_picture
from vit.runtime.config import Device, InferencePrecision
from vit.store.registry import kind_named
from vit.tables import as_text, with_columns

from .inference import also_written, new_csv, on_one_device
from .models import is_free, load
from .pictures import check_picture, saved

if TYPE_CHECKING:
    from PIL.Image import Image

    from mae.pictures import Column

MAX_PIXELS = 4096**2  # in one panel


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
    mask: ImageSource = None,
    masking: ShownMasking | None = None,
    image_size: int | tuple[int, int] | None = None,
    beside: Sequence[ModelSource] = (),
    raw: bool = False,
) -> "Image":
    """Draw a grid of images, masked and reconstructed.

    The picture's `info["images"]` has each image's `path`, `loss`, all `losses` and `panels`.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: The picture to write; or, with no dot in its name, a new folder for each panel too.
        mask_ratios: One or more shares to hide. By default, the one the model trained with.
        count: Most images to draw.
        seed: Chooses the images and the masks.
        tiles: Cover each image with this many model inputs a side, for a larger picture.
        device: auto takes a GPU if there is one.
        table: The columns to read, if the data is a table.
        mask: A picture that is white over the region to hide, and black elsewhere.
        masking: The kind of mask. By default, the one the model trained with.
        image_size: Side of the input in pixels, or [height,width]. By default, the model's own.
        beside: More models, to draw under the same masks.
        raw: Also draw the whole prediction, which no loss trains at the visible patches.
    """
    data = with_columns(data, table)
    folder = Path(out).expanduser() if out is not None and not Path(out).suffix else None
    check_picture(None if folder else out, count, seed)
    require(
        not folder or is_free(folder), f"{out} exists already. Remove it, or choose another --out."
    )
    require(tiles > 0, "tiles must be above 0.")
    require(
        masking in (None, *get_args(ShownMasking)),
        f"masking must be one of {some(get_args(ShownMasking))}.",
    )
    require(
        mask is None or not (mask_ratios or masking),
        "--mask leaves no use for --mask_ratios or --masking.",
    )
    from mae import pictures
    from vit.runtime.device import pick_device
    from vit.vision.data.dataset import prepare, sample_images
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.find import find_images

    files, first = find_images(data, with_labels=False), _load(model, image_size)
    shape = first.config.encoder
    view: dict[str, Any] = {"fit": shape.fit, "crop_share": shape.crop_share}
    if mask is not None:
        view = {"fit": "stretch", "crop_share": 1.0}
        log("The mask lies over each whole image. A patch is hidden if any of it is white.")
    grid = tiles * shape.grid[0], tiles * shape.grid[1]
    require(
        grid[0] * grid[1] * shape.patch_size**2 <= MAX_PIXELS, "A panel has at most 4096 × 4096 px."
    )
    subjects: list[pictures.Subject] = []
    for number, source in enumerate([model, *_listed(beside)]):
        loaded = _load(source, grid=shape.grid) if number else first
        own = loaded.config.encoder
        own = replace(own, image_size=(grid[0] * own.patch_size, grid[1] * own.patch_size), **view)
        own = fitted_for_inference(own, files)
        if not number:
            files = files.take(sample_images(files, own, count, seed)["index"].numpy())
        name = str(getattr(source, "folder", source)) if is_path(source) else f"model {number + 1}"
        subjects.append(pictures.Subject(name, loaded.to(pick_device(device)), prepare(files, own)))
    if mask is None:
        usual, ratio = first.usual_masking
        masks = [
            pictures.drawn_mask(masking or usual, share, grid, len(files), seed)
            for share in _listed(mask_ratios) or [ratio]
        ]
    else:
        masks = [pictures.own_mask(mask, grid).expand(len(files), -1, -1)]
    columns = pictures.reconstruction_columns(subjects, masks, seed, raw)
    picture = pictures.grid_of(columns, list(files.names()))
    picture.info["images"] = [
        {
            "path": files.path(row),
            "losses": (losses := [column.losses[row] for column in columns if column.losses]),
            "loss": losses[0],
            "panels": [column.panels[row] for column in columns],
        }
        for row in range(len(files))
    ]
    if folder:
        _write_panels(folder, picture, columns)
    return saved(picture, None if folder else out)


def error_map(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    scores: str | Path | None = None,
    count: int = 8,
    rounds: int = 2,
    seed: int = 0,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    table: dict[str, Any] | None = None,
) -> "Image":
    """Rank images by how badly an MAE predicts them, and draw the worst ones' error maps.

    The picture's `info["images"]` has every image's `path`, `score`, `loss` and patch `errors`.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: The picture to write.
        scores: A new CSV file for all images' scores, from the most unusual down.
        count: Most images to draw.
        rounds: Sets of masks to average over. Each set hides every patch.
        seed: Chooses the masks.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        table: The columns to read, if the data is a table.
    """
    check_picture(out, count, seed)
    require(rounds > 0, "rounds must be above 0.")
    path = new_csv(scores, "--scores")
    import mae
    from mae.error_map import ranked_by_error
    from vit.vision.data.dataset import Images
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.find import find_images

    files, loaded = find_images(with_columns(data, table), with_labels=False), mae.load(model)
    # A fault may lie at the border, which the usual crop would cut off.
    whole = replace(loaded.config.encoder, fit="stretch", crop_share=1.0)
    images, evaluator = (
        Images(files, fitted_for_inference(whole, files)),
        on_one_device(device, precision, batch_size, None),
    )
    results, picture = ranked_by_error(loaded, images, evaluator, rounds, seed, count)
    also_written(
        iter(results), path, ["score", "loss"], lambda found: [found["score"], found["loss"]]
    )
    picture.info["images"] = results
    return saved(picture, out)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _load(model: ModelSource, image_size: Any = None, grid: tuple[int, int] | None = None) -> Any:
    """Return a frozen copy, with this size of input or this grid of patches."""
    from vit.core.inference import frozen_copy
    from vit.store.stored import description_of

    loaded = load(model)
    require(
        kind_named(description_of(loaded)["kind"], "The model").reconstruct,
        f"{model if is_path(model) else 'The model'} is not a whole masked autoencoder: its "
        "decoder "
        "is missing. A run with a teacher has one only under distill.pixel_weight.",
    )
    if grid:
        image_size = tuple(patches * loaded.config.encoder.patch_size for patches in grid)
    return frozen_copy(loaded if image_size is None else load(loaded, image_size=image_size))


def _write_panels(folder: Path, picture: "Image", columns: "list[Column]") -> None:
    def rows() -> Iterator[list[str]]:
        yield ["file", "path", "panel", "loss"]
        for row, image in enumerate(picture.info["images"]):
            for number, column in enumerate(columns):
                title = column.title.partition("\n")[0]
                word = "reconstruction" if column.losses else title.split()[0]
                name = f"{row + 1}-{Path(image['path']).stem[:40]}-{number + 1}-{word}.png"
                save_picture(column.panels[row], draft / name)
                loss = f"{column.losses[row]:.6g}" if column.losses else ""
                yield [name, as_text(image["path"]), as_text(title), loss]

    with atomic_write(folder) as draft:
        draft.mkdir()
        save_picture(picture, draft / "grid.png")
        with (draft / "panels.csv").open(
            "w", newline="", encoding="utf-8", errors="surrogateescape"
        ) as file:
            csv.writer(file).writerows(rows())
