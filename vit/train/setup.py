"""Fits a task to the hardware: settles every `auto`, and builds the stepper."""

from dataclasses import dataclass

from ..errors import require
from .accelerate import checkpoint_blocks, compile_task, should_compile
from .config import OptimConfig, Precision, TrainConfig
from .distributed import World
from .hardware import (
    activation_bytes,
    device_name,
    keep_freed_memory,
    pick_micro_batch,
    pick_precision,
    pick_workers,
)
from .plan import Draw, Plan, accumulation_for
from .step import Stepper
from .task import Task


@dataclass(frozen=True)
class Layout:
    device: str
    ranks: int
    precision: Precision
    micro_batch: int
    accumulation: int
    workers: int
    compiled: bool
    cuda_graph: bool

    def __str__(self) -> str:
        return (
            f"{self.ranks} × {self.device}, {self.precision}, "
            f"{'compiled' if self.compiled else 'not compiled'}, "
            f"{'CUDA graph, ' if self.cuda_graph else ''}micro-batch {self.micro_batch}, "
            f"accumulation {self.accumulation}, {self.workers} loader workers"
        )


def set_up(
    task: Task, plan: Plan, train: TrainConfig, optim: OptimConfig, steps: int, world: World
) -> tuple[Stepper, Layout]:
    require(
        train.batch_size >= world.size,
        f"A batch of {train.batch_size} cannot be shared among {world.size} devices.",
    )
    device, share = world.device, -(-train.batch_size // world.size)
    precision = pick_precision(train.precision, device)
    keep_freed_memory()
    task.to(device)

    # Recomputed activations still cost memory traffic, so they count towards compiling.
    traffic = kept = activation_bytes(task, device, precision) // plan.size(0)
    if train.checkpoint_activations:
        checkpoint_blocks(task)
        # Twice that, for the gradients.
        kept = 2 * activation_bytes(task, device, precision) // plan.size(0)
    micro_batch = min(world.gather(train.micro_batch or pick_micro_batch(task, device, kept)))
    accumulation = accumulation_for(train.batch_size, world.size, micro_batch)
    # Kernels for changing shapes take a minute to compile, and are hardly faster on a CPU.
    is_static = plan.shapes != "many"
    compiled = should_compile(train.compile, device, traffic * share * steps * is_static)
    if compiled:
        compile_task(task, is_static)

    sizes = {len(piece) for piece in Draw.of(range(train.batch_size)).split(accumulation)}
    # DDP and recomputation both run host code in the midst of a pass, which a graph cannot hold.
    recordable = world.size == len(sizes) == 1 and not train.checkpoint_activations
    recordable &= plan.shapes == "one"

    layout = Layout(
        device=device_name(device),
        ranks=world.size,
        precision=precision,
        micro_batch=-(-share // accumulation),
        accumulation=accumulation,
        workers=pick_workers(train.workers, device, world.local_size),
        compiled=compiled,
        cuda_graph=train.cuda_graph and recordable and device.type == "cuda",
    )
    return Stepper(task, optim, precision, train.batch_size, world, layout.cuda_graph), layout
