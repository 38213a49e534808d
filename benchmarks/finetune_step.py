"""The fine-tuning step against timm's: python -m benchmarks.finetune_step --help"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jsonargparse import auto_cli

from vit.runtime.config import Precision
from vit.runtime.device import autocast, pick_device, pick_precision
from vit.train.speed import TimedStep
from vit.vision.downstream.finetuning import build_task
from vit.vision.downstream.settings import FinetuneConfig
from vitmae.settings import resolve

from .photos import write_jpegs
from .race import OURS, Work, keep_freed_memory, publish, race

CLASSES = 1000


def our_step(config: FinetuneConfig) -> Work:
    task = build_task(config)
    task.model.head = torch.nn.Linear(task.model.head.in_features, CLASSES)
    return TimedStep(task, config.train)


def timm_step(config: FinetuneConfig, tuned: bool, compiled: bool) -> Work:
    """Always with fused AdamW. `tuned` lends it our own tricks for a CPU."""
    import timm
    from timm.data import Mixup
    from timm.loss import SoftTargetCrossEntropy
    from timm.optim import param_groups_layer_decay

    if tuned:
        keep_freed_memory()
        timm.layers.set_fused_attn(False)
    device, shape = pick_device(), config.model.encoder()
    peer = timm.models.VisionTransformer(
        shape.image_size,
        shape.patch_size,
        num_classes=CLASSES,
        global_pool="avg",
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        drop_path_rate=config.model.drop_path,
    ).to(device)
    groups = param_groups_layer_decay(peer, layer_decay=config.model.layer_decay)
    optimizer = torch.optim.AdamW(groups, 1e-4, fused=True)
    if compiled:
        # Whole, since each block's own drop-path rate would give it a graph of its own anyway.
        peer.compile(dynamic=False)
    mix = Mixup(0.8, 1.0, num_classes=CLASSES)
    images = torch.randn(config.train.batch_size, 3, *shape.image_size, device=device)
    labels = torch.randint(CLASSES, (len(images),), device=device)

    def step() -> None:
        mixed, targets = mix(images.clone(), labels)
        with autocast(device, config.train.precision):
            loss = SoftTargetCrossEntropy()(peer(mixed), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def run(
    recipe: str = "finetune-base",
    batch_size: int | None = None,
    precision: Precision = "auto",
    rounds: int = 7,
    compile: bool = True,
    compiled_peer: bool = True,
) -> dict[str, Any]:
    """Images a second in a fine-tuning step, with mixing but no data loading.

    Args:
        recipe: The one whose model is timed.
        batch_size: 128 on a GPU and 16 on a CPU, by default.
        precision: For all contenders.
        rounds: Turns that each contender takes.
        compile: Compile our blocks.
        compiled_peer: Add a compiled peer, which takes minutes to start.
    """
    device = pick_device()
    on_gpu = device.type == "cuda"
    size, precision = batch_size or (128 if on_gpu else 16), pick_precision(precision, device)
    train = {"batch_size": size, "micro_batch": size, "precision": precision, "compile": compile}
    with TemporaryDirectory() as scratch:
        data = write_jpegs(Path(scratch), size)
        settings = resolve(
            FinetuneConfig, recipe, {"data": data, "out": "unwritten", "train": train}
        )
        builders: dict[str, Callable[[], Work]] = {
            OURS: partial(our_step, settings),
            "timm": partial(timm_step, settings, False, False),
        }
        if not on_gpu:
            builders["timm, tuned"] = partial(timm_step, settings, True, False)
        if compile and compiled_peer:
            builders["timm, compiled"] = partial(timm_step, settings, not on_gpu, True)
        results = race(builders, size, device, rounds, repeats=10 if on_gpu else 1)
    return {"recipe": recipe, "batch_size": size, "precision": precision} | results


if __name__ == "__main__":
    publish(auto_cli(run))
