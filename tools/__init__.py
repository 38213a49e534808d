"""Every `vitmae` command as a Python call. Importing this package does not import torch."""

from vit.errors import Stopped as Stopped
from vit.errors import UserError as UserError

from .demo_run import demo as demo
from .inference import evaluate as evaluate
from .inference import load as load
from .inference import reconstruct as reconstruct
from .measuring import bench as bench
from .settings import list_recipes as list_recipes
from .training import pretrain as pretrain
