"""This is what the tasks on images have in common."""

from pathlib import Path
from typing import Any

from vit.data.evaluator import Evaluator
from vit.store.run_folder import RunFolder
from vit.tables import with_columns
from vit.train.task import Task

from .data.dataset import Images
from .data.decoded import DecodedCache
from .settings import ImageRunConfig
from .sources.index import ImageFiles
from .sources.splits import find_splits, write_split


class ImageTask(Task):
    """Its datasets have `files`."""

    unit = sample_unit = "images"
    is_static = True

    def __init__(self, *parts: Any, cache_gb: float | None = None, **options: Any) -> None:
        super().__init__(*parts, **options)
        self.cache_gb = cache_gb

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        data = self.data
        if isinstance(data, Images) and data.crop and data.crop.crop != "none":
            cache = DecodedCache.for_run(data.files, data.model, self.cache_gb, evaluator.world)
            if cache:
                data.share(cache)
        if self.val is not None and self.val.files.drawn_from:
            path = RunFolder(folder).split
            evaluator.world.on_main(lambda: write_split(path, self.data.files, self.val.files))


def splits_of(
    config: ImageRunConfig, with_labels: bool = True
) -> tuple[ImageFiles, ImageFiles | None]:
    data, val = (with_columns(source, config.table) for source in (config.data, config.val))
    return find_splits(data, val, with_labels, config.train.seed)
