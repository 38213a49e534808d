"""This module captures a forward and backward pass as a CUDA graph.

A ViT-B pass launches over a thousand kernels. From Python that takes longer than an H100 needs to
run them on 256 images; a graph launches them all at once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vit.torch_private import tree_leaves, tree_map_only

CALLS_BEFORE_CAPTURE = 2  # these compile, choose kernels and create the gradients


class CUDAGraph:
    """This wraps `work`. A batch unlike the captured one is run in the ordinary way.

    All effects of `work` must be in-place writes to device tensors that outlive it.
    """

    def __init__(self, work: Callable[[Any], None]) -> None:
        self.work = work
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: Any = None

    def __call__(self, batch: Any) -> None:
        self._calls += 1
        if self._calls <= CALLS_BEFORE_CAPTURE:
            self.work(batch)
            return
        if self._inputs is None:
            self._inputs = tree_map_only(Tensor, Tensor.clone, batch)
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self.work(self._inputs)
        if _signature(batch) != _signature(self._inputs):
            self.work(batch)
            return
        for captured, tensor in zip(tree_leaves(self._inputs), tree_leaves(batch), strict=True):
            if isinstance(tensor, Tensor):
                captured.copy_(tensor)
        self._graph.replay()


def _signature(batch: Any) -> list[Any]:
    return [leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(batch)]
