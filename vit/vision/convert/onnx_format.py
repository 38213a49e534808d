"""This module writes ONNX graphs, with a batch of any size."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from vit.errors import require
from vit.vision.config import Pool
from vit.vision.heads import Classifier, Encoder, encoder_of
from vit.vision.model import ViT

from .loading import encoder_for_features
from .state_dict import with_plain_positions

MAX_BYTES = 2**31 - 2**24  # protobuf's limit on one file, less room for the graph


class _WithFeatures(nn.Module):
    def __init__(self, encoder: ViT, pool: Pool) -> None:
        super().__init__()
        self.encoder, self.pool = encoder, pool

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.encoder(images)
        patches = tokens[:, self.encoder.num_prefix_tokens :]
        return patches.mean(dim=1) if self.pool == "mean" else tokens[:, 0], tokens


def write(model: Encoder, path: Path) -> None:
    """The input `images` is normalised float32 [B, C, H, W]; the metadata says how."""
    require(find_spec("onnxscript"), "ONNX export needs one more package: pip install onnxscript")
    encoder, pool = encoder_for_features(model)
    model = with_plain_positions(model if isinstance(model, Classifier) else encoder)
    config = encoder_of(model).config
    classifies = isinstance(model, Classifier)
    is_regression = isinstance(model, Classifier) and model.config.task == "regression"
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _quiet("torch.onnx"):
        program = torch.onnx.export(
            (model if classifies else _WithFeatures(encoder_of(model), pool)).eval(),
            (torch.zeros(2, config.channels, *config.image_size),),
            input_names=["images"],
            output_names=["values" if is_regression else "logits"]
            if classifies
            else ["features", "tokens"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props["vitmae"] = json.dumps(asdict(model.config))
    program.save(path, external_data=sum(p.nbytes for p in model.parameters()) > MAX_BYTES)


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
