"""These commands inspect and pack a dataset. They need no torch."""

from pathlib import Path
from typing import Any

from vit.errors import require
from vit.inputs import ImageSource
from vit.tables import with_columns


def check(
    data: ImageSource, workers: int | None = None, table: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Decode every image, and report counts, classes, sizes and each bad file.

    Args:
        data: A file, folder, archive, table, pack or pattern.
        workers: Threads. By default, one a core.
        table: The columns to read, if the data is a table.
    """
    data = with_columns(data, table)
    from vit.vision.sources.check import check
    from vit.vision.sources.find import find_images

    return check(find_images(data), workers)


def pack(
    data: ImageSource,
    out: str | Path,
    short_side: int | None = None,
    workers: int | None = None,
    table: dict[str, Any] | None = None,
) -> Path:
    """Copy a dataset into indexed tar shards, which open at once and read fast.

    Args:
        data: A file, folder, archive, table, pack or pattern.
        out: The pack's folder. If it holds an unfinished pack, that one is resumed.
        short_side: Scale larger photos down to this many pixels. By default, keep their bytes.
        workers: Threads. By default, one a core.
        table: The columns to read, if the data is a table.
    """
    data = with_columns(data, table)
    require(short_side is None or short_side > 0, "short_side must be above 0.")
    from vit.vision.sources.containers.pack import write_pack
    from vit.vision.sources.find import find_stream

    folder = Path(out).expanduser()
    write_pack(find_stream(data), folder, short_side, workers)
    return folder
