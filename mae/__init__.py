"""The masked autoencoder of He et al. (2021)."""

from vit.lazy import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    {
        "MAE": ".model",
        "MAEConfig": ".config",
        "PretrainConfig": ".settings",
        "load": ".convert",
        "pretrain": ".task",
        "random_order": ".masking",
    },
)
