"""Times contenders in turn, round after round, so that a noisy machine treats them alike.

Each lives in a process of its own, which gives it a peak memory of its own.
"""

import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any

import torch

from vit.runtime.allocator import keeping_freed_memory
from vit.runtime.device import device_name
from vit.train.speed import peak_memory, seconds_for

Work = Callable[[], object]
OURS = "vitmae"


def race(
    builders: Mapping[str, Callable[[], Work]],
    items: int,
    device: torch.device,
    rounds: int,
    repeats: int = 1,
    warm_ups: int = 3,
) -> dict[str, Any]:
    """`builders` make each contender's work, a call of which handles `items` items."""
    context = multiprocessing.get_context("spawn")
    lines, started = {}, {}

    def ask(name: str, request: int | None) -> Any:
        lines[name].send(request)
        return lines[name].recv()

    with ExitStack() as cleanup:
        for name, build in builders.items():
            lines[name], far_end = context.Pipe()
            process = context.Process(target=_serve, args=(build, device, warm_ups, far_end))
            process.start()
            cleanup.callback(process.kill)
            cleanup.callback(process.join, 10)
            far_end.close()
            if device.type == "cpu":  # on few cores, they would slow each other's start
                started[name] = lines[name].recv()
        started |= {name: line.recv() for name, line in lines.items() if name not in started}
        seconds: dict[str, list[float]] = {name: [] for name in builders}
        for _ in range(rounds):
            for name in builders:
                seconds[name].append(ask(name, repeats))
        memory = {name: ask(name, None) for name in builders}

    results = {}
    for name, times in seconds.items():
        results[name] = {"per_s": round(items / statistics.median(times), 2)}
        for ours in (n for n in builders if n.startswith(OURS) and not name.startswith(OURS)):
            ratios = [theirs / own for theirs, own in zip(times, seconds[ours], strict=True)]
            lead, low, high = (round(f(ratios), 3) for f in (statistics.median, min, max))
            results[name][f"lead of {ours}"] = f"{lead} ({low} to {high})"
        results[name] |= {
            "peak_memory_gb": round(memory[name] / 1e9, 2),
            "warm_up_seconds": round(started[name], 1),
        }
    return {"device": device_name(device), "torch": torch.__version__, "contenders": results}


def _serve(
    build: Callable[[], Work], device: torch.device, warm_ups: int, line: Connection
) -> None:
    work = build()
    line.send(sum(seconds_for(work, device) for _ in range(warm_ups)))
    while repeats := line.recv():
        seconds = seconds_for(work, device, repeats)
        time.sleep(0.05)  # until our threads stop spinning
        line.send(seconds)
    line.send(peak_memory(device))


_held = ExitStack()


def keep_freed_memory() -> None:
    """Give this process the allocator settings that vitmae's own calls run under."""
    _held.enter_context(keeping_freed_memory())


def publish(results: dict[str, Any]) -> None:
    print(json.dumps(results, indent=2))
