"""Results that are single files carry a signature, so that vitmae replaces only its own."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import require
from .files import atomic_write

if TYPE_CHECKING:
    from PIL.Image import Image

SIGNATURE = "Written by vitmae"
LAYOUT = "vitmae grid"  # the entry in a picture's `info` that says where its panels are
SEARCHED_BYTES = 4096  # at each end of a file
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf")


def is_our_file(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(SEARCHED_BYTES)
        file.seek(max(path.stat().st_size - SEARCHED_BYTES, 0))
        ends = head + file.read()
    return any(SIGNATURE.encode(form) in ends for form in ("ascii", "utf-16-be"))  # as in a PDF


def result_path(out: str | Path, suffixes: tuple[str, ...]) -> Path:
    """Check, before any long work, that a result may be written to `out`."""
    path = Path(out).expanduser()
    require(path.suffix.lower() in suffixes, f"--out must end in {' or '.join(suffixes)}.")
    require(
        not path.exists() or (path.is_file() and is_our_file(path)),
        f"--out would overwrite {out}, which vitmae did not write. Remove it, or choose another.",
    )
    return path


def save_picture(picture: "Image", path: Path, **options: Any) -> None:
    from PIL.PngImagePlugin import PngInfo

    (text := PngInfo()).add_text("Software", SIGNATURE)
    if LAYOUT in picture.info:
        text.add_text(LAYOUT, picture.info[LAYOUT])
    # Each format takes the keyword that it knows.
    marks: dict[str, Any] = {"pnginfo": text, "comment": SIGNATURE, "creator": SIGNATURE}
    if path.suffix.lower() == ".webp":
        marks["xmp"] = SIGNATURE.encode()
    with atomic_write(path) as draft:
        picture.save(draft, **marks, **options)
