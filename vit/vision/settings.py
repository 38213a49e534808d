"""Every run on images has these settings. This module imports no torch."""

from dataclasses import dataclass, field

from vit.errors import require
from vit.inputs import share_in
from vit.tables import ImageColumns
from vit.train.config import RunConfig


@dataclass(kw_only=True)
class ImageRunConfig(RunConfig):
    """A training run on images

    Args:
        val: Held-out images; or a share, such as 0.2, to hold out of --data.
        cache_gb: Most memory for decoded images. By default, a quarter of what is free.
    """

    FREE_SETTINGS = (*RunConfig.FREE_SETTINGS, "table", "cache_gb")

    val: str | None = None
    cache_gb: float | None = None
    table: ImageColumns = field(default_factory=ImageColumns)

    def __post_init__(self) -> None:
        super().__post_init__()
        share_in(self.val)
        require((self.cache_gb or 0) >= 0, "cache_gb cannot be negative.")
