from .config import MAEConfig as MAEConfig
from .convert import load as load
from .masking import random_order as random_order
from .model import MAE as MAE
from .settings import PretrainConfig as PretrainConfig
from .task import pretrain as pretrain
