"""Preparation and memory at the size of WMT14: python -m benchmarks.corpus --help"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jsonargparse import auto_cli

from .race import publish

WORDS = 400_000
PAIRS_AT_ONCE = 50_000
# The base recipe's vocabulary, with a model so small that all the memory counts as overhead.
FLAGS = "--config=translate-base --model.width=32 --model.depth=1 --model.heads=2 --source=en "
FLAGS += "--target=de --train.batch_size=1024 --train.log_every=1"


def write_pairs(prefix: Path, pairs: int) -> None:
    """Made-up words with Zipf's frequencies, 25 to a sentence on average."""
    random = np.random.default_rng(0)
    for language, vowels in (("en", "aeiou"), ("de", "aeiouäü")):
        syllables = [consonant + vowel for consonant in "bdfghklmnprstw" for vowel in vowels]
        sizes = (1 + np.log10(np.arange(1, WORDS + 1)) * random.uniform(0.2, 0.9, WORDS)).astype(
            int
        )
        letters = random.choice(syllables, (WORDS, sizes.max())).tolist()
        words = np.array(["".join(row[:n]) for row, n in zip(letters, sizes, strict=True)], object)
        with prefix.with_suffix(f".{language}").open("w", encoding="utf-8") as file:
            for start in range(0, pairs, PAIRS_AT_ONCE):
                lengths = np.random.default_rng(start).gamma(
                    4, 6, min(PAIRS_AT_ONCE, pairs - start)
                )
                ends = (1 + lengths.astype(int)).cumsum().tolist()
                drawn = words[(WORDS ** random.random(ends[-1])).astype(int) - 1].tolist()
                spans = zip([0, *ends], ends, strict=False)
                file.writelines(" ".join(drawn[a:b]) + ".\n" for a, b in spans)


def start(folder: Path, name: str, steps: int) -> dict[str, float]:
    log, began = folder / name / "metrics.jsonl", time.monotonic()
    command = [sys.executable, "-m", "vitmae", "train-translator", *FLAGS.split()]
    process = subprocess.Popen([*command, f"--data={folder / 'train'}", f"--out={log.parent}"])
    seconds = []
    for wanted in (1, steps):
        while not (log.exists() and log.read_bytes().count(b"\n") >= wanted):
            if process.poll() is not None:
                raise RuntimeError("The run ended early.")
            time.sleep(0.05)
        seconds.append(time.monotonic() - began)
    process.send_signal(signal.SIGTERM)
    peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return {"seconds_to_first_step": round(seconds[0], 1), "peak_memory_gb": round(peak / 1e6, 2)}


def run(pairs: int = 4_500_000, steps: int = 600) -> dict[str, Any]:
    """Two runs on generated text, of which the second finds the cache. Linux only.

    Args:
        pairs: Sentence pairs.
        steps: Training steps in the first run.
    """
    with TemporaryDirectory() as scratch:
        write_pairs((folder := Path(scratch)) / "train", pairs)
        os.environ["VITMAE_CACHE"] = str(folder / "cache")
        size = sum(path.stat().st_size for path in folder.glob("train.*"))
        starts = {"first": start(folder, "first", steps), "second": start(folder, "second", 1)}
    return {"pairs": pairs, "text_gb": round(size / 1e9, 2)} | starts


if __name__ == "__main__":
    publish(auto_cli(run))
