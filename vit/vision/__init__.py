"""This package has the Vision Transformer and its images. Importing it registers their kinds."""

from vit.store.registry import register_format, register_kind

EXPORTERS = {
    "timm": "vit.vision.convert.timm_format:write",
    "hf": "vit.vision.convert.dinov2:write",
    "onnx": "vit.vision.convert.onnx_format:write",
}

register_kind("encoder", "vit.vision.convert.loading:encoder_from", exporters=EXPORTERS)
register_kind(
    "classifier",
    load="vit.vision.convert.loading:classifier_from",
    evaluate="vit.vision.downstream.task:evaluate",
    exporters=EXPORTERS,
)
register_format(
    lambda stored: "model_type" not in stored.config, "vit.vision.convert.state_dict:read"
)
register_format(
    lambda stored: "architecture" in stored.config, "vit.vision.convert.timm_format:read"
)
register_format(  # of BEiTs, only the plain kind that we write
    lambda stored: stored.config.get("model_type") in ("vit", "deit", "beit"),
    "vit.vision.convert.hf:read",
)


register_format(
    lambda stored: stored.config.get("model_type") in ("dinov2", "dinov2_with_registers"),
    "vit.vision.convert.dinov2:read",
)
