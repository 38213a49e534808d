"""These public names come from `vit`, and need no torch."""

from vit.errors import Stopped, UserError
from vit.store.registry import register_kind

__all__ = ["Stopped", "UserError", "register_kind"]
