"""`vitmae bench` times the pretraining step."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mae.settings import PretrainConfig
from vit.console import log
from vit.runtime.config import Device, Precision

from ..settings import resolve


def bench(
    config: str | Path = "mae-base",
    batch_size: int | None = None,
    precision: Precision = "auto",
    compile: bool = True,
    device: Device = "auto",
) -> dict[str, Any]:
    """Time the pretraining step on this machine, with no data loading.

    Args:
        config: The recipe or YAML file whose model is timed.
        batch_size: Images in the step. By default, the micro-batch that training would use.
        precision: auto is what training would use.
        compile: Compile the blocks first, as a long run does. It takes about a minute.
        device: auto takes a GPU if there is one.
    """
    settings = resolve(PretrainConfig, config, {"data": "unused", "out": "unwritten"})
    train = replace(settings.train, precision=precision, compile=compile, device=device)
    if batch_size is not None:
        train = replace(train, batch_size=batch_size, micro_batch=batch_size)
    if settings.augment.growth:  # as in training
        train = replace(train, cuda_graph=False)
    import mae.bench

    init = mae.load(settings.init).config if settings.init else None
    if settings.optim.name == "muon":
        log("With AdamW in place of Muon, whose cost a whole batch shares.")
    log("Compiling, then timing." if compile else "Timing.")
    return mae.bench.bench(settings.model.mae(init), train)
