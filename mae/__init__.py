"""This package is the masked autoencoder of He et al. (2021)."""

import lazy_loader

from vit.store.registry import KINDS, register_format, register_kind
from vit.vision import EXPORTERS

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


register_kind(
    "mae",
    "mae.convert:from_stored",
    "mae.task:evaluate",
    EXPORTERS | {"hf-mae": "mae.convert:write_transformers"},
    "mae.inpaint:reconstruct",
)
for kind in ("mae", "encoder", "classifier"):
    KINDS[kind].exporters["mae"] = "mae.convert:write_official"
register_format(
    lambda stored: any(name.endswith("decoder_pred.weight") for name in stored.tensors),
    "mae.convert:read_official",
)
register_format(
    lambda stored: stored.config.get("model_type") == "vit_mae", "mae.convert:read_transformers"
)
