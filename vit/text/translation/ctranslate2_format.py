"""Writes a translator as a CTranslate2 model."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vit.core.attention import Attention
from vit.errors import require
from vit.fields import require_expressible
from vit.store.names import TOKENIZER

from .model import EncoderDecoder
from .translator import Translator

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swiglu": "SWISH"}
EXPRESSIBLE: dict[str, Any] = {"activation": ACTIVATIONS, "positions": ("sincos", "learned")}
EXPRESSIBLE |= dict.fromkeys(("width", "depth", "heads", "mlp_ratio", "norm", "norm_eps"))
EXPRESSIBLE |= dict.fromkeys(("vocabulary", "max_length", "longest_source", "source", "target"))


def write(translator: Translator, folder: Path, int8: bool = False) -> None:
    tokenizer = translator.tokenizer
    write_model(translator.model, tokenizer.pieces(range(len(tokenizer))), folder, int8)
    (folder / TOKENIZER).write_bytes(tokenizer.content)


def write_model(model: EncoderDecoder, pieces: list[str], folder: Path, int8: bool = False) -> None:
    require(find_spec("ctranslate2"), "This export needs a package: pip install ctranslate2")
    from ctranslate2.specs import Activation, TransformerSpec

    config = model.config
    require_expressible(config, "CTranslate2", EXPRESSIBLE)
    spec = TransformerSpec.from_config(
        config.depth,
        config.heads,
        pre_norm=config.norm == "pre",
        activation=Activation[ACTIVATIONS[config.activation]],
        ffn_glu=config.activation == "swiglu",
    )
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = config.norm_eps
    for embedding in (*spec.encoder.embeddings, spec.decoder.embeddings, spec.decoder.projection):
        embedding.weight = model.embedding.weight.detach().numpy()
    _fill_stack(spec.encoder, model.encoder, model.encoder_norm, model.positions)
    _fill_stack(spec.decoder, model.decoder, model.decoder_norm, model.positions)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.validate()
    spec.optimize("int8" if int8 else None)
    folder.mkdir()
    spec.save(str(folder))


def _fill_stack(spec: Any, blocks: Any, final_norm: nn.Module, positions: Tensor) -> None:
    spec.position_encodings.encodings = positions.detach().numpy()
    if isinstance(final_norm, nn.LayerNorm):
        _fill_norm(spec.layer_norm, final_norm)
    for layer, block in zip(spec.layer, blocks, strict=True):
        _fill_attention(layer.self_attention, block.attn, block.norm1)
        if hasattr(block, "cross_attn"):
            _fill_attention(layer.attention, block.cross_attn, block.cross_norm)
        _fill_norm(layer.ffn.layer_norm, block.norm2)
        hidden = block.mlp.fc2.in_features
        _fill_linear(layer.ffn.linear_0, block.mlp.fc1, slice(hidden))
        if hasattr(layer.ffn, "linear_0_noact"):
            _fill_linear(layer.ffn.linear_0_noact, block.mlp.fc1, slice(hidden, None))
        _fill_linear(layer.ffn.linear_1, block.mlp.fc2)


def _fill_attention(spec: Any, attention: Attention, norm: nn.LayerNorm) -> None:
    *inputs, output = spec.linear
    width = attention.proj.in_features
    # Cross-attention has one layer for the queries, and one for the keys and values.
    parts = [slice(None)] if len(inputs) == 1 else [slice(width), slice(width, None)]
    for linear, rows in zip(inputs, parts, strict=True):
        _fill_linear(linear, attention.qkv, rows)
    _fill_linear(output, attention.proj)
    _fill_norm(spec.layer_norm, norm)


def _fill_linear(spec: Any, layer: nn.Linear, rows: slice = slice(None)) -> None:
    spec.weight, spec.bias = (p[rows].detach().numpy() for p in (layer.weight, layer.bias))


def _fill_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = (p.detach().numpy() for p in norm.parameters())
