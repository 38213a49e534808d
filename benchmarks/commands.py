"""How long each command and its Python call take: python -m benchmarks.commands --help"""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

import vitmae

from .race import publish

Job = tuple[str, dict[str, Any]]  # a command and its options

ONE_STEP = {"train.steps": 1, "train.batch_size": 16}
NEW = "NEW"  # in an option, stands for a path that is free
PEERS = {
    "classify": (
        "transformers' pipeline",
        "import sys, pathlib, transformers; model, data = sys.argv[1:]\n"
        "files = [str(path) for path in pathlib.Path(data).glob('*/*')]\n"
        "print(transformers.pipeline('image-classification', model)(files, batch_size=16))",
    ),
    "translate": (
        "CTranslate2, int8",
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "import os, ctranslate2, sentencepiece; model, data = sys.argv[1:]\n"
        "pieces = sentencepiece.SentencePieceProcessor(model + '/tokenizer.model')\n"
        "tokens = pieces.encode(open(data).read().splitlines(), out_type=str)\n"
        "peer = ctranslate2.Translator(model, intra_threads=os.cpu_count())\n"
        "for found in peer.translate_batch(tokens, beam_size=4, max_batch_size=64):\n"
        "    print(pieces.decode(found.hypotheses[0]))",
    ),
}


def jobs(images: str, text: str, models: dict[str, Any]) -> dict[str, Job]:
    mae, classifier = {"model": models["mae"]}, {"model": models["classifier"]}
    data, pairs = {"data": images}, {"data": text, "source": "en", "target": "de"}
    sentences = {"model": models["translator"], "data": f"{text}.en", "precision": "int8"}
    return {
        "pretrain, one step": ("pretrain", data | {"out": NEW, "model.size": "tiny"} | ONE_STEP),
        "evaluate": ("evaluate", classifier | data),
        "probe": ("probe", data | {"init": models["mae"], "out": NEW}),
        "embed": ("embed", mae | data | {"out": f"{NEW}.npz"}),
        "classify": ("classify", classifier | data),
        "reconstruct": ("reconstruct", mae | data | {"out": f"{NEW}.png"}),
        "pack": ("pack", data | {"out": NEW, "short_side": 128}),
        "check": ("check", data),
        "train-translator, one step": ("train-translator", pairs | {"out": NEW, "train.steps": 1}),
        "translate": ("translate", sentences),
    }


def seconds_to_run(*arguments: Any) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return round(time.monotonic() - began, 2)


def run(images: tuple[str, ...], texts: tuple[str, ...], translator: str) -> dict[str, Any]:
    """Seconds with a ViT-Tiny at 224 px, once each. The calls find their modules imported.

    Args:
        images: A small and a large set of class folders, with the same classes.
        texts: The prefixes of a small and a large pair of .en and .de files.
        translator: A trained model for those.
    """
    with TemporaryDirectory() as scratch:
        paths = (str(Path(scratch, str(number))) for number in count())

        def timed(command: str, options: dict[str, Any]) -> dict[str, float]:
            def fresh() -> dict[str, Any]:
                os.environ["VITMAE_CACHE"], out = next(paths), options.get("out", "")
                return options | ({"out": out.replace(NEW, next(paths))} if out else {})

            flags = [v if k == "runs" else f"--{k}={v}" for k, v in fresh().items()]
            seconds = {"command": seconds_to_run("-m", "vitmae", command, *flags)}
            name = {"translate": "translate_file"}.get(command, command.replace("-", "_"))
            began, result = time.monotonic(), getattr(vitmae, name)(**fresh())
            deque(result if isinstance(result, Iterator) else (), maxlen=0)
            return seconds | {"call": round(time.monotonic() - began, 2)}

        start = {"data": images[0], **ONE_STEP}
        mae = vitmae.pretrain(out=next(paths), model={"size": "tiny"}, **start).folder
        classifier = vitmae.finetune(
            init=mae, out=next(paths), model={"pool": "cls"}, **start
        ).model
        models = {"mae": mae, "classifier": classifier, "translator": translator}
        theirs = {
            "classify": vitmae.export(classifier, "hf", next(paths)),
            "translate": vitmae.export(translator, "ctranslate2", next(paths), "int8"),
        }
        results: dict[str, Any] = {
            "--help": seconds_to_run("-m", "vitmae", "--help"),
            "import torch": seconds_to_run("-c", "import torch"),
            "export": timed("export", {"model": mae, "to": "timm", "out": NEW}),
            "report": timed("report", {"runs": translator, "out": f"{NEW}.html"}),
        }
        for folder, text in zip(images, texts, strict=True):
            for name, job in jobs(folder, text, models).items():
                results.setdefault(name, []).append(seconds := timed(*job))
                if name in PEERS:
                    peer, script = PEERS[name]
                    seconds[peer] = seconds_to_run("-c", script, theirs[name], job[1]["data"])
    return results


if __name__ == "__main__":
    publish(auto_cli(run, as_positional=False))
