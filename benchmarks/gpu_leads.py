"""These measure ideas for the GPU that training does not use, because none has run on a GPU yet.

They are parts of the GPU check. With no GPU, they run at a small size.
"""

import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torchvision.ops import roi_align

import vitmae
from mae.bench import timed_step
from mae.config import MAEConfig
from mae.settings import PretrainConfig
from mae.task import build_task
from vit.runtime.device import pick_device, synchronize
from vit.text.loss import token_loss
from vit.train.config import TrainConfig
from vit.train.speed import seconds_for
from vit.train.task import Task
from vitmae.settings import resolve

from .race import OURS, Work, race

ON_GPU = torch.cuda.is_available()
BATCH_SIZE, ROUNDS = (256, 5) if ON_GPU else (4, 1)
TRAIN = TrainConfig(batch_size=BATCH_SIZE, micro_batch=BATCH_SIZE, precision="bf16", compile=ON_GPU)


def settings_of(variety: str, **given: Any) -> PretrainConfig:
    recipe = f"mae-{'base' if ON_GPU else 'cifar'}{variety}"
    return resolve(PretrainConfig, recipe, {"data": "unused", "out": "unwritten"} | given)


def with_bf16_residuals(task: Task) -> Task:
    for block in task.blocks():
        block.register_forward_pre_hook(lambda _, inputs: (inputs[0].bfloat16(), *inputs[1:]))
    return task


def variant(model: MAEConfig, name: str = "", graph: bool = True) -> Work:
    if name == "max-autotune":
        torch._inductor.config.max_autotune = True
    step = timed_step(model, replace(TRAIN, cuda_graph=graph))
    if name == "bf16 residuals":
        with_bf16_residuals(step.stepper.task)
    return step


def step_variants() -> dict[str, Any]:
    """Race the step against one with a bf16 residual stream, and one with tuned kernels."""
    model = settings_of("").model.mae()
    builders = {
        name: partial(variant, model, name) for name in (OURS, "bf16 residuals", "max-autotune")
    }
    return race(builders, BATCH_SIZE, pick_device(), ROUNDS, repeats=2 * ROUNDS)


def residual_loss_curves(data: str) -> dict[str, list[float]]:
    train = {
        "steps": 200 if ON_GPU else 2,
        "batch_size": BATCH_SIZE,
        "precision": "bf16",
        "log_every": 20,
    }
    curves = {}
    for name, change in (("fp32", lambda task: task), ("bf16", with_bf16_residuals)):
        with TemporaryDirectory() as out:
            torch.manual_seed(0)
            task = change(build_task(settings_of("", data=data, out=out)))
            run = vitmae.train(task, out=out, devices=1, train=train, optim={"lr": 3e-4})
            curves[name] = [round(row["loss"], 4) for row in run.history if "loss" in row]
    return curves


def growth_graphs() -> dict[str, Any]:
    """Give what a CUDA graph for each stage of the fast recipe would gain."""
    settings, results = settings_of("-fast"), {}
    for share, _ in settings.augment.growth:
        stage = settings.model.mae().scaled(share)
        builders = {OURS: partial(variant, stage, graph=False), "graph": partial(variant, stage)}
        results[str(share)] = race(builders, BATCH_SIZE, pick_device(), ROUNDS, repeats=2 * ROUNDS)
    return results


def host_time() -> dict[str, float]:
    """Give the milliseconds in which Python launches a step, also under DDP."""
    model, device, results = settings_of("").model.mae(), pick_device(), {}
    with TemporaryDirectory() as scratch:
        place = Path(scratch, "rendezvous").as_uri()
        dist.init_process_group("nccl" if ON_GPU else "gloo", place, rank=0, world_size=1)
        for name in ("graph", "plain", "ddp"):
            step = timed_step(model, replace(TRAIN, cuda_graph=name == "graph"))
            if name == "ddp":
                step.stepper.ddp = DistributedDataParallel(
                    step.stepper.task, gradient_as_bucket_view=True
                )
            seconds = []
            for _ in range(4 + ROUNDS):
                synchronize(device)
                start = time.perf_counter()
                step()
                seconds.append(time.perf_counter() - start)
            results[name] = round(1000 * statistics.median(seconds[4:]), 1)
            step.undo.close()
        dist.destroy_process_group()
    return results


def device_crops() -> dict[str, int]:
    """Give the crops a second from decoded 256 × 342 px images, with their copy to the device."""
    device = pick_device()
    images = torch.randint(256, (BATCH_SIZE, 3, 256, 342), dtype=torch.uint8, pin_memory=ON_GPU)
    boxes = torch.tensor([[n, 40, 20, 290, 230] for n in range(BATCH_SIZE)], device=device).float()

    def crop() -> None:
        roi_align(images.to(device, non_blocking=True).float(), boxes, 224, aligned=True)

    return {"per_s": round(BATCH_SIZE / min(seconds_for(crop, device) for _ in range(2 * ROUNDS)))}


def padded_vocabulary() -> dict[int, float]:
    """Give the milliseconds of GPT-2's loss and its gradient, with and without padding to 64."""
    device, results = pick_device(), {}
    states = torch.randn(BATCH_SIZE * 32, 768, device=device, requires_grad=True)
    labels = torch.randint(50_257, states.shape[:1], device=device)

    def step(weight: torch.Tensor) -> None:
        with torch.autocast(device.type, torch.bfloat16):
            loss = token_loss(states, weight, labels)
        loss.backward()

    for size in (50_257, 50_304):
        work = partial(step, torch.randn(size, 768, device=device, requires_grad=True))
        results[size] = round(1000 * min(seconds_for(work, device) for _ in range(2 * ROUNDS)), 2)
    return results
