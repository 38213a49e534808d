"""Start-up time and loader memory on a large dataset: python -m benchmarks.start_up --help"""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli
from PIL import Image

import vitmae

from .race import publish

CLASSES = 1000
TINY = "--model.width=32 --model.depth=1 --model.heads=2 --model.patch_size=4 --model.image_size=16"
STEPS_BEFORE_MEASURING = 40


def write_images(folder: Path, count: int) -> None:
    """Named as ImageNet's are: in class folders, and in one tar."""
    Image.effect_noise((16, 16), 60).save(encoded := io.BytesIO(), "JPEG")
    with (folder / "tar.tar").open("wb") as tar:
        for number in range(count):
            name = f"n{number * CLASSES // count:08}/n{number * CLASSES // count:08}_{number}.JPEG"
            (folder / "folders" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "folders" / name).write_bytes(content := encoded.getvalue())
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.write(header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE))
        tar.write(bytes(2 * tarfile.BLOCKSIZE))


def start(data: Path, out: Path) -> dict[str, float]:
    """From the command to the end of its first step; then each worker's own memory."""
    flags = (
        f"{TINY} --train.batch_size=256 --train.workers=2 --train.log_every=1 --train.compile=false"
    )
    flags += " --model.head_init=small"  # the default's probe is training, and no part of the start
    command = [sys.executable, "-m", "vitmae", "finetune", f"--data={data}", f"--out={out}"]

    def wait_for(steps: int) -> None:
        log = out / "metrics.jsonl"
        while not (log.exists() and log.read_bytes().count(b"\n") >= steps):
            if process.poll() is not None:
                raise RuntimeError("The run ended early.")
            time.sleep(0.02)

    began = time.monotonic()
    with subprocess.Popen([*command, *flags.split()], stderr=subprocess.DEVNULL) as process:
        wait_for(1)
        seconds = time.monotonic() - began
        wait_for(STEPS_BEFORE_MEASURING)
        workers = subprocess.check_output(["pgrep", "-P", str(process.pid)]).decode().split()
        memory = max(map(private_megabytes, workers))
        process.kill()
    return {"seconds": round(seconds, 1), "worker_mb": round(memory, 1)}


def private_megabytes(pid: str) -> float:
    words = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    return int(words[words.index("Private_Dirty:") + 1]) / 1000


def run(counts: tuple[int, ...] = (128_000, 1_280_000)) -> dict[int, Any]:
    """A first and a repeat start from class folders, from a tar and from a pack. Linux only.

    Args:
        counts: Numbers of images.
    """
    results: dict[int, Any] = {}
    for count in counts:
        with TemporaryDirectory() as scratch:
            write_images(folder := Path(scratch), count)
            os.environ["VITMAE_CACHE"] = str(folder / "cache")
            os.sync()
            began = time.monotonic()
            vitmae.pack(folder / "folders", folder / "pack")
            results[count] = {"packing_seconds": round(time.monotonic() - began, 1)}
            for data in ("folders", "tar.tar", "pack"):
                for turn in ("first", "repeat"):
                    results[count][f"{data}, {turn}"] = start(
                        folder / data, folder / f"{data}-{turn}"
                    )
    return results


if __name__ == "__main__":
    publish(auto_cli(run))
