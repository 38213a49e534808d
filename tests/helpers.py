"""What several test files share."""

import io
import json
import sys
import tarfile
import time
import zipfile
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageColor
from safetensors.torch import load_file

from mae.config import MAEConfig
from mae.model import MAE
from vit.core.config import StackConfig
from vit.train.config import flatten
from vit.vision.config import ViTConfig
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images
from vit.vision.sources.index import open_location

ROOT = Path(__file__).parent.parent
TINY = {
    "model": {
        "width": 32,
        "depth": 2,
        "heads": 2,
        "patch_size": 4,
        "image_size": 16,
        "decoder_width": 16,
        "decoder_depth": 1,
        "decoder_heads": 2,
    },
    "train": {"steps": 8, "batch_size": 8, "log_every": 1, "precision": "fp32", "device": "cpu"},
    "optim": {"lr": 3e-3},
}


def tiny(**changes):
    """Overrides for a run that takes a moment. Two underscores in a name stand for a dot."""
    return flatten(TINY) | {name.replace("__", "."): value for name, value in changes.items()}


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def tiny_mae(target="normalised", **encoder):
    torch.manual_seed(0)
    shape = {"width": 32, "depth": 2, "heads": 2, "patch_size": 4, "image_size": 16} | encoder
    decoder = StackConfig(width=16, depth=2, heads=2)
    return MAE(MAEConfig(encoder=ViTConfig(**shape), decoder=decoder, target=target))


@cache
def photo(name="astronaut.png"):
    with Image.open(str(files("skimage") / "data" / name)) as image:
        return image.convert("RGB")


def write_photos(folder, count, side=32, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    corners = np.random.default_rng(seed).integers(0, 400, (count, 2)).tolist()
    for index, (x, y) in enumerate(corners):
        photo().resize((side, side), box=(x, y, x + 96, y + 96)).save(folder / f"{index:03}.png")
    return folder


def write_colours(folder, count, classes=("blue", "green", "red"), seed=0):
    """Class folders that any model can learn: noise, tinted by the class's colour."""
    random = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 128, (20, 24, 3)) + np.array(ImageColor.getrgb(name)) // 2
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


def randomised(module, std=0.3):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=std)
    return module.eval()


def command(*arguments):
    return [sys.executable, "-m", "vitmae", *map(str, arguments)]


def rows(run):
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def losses(run):
    return [row["loss"] for row in rows(run) if "loss" in row]


def assert_same_run(run, other):
    assert rows(run) == rows(other)
    weights, others = (load_file(Path(r) / "model" / "model.safetensors") for r in (run, other))
    torch.testing.assert_close(weights, others, rtol=0, atol=0)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


NUMBERS = {
    "one": "eins",
    "two": "zwei",
    "three": "drei",
    "four": "vier",
    "five": "fünf",
    "six": "sechs",
}
TINY_TEXT = {
    "source": "en",
    "target": "de",
    "model": {"width": 32, "depth": 1, "heads": 2, "dropout": 0.05, "vocabulary": 330},
    "train": {"steps": 8, "batch_size": 256, "log_every": 1, "precision": "fp32", "device": "cpu"},
}


def tiny_text(**changes):
    return flatten(TINY_TEXT) | {name.replace("__", "."): value for name, value in changes.items()}


def number_pairs(count, seed=0):
    """A language pair that a tiny model learns in seconds."""
    random = np.random.default_rng(seed)
    words = [random.permutation(list(NUMBERS))[: random.integers(1, 5)] for _ in range(count)]
    return [(" ".join(w) + ".", " ".join(map(NUMBERS.get, w)) + "!") for w in words]


def write_pairs(prefix, pairs, languages=("en", "de")):
    for language, lines in zip(languages, zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{language}").write_bytes("".join(f"{line}\n" for line in lines).encode())
    return prefix


def on_call(monkeypatch, owner, name, number, action):
    """Run `action` at the start of one call of a method. Returns the list of calls."""
    original, calls = getattr(owner, name), []

    def wrapped(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == number:
            action(*arguments)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, wrapped)
    return calls


def contents(source):
    """Each image's label and bytes."""
    labels, found = read_labels(find_images(source)), []
    files = labels.files
    for index, number in enumerate(labels.values):
        with open_location(files.location(index)) as file:
            found.append((labels.classes[number], file.read()))
    return sorted(found)


def members(folder, prefix=""):
    return {
        f"{prefix}{p.relative_to(folder)}": p.read_bytes() for p in sorted(folder.rglob("*.png"))
    }


def tar_of(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        path.write_bytes(tar_of(files, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}"))
    return path
