"""MAE's design choices, in equal short runs on 32 px images: python -m benchmarks.ablations -h"""

from typing import Any

from jsonargparse import auto_cli

from . import quality
from .race import publish

# A small model and Muon, so that a minute teaches it something.
COMMON = (
    "mae-cifar --model.width=128 --model.depth=4 --model.heads=2 --model.decoder_width=64 "
    "--model.decoder_heads=2 --optim.name=muon --optim.lr=5e-3 --train.compile=false"
)
NO_DECODER = "--model.decoder_depth=0 --model.positions=learned"
CHANGES = {
    "default": "",
    "raw": "--model.target=raw",
    "mean colour": "--model.target=mean_colour",
    "downsized": "--model.target=downsized",
    "block": "--model.masking=block",
    "grid": "--model.masking=grid",
    "mask tokens": "--model.encoder_mask_tokens=true",
    "one block": "--model.decoder_depth=1",
    "fixed crop": "--augment.crop=fixed",
    "no crop": "--augment.crop=none",
    "vit": f"{NO_DECODER} --model.mask_ratio=0.5 --model.decoys=0.1 --model.target=mean_colour",
    "beit": f"{NO_DECODER} --model.mask_ratio=0.4 --model.masking=block --model.target=raw",
    "untrained": "--train.steps=1 --optim.lr=1e-9",
}


def run(data: str, labelled: str, test: str, out: str, steps: int = 500) -> dict[str, Any]:
    """The quick probe's top-1 after each change, with one seed.

    Args:
        data: The images to pretrain on.
        labelled: Class folders to probe on.
        test: Class folders to score on.
        out: The folder for the runs and their figures.
        steps: Of 128 images, in each run.
    """
    runs = [f"{COMMON} --train.steps={steps} {change}" for change in CHANGES.values()]
    results = quality.run(data, labelled, test, out, runs, seeds=(0,), measures=("probe",))
    return {name: rows[0] for name, rows in zip(CHANGES, results.values(), strict=True)}


if __name__ == "__main__":
    publish(auto_cli(run, as_positional=False))
