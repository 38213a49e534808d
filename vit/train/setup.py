"""This module fits a task to the hardware: it settles every `auto`, and builds the stepper."""

from contextlib import ExitStack
from dataclasses import dataclass

from vit.data.dataset import Indices
from vit.data.samplers import Sampler, accumulation_for
from vit.errors import require
from vit.runtime.allocator import few_cached_kernels, keeping_freed_memory
from vit.runtime.config import Precision
from vit.runtime.device import device_name, pick_precision, pick_workers
from vit.runtime.world import World

from .compile import checkpointed, compiled, should_compile
from .config import OptimConfig, TrainConfig
from .micro_batch import activation_bytes, pick_micro_batch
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
    task: Task,
    sampler: Sampler,
    train: TrainConfig,
    optim: OptimConfig,
    steps: int,
    world: World,
    undo: ExitStack,
) -> tuple[Stepper, Layout]:
    """Closing `undo` takes compilation and activation checkpointing off the task again."""
    require(
        train.batch_size >= world.size,
        f"A batch of {train.batch_size} cannot be shared among {world.size} devices.",
    )
    device, share = world.device, -(-train.batch_size // world.size)
    precision = pick_precision(train.precision, device)
    undo.enter_context(keeping_freed_memory())
    if device.type == "cpu" and sampler.shapes == "many":
        undo.enter_context(few_cached_kernels())
    task.to(device).train()

    sum_names = set[str]()
    # Recomputed activations still cost memory traffic, so they count towards compiling.
    traffic = kept = activation_bytes(task, device, precision, sum_names) // sampler.size(0)
    if train.checkpoint_activations:
        undo.enter_context(checkpointed(task))
        # Twice that, for the gradients.
        kept = 2 * activation_bytes(task, device, precision, sum_names) // sampler.size(0)
    micro_batch = min(world.gather(train.micro_batch or pick_micro_batch(task, device, kept)))
    accumulation = accumulation_for(train.batch_size, world.size, micro_batch)
    # Kernels for changing shapes take a minute to compile, and are hardly faster on a CPU.
    has_few_shapes = sampler.shapes != "many"
    is_compiled = should_compile(train.compile, device, traffic * share * steps * has_few_shapes)
    if is_compiled:
        undo.enter_context(compiled(task, has_few_shapes))

    sizes = {len(piece) for piece in Indices.of(range(train.batch_size)).split(accumulation)}
    # DDP and recomputation both run host code in a micro-batch, which a graph cannot hold.
    can_capture = world.size == len(sizes) == 1 and not train.checkpoint_activations
    can_capture &= sampler.shapes == "one" and task.is_static

    layout = Layout(
        device=device_name(device),
        ranks=world.size,
        precision=precision,
        micro_batch=-(-share // accumulation),
        accumulation=accumulation,
        workers=pick_workers(train.workers, device, world.local_size),
        compiled=is_compiled,
        cuda_graph=train.cuda_graph and can_capture and device.type == "cuda",
    )
    return Stepper(
        task, optim, precision, train.batch_size, world, layout.cuda_graph, sum_names
    ), layout
