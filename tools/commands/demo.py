"""`vitmae demo` pretrains with no data of one's own."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from vit.console import log
from vit.errors import require
from vit.store.run_folder import RunFolder

from .reconstruction import reconstruct
from .training import pretrain

# Photos that scikit-image ships inside its package.
TRAINING_PHOTOS = (
    "astronaut.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "ihc.png",
    "camera.png",
)
HELD_OUT_PHOTO = "chelsea.png"
TILES = 8


def demo(out: str | Path = "runs/demo", steps: int | None = None) -> Path:
    """Pretrain a small MAE for a few minutes, and reconstruct a photo that it has not seen.

    Args:
        out: The run folder.
        steps: Train for this many steps, in place of the recipe's.
    """
    out = Path(out).expanduser()
    train, held_out = out / "photos" / "train", out / "photos" / "held-out"
    (folder := RunFolder(out)).require_usable("photos", "reconstruction.png")
    with folder.claimed():
        require(
            not (out / "photos").exists() or held_out.is_dir(),
            f"The demo would write into {out / 'photos'}. Choose another --out.",
        )
        held_out.mkdir(parents=True, exist_ok=True)
    _write_tiles(train)
    shutil.copyfile(_shipped(HELD_OUT_PHOTO), held_out / HELD_OUT_PHOTO)
    length: dict[str, Any] = {} if steps is None else {"train.steps": steps}
    run = pretrain("mae-demo", data=train, out=out, devices=1, **length)
    picture = out / "reconstruction.png"
    reconstruct(run.model, held_out, picture, tiles=TILES)
    log("The model has never seen this cat. It saw a quarter of the patches, and drew the rest:")
    return picture


def _write_tiles(folder: Path, side: int = 64) -> None:
    """Small tiles decode far faster than whole photos, and the model sees only 32 px at once."""
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    for name in TRAINING_PHOTOS:
        with Image.open(_shipped(name)) as photo:
            for top in range(0, photo.height - side + 1, side):
                for left in range(0, photo.width - side + 1, side):
                    tile = photo.crop((left, top, left + side, top + side))
                    tile.save(folder / f"{Path(name).stem}-{top}-{left}.bmp")


def _shipped(name: str) -> str:
    return str(files("skimage") / "data" / name)
