"""Stand-ins for ImageNet's JPEGs, for machines that have no dataset and no network."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = ("astronaut.png", "coffee.png", "chelsea.png", "motorcycle_left.png", "ihc.png")


def write_jpegs(folder: Path, count: int) -> Path:
    """Real photos at ImageNet's usual size, 500×375, and near its mean file size, 110 kB."""
    random = np.random.default_rng(0)
    for index in range(count):
        name = PHOTOS[index % len(PHOTOS)]
        with Image.open(str(files("skimage") / "data" / name)) as photo:
            left, top = random.integers(0, 30, 2).tolist()
            view = photo.convert("RGB").resize((500, 375), box=(left, top, *photo.size))
        path = folder / Path(name).stem / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        view.save(path, quality=96, subsampling=0)
    return folder
