"""These commands run a model over images. Torch is imported on call."""

import csv
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from vit.errors import require
from vit.files import atomic_write
from vit.inputs import ImageSource, ModelSource
from vit.results import SIGNATURE, result_path, save_picture
from vit.runtime.config import Device, InferencePrecision
from vit.tables import as_text, with_columns
from vit.vision.config import Pool
from vit.vision.sources.names import member_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vit.data.evaluator import Evaluator
    from vit.vision.heads import Classifier
    from vit.vision.sources.index import ImageFiles

COMMANDS = {
    "classification": "classify",
    "multi_label": "classify",
    "regression": "regress",
    "segmentation": "segment",
}


def classify(
    model: ModelSource,
    data: ImageSource,
    top: int = 5,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
    out: str | Path | None = None,
) -> Iterator[dict[str, Any]]:
    """Label images: for each, its `path`, `label`, `score`, and the `top` few labels.

    A multi-label model also gives `labels`: all those with a probability above a half.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        top: How many labels to rank.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
        out: A new CSV file for the results.
    """
    require(top > 0, "top must be above 0.")
    path = new_csv(out)
    from vit.vision.downstream import predict

    head, files = _head_and_files(model, with_columns(data, table), "classify")
    results = predict.classify(
        head, files, top, on_one_device(device, precision, batch_size, workers)
    )
    if head.config.task == "multi_label":
        return also_written(results, path, ["labels"], lambda found: ["|".join(found["labels"])])
    return also_written(
        results, path, ["label", "score"], lambda found: [found["label"], found["score"]]
    )


def regress(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Predict numbers: for each image, its `path`, its `value`, and all its `values` by name.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: A new CSV file for the results.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
    """
    path = new_csv(out)
    from vit.vision.downstream import predict

    head, files = _head_and_files(model, with_columns(data, table), "regress")
    results = predict.regress(head, files, on_one_device(device, precision, batch_size, workers))
    return also_written(
        results, path, head.config.classes, lambda found: [*found["values"].values()]
    )


def segment(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Predict masks: for each image, its `path`, its `mask` and the classes' `shares` of it.

    A mask has the size of its image. With `out`, each result has its `file` in place of the mask.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: A folder for the masks, as PNG files with their images' stems.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
    """
    from vit.vision.downstream import predict

    head, files = _head_and_files(model, with_columns(data, table), "segment")
    evaluator, paths = on_one_device(device, precision, batch_size, workers), list[Path]()
    if out is not None:
        names = (member_name(name) or str(n) for n, name in enumerate(files.names()))
        paths = [result_path((Path(out) / name).with_suffix(".png"), (".png",)) for name in names]
        require(
            len(set(paths)) == len(paths), "Two images have one stem, so their masks would clash."
        )

    def results() -> Iterator[dict[str, Any]]:
        for index, mask, shares in predict.segment(head, files, evaluator):
            found: dict[str, Any] = {"path": files.path(index), "shares": shares}
            if paths:
                save_picture(mask, paths[index])
            yield found | ({"file": str(paths[index])} if paths else {"mask": mask})

    return iter(list(results())) if paths else results()


def embed(
    model: ModelSource,
    data: ImageSource,
    out: str | Path | None = None,
    pool: Pool | None = None,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
    layer: int | None = None,
) -> "dict[str, NDArray[Any]]":
    """Turn images into feature vectors: the arrays `paths`, `features` and any `labels`.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: An image, or a folder, archive, table or pack of them.
        out: The .npz file to write.
        pool: The class token, the patches' mean, or both. By default a classifier's own, else cls.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few results.
        device: auto takes a GPU if there is one.
        batch_size: Images on the device at once.
        workers: Loader processes. By default, a share of the cores.
        table: The columns to read, if the data is a table.
        layer: The block to read, counted from 0. By default the last, or an iGPT's middle one.
    """
    data = with_columns(data, table)
    path = None if out is None else result_path(out, (".npz",))
    require(pool in (None, *get_args(Pool)), "pool must be cls, mean or both.")
    import numpy as np

    from vit.vision.convert.loading import encoder_for_features
    from vit.vision.downstream import predict
    from vit.vision.sources.find import find_images

    files, evaluator = (
        find_images(data, with_labels=False),
        on_one_device(device, precision, batch_size, workers),
    )
    encoder, usual_pool = encoder_for_features(model, layer)
    work = partial(predict.embed, encoder, files, pool or usual_pool, evaluator)
    if path is None:
        return work()
    with atomic_write(path) as draft:  # fails now if it cannot be written
        arrays: dict[str, Any] = work()
        np.savez(draft, **arrays)
        with zipfile.ZipFile(draft, "a") as archive:
            archive.comment = SIGNATURE.encode()
    return arrays


def on_one_device(
    device: Device, precision: InferencePrecision, batch_size: int | None, workers: int | None
) -> "Evaluator":
    from vit.data.evaluator import Evaluator
    from vit.runtime.device import pick_device
    from vit.runtime.world import World

    return Evaluator.on(World(pick_device(device)), precision, batch_size, workers)


def _head_and_files(
    model: ModelSource, data: ImageSource, command: str
) -> "tuple[Classifier, ImageFiles]":
    from vit.vision.convert.loading import classifier_from, read_vit
    from vit.vision.heads import Classifier
    from vit.vision.sources.find import find_images

    files = find_images(data, with_labels=False)
    head = model if isinstance(model, Classifier) else classifier_from(read_vit(model))
    task = head.config.task
    require(COMMANDS[task] == command, f"This is a {task} model: use `vitmae {COMMANDS[task]}`.")
    return head, files


def new_csv(out: str | Path | None, flag: str = "--out") -> Path | None:
    """A CSV has no place for a signature, and one that exists may hold someone's labels."""
    path = None if out is None else Path(out).expanduser()
    require(path is None or path.suffix.lower() == ".csv", f"{flag} must end in .csv.")
    require(
        not (path and path.exists()), f"{out} exists already. Remove it, or choose another {flag}."
    )
    return path


def also_written(
    results: Iterator[dict[str, Any]],
    path: Path | None,
    titles: list[str],
    cells: Callable[[Any], list[Any]],
) -> Iterator[dict[str, Any]]:
    """With a path, the work is done at once, whether or not the caller reads the results."""
    if path is None:
        return results
    with (
        atomic_write(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        done = list(results)
        rows = [["path", *titles], *([found["path"], *cells(found)] for found in done)]
        csv.writer(file).writerows([as_text(str(cell)) for cell in row] for row in rows)
    return iter(done)
