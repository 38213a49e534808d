"""This module takes images from Python: lists, Pillow images, arrays and map-style datasets."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from vit.data.adapter import require_map_style
from vit.errors import UserError, require, some
from vit.inputs import is_path
from vit.runtime.generators import generators_restored, seed_generators

from .classes import label_of
from .contents import sampled_contents
from .index import Decoded, ImageFiles, Location, open_location, spell

FINGERPRINTED_IMAGES = 16
IMAGE_KEYS = ("image", "img", "images", "pixel_values")
LABEL_KEYS = ("label", "labels", "target")


@dataclass(eq=False)
class ImageObjects(ImageFiles):
    """These keep the order in which they were given. `places` has each one's part and row."""

    is_in_memory: ClassVar[bool] = True

    parts: Sequence[Any] = field(default_factory=list)

    def location(self, index: int) -> Location:
        assert self.places is not None
        part, row = self.places[index].tolist()
        source = self.parts[part]
        return source.location(row) if isinstance(source, ImageFiles) else _location(source[row])

    @property
    def status(self) -> tuple[NDArray[np.int64], str]:
        """Objects have no dates, so their stamp is that of a sample of their contents."""
        with generators_restored():
            seed_generators(0)
            return np.ones(len(self), np.int64), "".join(sampled_contents(self))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.spelled)
        with generators_restored():
            seed_generators(0)  # a dataset may have random transforms
            for index in self.spread(FINGERPRINTED_IMAGES):
                with suppress(OSError), open_location(self.location(index)) as file:
                    digest.update(file.read(2**22))
        if self.labels is not None:
            digest.update(ascii(self.classes).encode() + self.labels.tobytes())
        return f"{len(self)} images ({digest.hexdigest()[:12]})"


def from_objects(source: Any, find: Callable[[Any], ImageFiles], with_labels: bool) -> ImageFiles:
    """`find` opens a path. Labels are read only on request, as that can mean reading every item."""
    if isinstance(source, tuple) and len(source) == 2 and _are_labels(source[1], source[0]):
        files = from_objects(source[0], find, with_labels=False)
        require(
            len(files) == len(source[1]),
            f"There are {len(files):,} images and {len(source[1]):,} labels.",
        )
        return files.labelled([_label(value) for value in source[1]])
    if isinstance(source, Image) or (
        isinstance(source, np.ndarray | torch.Tensor) and _is_one(source)
    ):
        source = [source]
    if isinstance(source, Iterator):
        source = list(source)
    require_map_style(source)
    if isinstance(source, list | tuple | np.ndarray) and all(map(is_path, source)):
        return _joined([(path, find(path)) for path in source])
    if hasattr(source, "cast_column"):
        source, labels = _from_hugging_face(source)
    else:
        labels = _labels_of(source) if with_labels else []
    with generators_restored():
        _location(source[0])  # refuses at once what is no image
    names = [f"#{row}" for row in range(len(source))]
    places = np.stack([np.zeros(len(names), np.int64), np.arange(len(names))], axis=1)
    files = ImageObjects(Path(), spell(names), places=places, parts=[source])
    return files.labelled(labels) if any(label is not None for label in labels) else files


def _joined(found: list[tuple[Any, ImageFiles]]) -> ImageFiles:
    """An image with no label of its own takes the name of the folder that holds it."""
    names, labels, places = [], list[str | None](), []
    for number, (path, files) in enumerate(found):
        folder = Path(path).resolve()
        usual = (folder if folder.is_dir() else folder.parent).name
        for row in range(len(files)):
            names.append(files.path(row))
            labels.append(label_of(files, row) or (usual if files.labels is None else None))
            places.append((number, row))
    parts = [files for _, files in found]
    return ImageObjects(Path(), spell(names), places=np.array(places), parts=parts).labelled(labels)


def _from_hugging_face(dataset: Any) -> tuple[Any, list[str | None]]:
    kinds = {name: type(feature).__name__ for name, feature in dataset.features.items()}
    images = [name for name, kind in kinds.items() if kind == "Image"]
    images = [name for name in kinds if name in IMAGE_KEYS] or images
    labels = [name for name in kinds if name in LABEL_KEYS]
    labels = labels or [name for name, kind in kinds.items() if kind == "ClassLabel"]
    require(
        len(images) == 1,
        f"Rename the dataset's column of images to `image`. It has {some(list(kinds))}.",
    )
    plain, values = dataset.with_format(None), []
    if len(labels) == 1:
        names = getattr(dataset.features[labels[0]], "names", None)
        values = [_label(value, names) for value in plain[labels[0]][:]]
    plain = plain.select_columns(images).rename_columns(
        {} if images == ["image"] else {images[0]: "image"}
    )
    if kinds[images[0]] == "Image":  # as bytes, they are read exactly as the files would be
        plain = plain.cast_column("image", type(plain.features["image"])(decode=False))
    return plain, values


def _labels_of(dataset: Any) -> list[str | None]:
    inner = dataset
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    is_plain = not getattr(inner, "target_transform", None)
    names = getattr(inner, "classes", None) if is_plain else None
    if is_plain and len(getattr(dataset, "targets", ())) == len(dataset):
        return [_label(value, names) for value in dataset.targets]
    with generators_restored():
        return [_label(_split(dataset[row])[1], names) for row in range(len(dataset))]


def _split(item: Any) -> tuple[Any, Any]:
    """Return an item's image, and its label or None."""
    if isinstance(item, Mapping):
        image, label = (
            next((item[k] for k in keys if k in item), None) for keys in (IMAGE_KEYS, LABEL_KEYS)
        )
        return image, label
    if isinstance(item, tuple | list) and len(item) <= 2:
        return item[0], item[1] if len(item) == 2 else None
    return item, None


def _location(item: Any) -> Location:
    image = _split(item)[0]
    if isinstance(image, Mapping):  # this is how Hugging Face holds a file
        return image["bytes"] or image["path"]
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        image = (image.float() if image.dtype == torch.bfloat16 else image).numpy()
    if isinstance(image, Image) or (isinstance(image, np.ndarray) and image.ndim in (2, 3)):
        return Decoded(image)
    if is_path(image) or isinstance(image, bytes):
        return image
    raise UserError(
        "An image is a path, a Pillow image, or an array or tensor with 2 or 3 axes. An item is "
        f"an image, (image, label), or a dictionary with `image`. This is not: {item!r:.80}"
    )


def _label(value: Any, names: Sequence[str] | None = None) -> str | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or (names and value == -1):
        return None
    if isinstance(value, list):
        return "|".join(str(_label(part, names)) for part in value) or "|"
    return str(names[value] if names and isinstance(value, int) else value)


def _is_one(array: Any) -> bool:
    """Three axes are one image if the first or the last could be its channels."""
    return array.ndim == 2 or (
        array.ndim == 3 and bool({array.shape[0], array.shape[2]} & {1, 3, 4})
    )


def _are_labels(second: Any, first: Any) -> bool:
    if isinstance(second, np.ndarray | torch.Tensor):
        is_image = getattr(first, "ndim", 0) in (2, 3) and first.ndim == second.ndim
        return not is_image
    return isinstance(second, list | tuple)
