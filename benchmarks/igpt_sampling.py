"""This times iGPT's sampling against transformers': python -m benchmarks.igpt_sampling --help"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from jsonargparse import auto_cli

import vitmae
from vit.core.inference import optimize_for_inference
from vit.runtime.device import pick_device

from .race import OURS, Work, keep_freed_memory, publish, race

SIDE, COLOURS = 32, 512


def our_sampling(folder: Path, images: int, shown: int, drawn: int) -> Work:
    keep_freed_memory()
    model = optimize_for_inference(vitmae.load(folder), pick_device(), weights="prepacked")
    pixels = torch.randint(256, (images, 3, SIDE, SIDE), dtype=torch.uint8, device=pick_device())
    hidden = torch.zeros(images, SIDE**2, dtype=torch.bool, device=pixels.device)
    hidden[:, shown : shown + drawn] = True
    return partial(model.fill_in, pixels, hidden)


def their_sampling(folder: Path, images: int, shown: int, drawn: int) -> Work:
    model = transformers.ImageGPTForCausalImageModeling.from_pretrained(folder).to(pick_device())
    tokens = torch.randint(COLOURS, (images, 1 + shown), device=model.device)
    return partial(model.generate, tokens, max_new_tokens=drawn, do_sample=True, top_k=0)


def run(images: int = 4, shown: int = 512, drawn: int = 64, rounds: int = 5) -> dict[str, Any]:
    """Give the pixels drawn a second by iGPT-S with random weights, in fp32.

    Args:
        images: Images that are completed together.
        shown: Pixels that are given.
        drawn: Pixels to draw after those.
        rounds: Turns that each contender takes.
    """
    with TemporaryDirectory() as scratch:
        folder, config = Path(scratch), transformers.ImageGPTConfig()
        transformers.ImageGPTForCausalImageModeling(config).save_pretrained(folder)
        palette = (2 * torch.rand(COLOURS, 3) - 1).tolist()
        transformers.ImageGPTImageProcessor(clusters=palette).save_pretrained(folder)
        contenders = {OURS: our_sampling, "transformers": their_sampling}
        builders = {
            k: partial(build, folder, images, shown, drawn) for k, build in contenders.items()
        }
        return race(builders, images * drawn, pick_device(), rounds, warm_ups=1)


if __name__ == "__main__":
    publish(auto_cli(run))
