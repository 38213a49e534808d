"""Every `vitmae` command as a Python call. Importing this package does not import torch."""

from vit.errors import Stopped as Stopped
from vit.errors import UserError as UserError

from .commands.bench import bench as bench
from .commands.datasets import check as check
from .commands.datasets import pack as pack
from .commands.demo import demo as demo
from .commands.evaluation import evaluate as evaluate
from .commands.generation import fill_mask as fill_mask
from .commands.generation import generate as generate
from .commands.inference import classify as classify
from .commands.inference import embed as embed
from .commands.models import export as export
from .commands.models import load as load
from .commands.models import load_encoder as load_encoder
from .commands.models import load_language_model as load_language_model
from .commands.models import load_translator as load_translator
from .commands.models import prepare as prepare
from .commands.pictures import align as align
from .commands.pictures import reconstruct as reconstruct
from .commands.pictures import report as report
from .commands.pictures import visualize as visualize
from .commands.training import finetune as finetune
from .commands.training import pretrain as pretrain
from .commands.training import probe as probe
from .commands.training import train_lm as train_lm
from .commands.training import train_translator as train_translator
from .commands.translation import translate as translate
from .commands.translation import translate_file as translate_file
from .settings import list_recipes as list_recipes
