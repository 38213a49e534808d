"""The default micro-batch is the largest whose activations fit on the device."""

from contextlib import ExitStack
from typing import Any

import torch

from vit.data.dataset import Indices, to_device
from vit.runtime.config import Precision
from vit.runtime.device import autocast
from vit.torch_private import tree_leaves

from .task import Task, unpack_loss

CPU_ACTIVATION_BYTES = 2**31  # larger micro-batches are no faster on a CPU
GPU_ACTIVATION_SHARE = 0.6  # of the free memory; the rest is for temporaries and fragmentation
BLOCK_WORKING_SPACE = 12  # times its output: what even a frozen or recomputed block needs
TRAINING_BYTES_PER_PARAMETER = 16  # a gradient, two Adam moments and working copies


def activation_bytes(
    task: Task, device: torch.device, precision: Precision, sum_names: set[str]
) -> int:
    """Measure what one more copy of the first sample adds to the memory of a micro-batch.

    The names of the task's own sums are added to `sum_names`.
    """

    def needed_for(samples: int) -> int:
        kept: dict[int, torch.UntypedStorage] = {}
        outputs = [0]

        def keep(tensor: torch.Tensor) -> Any:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        def note(_: object, __: object, output: Any) -> None:
            outputs.append(sum(t.nbytes for t in tree_leaves(output) if torch.is_tensor(t)))

        batch = task.data.load(Indices.of([0] * samples)).tensors
        with ExitStack() as hooks, autocast(device, precision):
            hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x))
            for block in task.blocks():
                hooks.enter_context(block.register_forward_hook(note))
            sum_names.update(unpack_loss(task(to_device(batch, device)))[2])
        return sum(s.nbytes() for s in kept.values()) + BLOCK_WORKING_SPACE * max(outputs)

    # The trial must leave no trace in running statistics, or in a teacher that the task updates.
    untrained = [*task.buffers(), *(p.detach() for p in task.parameters() if not p.requires_grad)]
    before = [tensor.to("cpu", copy=True) for tensor in untrained]
    extra = needed_for(4) - needed_for(2)
    for tensor, old in zip(untrained, before, strict=True):
        tensor.copy_(old)
    return max(extra // 2, 1)


def pick_micro_batch(task: Task, device: torch.device, bytes_each: int) -> int:
    """Return the largest power of two whose activations fit."""
    budget: float = CPU_ACTIVATION_BYTES
    if device.type == "cuda":
        torch.cuda.empty_cache()
        trained = sum(p.numel() for p in task.parameters() if p.requires_grad)
        free = torch.cuda.mem_get_info(device)[0] - TRAINING_BYTES_PER_PARAMETER * trained
        budget = GPU_ACTIVATION_SHARE * free
    return min(2 ** (max(int(budget / bytes_each), 2).bit_length() - 1), task.max_micro_batch)
