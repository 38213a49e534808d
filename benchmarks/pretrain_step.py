"""The MAE training step against transformers': python -m benchmarks.pretrain_step --help"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jsonargparse import auto_cli

from mae.bench import timed_step
from mae.config import MAEConfig, PretrainConfig
from vit.train.config import Precision, TrainConfig
from vit.train.hardware import autocast, keep_freed_memory, pick_device, pick_precision
from vit.train.speed import matrix_ceiling
from vitmae.settings import resolve

from .race import OURS, Work, publish, race


def transformers_mae(model: MAEConfig, attention: str = "sdpa") -> Any:
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    encoder, decoder = model.encoder, model.decoder
    config = ViTMAEConfig(
        hidden_size=encoder.width,
        num_hidden_layers=encoder.depth,
        num_attention_heads=encoder.heads,
        intermediate_size=encoder.mlp_width,
        patch_size=encoder.patch_size,
        image_size=encoder.image_size[0],
        decoder_hidden_size=decoder.width,
        decoder_num_hidden_layers=decoder.depth,
        decoder_num_attention_heads=decoder.heads,
        decoder_intermediate_size=decoder.mlp_width,
        mask_ratio=model.mask_ratio,
        norm_pix_loss=model.target == "normalised",
        attn_implementation=attention,
    )
    return ViTMAEForPreTraining(config)


def transformers_step(model: MAEConfig, train: TrainConfig, tuned: bool, compiled: bool) -> Work:
    """Always with fused AdamW. `tuned` lends it our own tricks for a CPU."""
    device = pick_device(train.device)
    if tuned:
        keep_freed_memory()
    peer = transformers_mae(model, "eager" if tuned else "sdpa").to(device).train()
    if compiled:
        for layer in peer.modules():
            if type(layer).__name__.endswith("Layer"):
                layer.compile(dynamic=False)
    optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, (0.9, 0.95), fused=True)
    images = torch.randn(train.batch_size, 3, *model.encoder.image_size, device=device)

    def step() -> None:
        with autocast(device, train.precision):
            loss = peer(images).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def run(
    recipe: str = "mae-base",
    batch_size: int | None = None,
    precision: Precision = "auto",
    rounds: int = 7,
    compile: bool = True,
) -> dict[str, Any]:
    """Images a second in a training step, with no data loading.

    Args:
        recipe: The one whose model is timed.
        batch_size: 256 on a GPU and 16 on a CPU, by default.
        precision: For all contenders.
        rounds: Turns that each contender takes.
        compile: Compile our blocks, and add a compiled peer.
    """
    device = pick_device()
    on_gpu = device.type == "cuda"
    size, precision = batch_size or (256 if on_gpu else 16), pick_precision(precision, device)
    model = resolve(PretrainConfig, recipe, {"data": "unused", "out": "unused"}).model.mae()
    train = TrainConfig(batch_size=size, micro_batch=size, precision=precision, compile=compile)
    peer = partial(transformers_step, model, train)
    builders: dict[str, Callable[[], Work]] = {
        OURS: partial(timed_step, model, train),
        "transformers": partial(peer, False, False),
    }
    if not on_gpu:
        builders["transformers, tuned"] = partial(peer, True, False)
    if compile:
        builders["transformers, compiled"] = partial(peer, not on_gpu, True)
    ceiling = matrix_ceiling(device, precision)
    results = race(builders, size, device, rounds, repeats=10 if on_gpu else 1)
    ceiling = max(ceiling, matrix_ceiling(device, precision))
    for figures in results["contenders"].values():
        figures["share_of_ceiling"] = round(figures["per_s"] * model.training_flops / ceiling, 3)
    setting = {"recipe": recipe, "batch_size": size, "precision": precision}
    return setting | {"ceiling_tflops": round(ceiling / 1e12, 3)} | results


if __name__ == "__main__":
    publish(auto_cli(run))
