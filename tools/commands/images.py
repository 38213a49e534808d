"""These calls bring images into one's own code. Torch is imported on call."""

from typing import TYPE_CHECKING, Any

from vit.inputs import ImageSource, ModelSource

if TYPE_CHECKING:
    from torch import Tensor

    from vit.vision.data.dataset import ImageDataset


def prepare(model: ModelSource, images: ImageSource) -> "Tensor":
    """Return any images as one batch [B, C, H, W], resized and cropped as `model` expects."""
    from vit.vision.convert.loading import load_encoder
    from vit.vision.data.dataset import prepare
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.find import find_quietly

    files = find_quietly(images, with_labels=False)
    return prepare(files, fitted_for_inference(load_encoder(model).config, files))


def image_dataset(
    model: ModelSource,
    images: ImageSource,
    augment: bool | dict[str, Any] = False,
    labels: bool | list[str] = False,
) -> "ImageDataset":
    """Return any images as a dataset for a `Task` or a DataLoader, in the form that `model` takes.

    Args:
        model: Its input size and channels are used.
        images: A batch has them as `images`, and their numbers as `index`.
        augment: Take random crops and flips. A dictionary gives settings such as `area`.
        labels: Add class numbers, as `labels`. A list gives the classes, in their order.
    """
    from vit.vision.config import CropConfig
    from vit.vision.convert.loading import load_encoder
    from vit.vision.data.dataset import ImageDataset
    from vit.vision.data.statistics import fitted_for_inference
    from vit.vision.sources.classes import read_labels
    from vit.vision.sources.find import find_images

    files = find_images(images, with_labels=bool(labels))
    crop = CropConfig(**augment if isinstance(augment, dict) else {}) if augment else None
    found = read_labels(files, labels if isinstance(labels, list) else None) if labels else None
    return ImageDataset(
        found.files if found else files,
        fitted_for_inference(load_encoder(model).config, files),
        crop,
        found,
    )
