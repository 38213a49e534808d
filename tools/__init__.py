"""Every `vitmae` command is a Python call here. Importing this package does not import torch."""

import lazy_loader

import mae  # noqa: F401 (these register the built-in kinds of model)
import vit.igpt
import vit.text  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
