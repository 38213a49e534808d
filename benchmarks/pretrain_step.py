"""The MAE training step against transformers': python -m benchmarks.pretrain_step --help"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jsonargparse import auto_cli

from mae.bench import timed_step
from mae.config import MAEConfig
from mae.settings import PretrainConfig
from vit.runtime.config import Precision
from vit.runtime.device import autocast, pick_device, pick_precision
from vit.train.config import TrainConfig
from vit.train.speed import measured_peak_flops, seconds_for
from vitmae.settings import resolve

from .race import OURS, Work, keep_freed_memory, publish, race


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


def update_seconds(settings: PretrainConfig, train: TrainConfig) -> float:
    """What the recipe's own optimiser adds to a step with AdamW."""
    small, seconds = replace(train, batch_size=2, micro_batch=2, compile=False), []
    for optim in (settings.optim, None):
        step = timed_step(settings.model.mae(), small, optim)
        seconds.append(min(seconds_for(step, step.device) for _ in range(4)))
    return round(seconds[0] - seconds[1], 3)


def run(
    recipe: str = "mae-base",
    fast: str | None = None,
    peers: tuple[str, ...] | None = None,
    batch_size: int | None = None,
    precision: Precision = "auto",
    rounds: int = 7,
    compile: bool = True,
) -> dict[str, Any]:
    """Images a second in a training step with AdamW, at full image size, with no data loading.

    Args:
        recipe: The one whose model is timed.
        fast: A second recipe, whose model we alone have.
        peers: Of eager, tuned, compiled and tuned+compiled. Tuning is for a CPU.
        batch_size: 256 on a GPU and 16 on a CPU, by default.
        precision: For all contenders.
        rounds: Turns that each contender takes.
        compile: Compile our blocks, and by default add the compiled peers.
    """
    device = pick_device()
    on_gpu = device.type == "cuda"
    size, precision = batch_size or (256 if on_gpu else 16), pick_precision(precision, device)
    train = TrainConfig(batch_size=size, micro_batch=size, precision=precision, compile=compile)
    ours = {OURS: recipe} | ({f"{OURS}, fast": fast} if fast else {})
    unused = {"data": "unused", "out": "unwritten"}
    settings = {name: resolve(PretrainConfig, chosen, unused) for name, chosen in ours.items()}
    models = {name: chosen.model.mae() for name, chosen in settings.items()}
    builders: dict[str, Callable[[], Work]] = {
        name: partial(timed_step, model, train) for name, model in models.items()
    }
    compiled_peers = ["compiled"] + ["tuned+compiled"] * (not on_gpu)
    for kind in peers or ["eager"] + compiled_peers * compile:
        how = "tuned" in kind, "compiled" in kind
        builders[f"transformers, {kind}"] = partial(transformers_step, models[OURS], train, *how)
    ceiling = measured_peak_flops(device, precision)
    results = race(builders, size, device, rounds, repeats=10 if on_gpu else 1)
    ceiling = max(ceiling, measured_peak_flops(device, precision))
    for name, figures in results["contenders"].items():
        flops = models.get(name, models[OURS]).training_flops
        figures["mfu"] = round(figures["per_s"] * flops / ceiling, 3)
        if name in settings and settings[name].optim.name != "adamw":
            figures["its_optimiser_adds_seconds"] = update_seconds(settings[name], train)
    setting = {"recipe": recipe, "batch_size": size, "precision": precision}
    return setting | {"peak_tflops": round(ceiling / 1e12, 3)} | results


if __name__ == "__main__":
    publish(auto_cli(run))
