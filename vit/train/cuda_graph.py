"""Records a forward and backward pass as a CUDA graph.

A ViT-B pass launches over a thousand kernels. From Python that takes longer than an H100 needs to
run them on 256 images; a graph launches them all at once.
"""

from collections.abc import Callable

import torch

from vit.data.dataset import Tensors

PASSES_BEFORE_RECORDING = 2  # these compile, choose kernels and create the gradients


class CUDAGraph:
    """Wraps `work`, for batches of one shape.

    All effects of `work` must be in-place writes to device tensors that outlive it.
    """

    def __init__(self, work: Callable[[Tensors], None]) -> None:
        self.work = work
        self._passes = 0
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: Tensors = {}

    def __call__(self, batch: Tensors) -> None:
        self._passes += 1
        if self._passes <= PASSES_BEFORE_RECORDING:
            self.work(batch)
            return
        if not self._inputs:
            self._inputs = {name: tensor.clone() for name, tensor in batch.items()}
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self.work(self._inputs)
        for name, tensor in batch.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
