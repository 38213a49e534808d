"""These public names come from the training loop."""

from vit.train.start import Result
from vit.train.task import Task

__all__ = ["Result", "Task"]
