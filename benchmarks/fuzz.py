"""This feeds damaged tables and archives to their readers: python -m benchmarks.fuzz"""

import gzip
import io
import os
import random
import resource
import signal
import tarfile
import zipfile
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from jsonargparse import auto_cli

from vit.errors import UserError
from vit.text.translation.data.pairs import Dropped, ParallelText
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images

MAX_BYTES = 2**31
MAX_SECONDS = 5
PIECES = [
    b'"',
    b",",
    b";",
    b"\t",
    b"\r",
    b"\n",
    b" ",
    b"/",
    b"|",
    b"\0",
    b"\xff",
    b"-1",
    b"{",
    b"[",
    b"<",
    b"9" * 11,
]


def originals() -> dict[str, bytes]:
    names = [f"{'ab'[n % 2]}/{n}.png" for n in range(4)]
    files = dict.fromkeys(names, b"image") | {"a/0.cls": b"a", "a/" + 120 * "x" + ".png": b"long"}
    files["metadata.csv"] = b"file_name,label\nb/1.png,b\n"
    with (
        tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as plain,
        zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as other,
    ):
        for name, content in files.items():
            (header := tarfile.TarInfo(name)).size = len(content)
            plain.addfile(header, io.BytesIO(content))
            other.writestr(name, content)
    unit = '<tu><tuv xml:lang="en"><seg>Yes</seg></tuv><tuv xml:lang="de"><seg>Ja</seg></tuv></tu>'
    texts = {
        "images.csv": "path,label,split\n" + "".join(f"{name},{name[0]},train\n" for name in names),
        "images.tsv": "id\tx\ty\n" + "".join(f"{n}\t{n % 2}\t{1 - n % 2}\n" for n in range(4)),
        "images.txt": "".join(f"{name} {name[0]}\n" for name in names),
        "images.jsonl": "".join(
            f'{{"file": "{name}", "label": ["{name[0]}"]}}\n' for name in names
        ),
        "pairs.csv": 'en,de\n"Yes, sir",Jawohl\nNo,Nein\n',
        "pairs.tsv": "1\tYes sir\tJawohl\n2\tNo\tNein\n",
        "pairs.jsonl": 3 * '{"translation": {"en": "Yes", "de": "Ja"}}\n',
        "pairs.tmx": f"<tmx><body>{2 * unit}</body></tmx>",
    }
    archives = {"images.tar": tar.getvalue()[:8192], "images.zip": zipped.getvalue()}
    archives["images.tar.gz"] = gzip.compress(tar.getvalue(), mtime=0)
    return {name: text.encode() for name, text in texts.items()} | archives


def damaged(content: bytes, chance: random.Random, is_tar: bool) -> bytes:
    result = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        start, piece = (
            chance.randrange(len(result) + 1),
            chance.choice([*PIECES, chance.randbytes(2), b""]),
        )
        result[start : start + (len(piece) if is_tar else chance.choice([0, 1, 4, 30]))] = piece
    for at in range(0, len(result), 512) if is_tar else ():  # or no damage would pass the checksum
        if result[at + 257 : at + 262] == b"ustar":
            total = sum(result[at : at + 148]) + 256 + sum(result[at + 156 : at + 512])
            result[at + 148 : at + 156] = b"%06o\0 " % total
    return bytes(result)


def run(cases: int = 20_000, seed: int = 0, capped: bool = True) -> dict[str, int]:
    """Each case must be read or refused with a message. Any other exception ends the run.

    Args:
        cases: Damaged files to try.
        seed: Decides the damage.
        capped: End the process if it needs over 2 GB, or a case over 5 seconds.
    """
    if capped:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    chance, sources, outcomes = random.Random(seed), originals(), Counter[str]()
    with TemporaryDirectory() as scratch, patch.dict(os.environ, VITMAE_CACHE=f"{scratch}/.cache"):
        for n in range(4):
            Path(scratch, "ab"[n % 2]).mkdir(exist_ok=True)
            Path(scratch, "ab"[n % 2], f"{n}.png").touch()
        for _ in range(cases):
            path = Path(scratch, name := chance.choice(list(sources)))
            path.write_bytes(content := damaged(sources[name], chance, name.endswith(".tar")))
            signal.alarm(MAX_SECONDS if capped else 0)
            try:
                with redirect_stderr(io.StringIO()):
                    if name.startswith("pairs"):
                        list(ParallelText(path, "en", "de").pairs(Dropped()))
                    else:
                        read_labels(find_images(path))
                outcomes["read"] += 1
            except UserError:
                outcomes["refused"] += 1
            except Exception as error:
                raise AssertionError(f"{name} as {content[:400]!r}") from error
    signal.alarm(0)
    return dict(outcomes)


if __name__ == "__main__":
    print(auto_cli(run))
