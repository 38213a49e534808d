"""A model marks the work outside its blocks that is worth compiling."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


class CompileRegion(nn.Module):
    """This calls the function that it is given. Compiling the module compiles that call."""

    def forward(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return function(*arguments)
