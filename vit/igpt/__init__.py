"""This package is iGPT (Chen et al., 2020). Importing it registers its kind."""

from vit.store.registry import register_format, register_kind

register_kind(
    "igpt",
    load="vit.igpt.convert:from_stored",
    evaluate="vit.igpt.task:evaluate",
    exporters={"onnx": "vit.vision.convert.onnx_format:write"},
    reconstruct="vit.igpt.model:reconstruct",
)
register_format(
    lambda stored: stored.config.get("model_type") == "imagegpt",
    "vit.igpt.convert:read_transformers",
)
