"""Every `vitmae` command as a Python call. Importing this package does not import torch."""

from vit.errors import Stopped as Stopped
from vit.errors import UserError as UserError

from .datasets import check as check
from .datasets import pack as pack
from .demo_run import demo as demo
from .evaluating import evaluate as evaluate
from .inference import classify as classify
from .inference import embed as embed
from .measuring import bench as bench
from .models import export as export
from .models import load as load
from .models import load_encoder as load_encoder
from .models import load_language_model as load_language_model
from .models import load_translator as load_translator
from .models import prepare as prepare
from .settings import list_recipes as list_recipes
from .showing import align as align
from .showing import reconstruct as reconstruct
from .showing import report as report
from .showing import visualize as visualize
from .training import finetune as finetune
from .training import pretrain as pretrain
from .training import probe as probe
from .training import train_lm as train_lm
from .training import train_translator as train_translator
from .translating import translate as translate
from .translating import translate_file as translate_file
from .writing import fill_mask as fill_mask
from .writing import generate as generate
