"""This module loads a language model from our own files, or from transformers' GPT-2 or BERT."""

from dataclasses import asdict, replace
from typing import Any

from vit.data.dataset import Tensors
from vit.errors import UserError, require
from vit.store.keys import fuse_qkv, renamed
from vit.store.names import VOCABULARY
from vit.store.stored import Stored

from .config import KIND, LanguageConfig
from .model import LanguageModel
from .vocabulary import END, MASK, START, Vocabulary

ACTIVATIONS: dict[str, Any] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
}
# Settings that must have these values, which are also their defaults.
FIXED = {
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "position_embedding_type": "absolute",
}
# Patterns in their names, and our words for them; None drops the tensor.
GPT2_NAMES = {
    r"^transformer\.": "",
    r"\.attn\.(masked_)?bias$|^lm_head": None,
    "^wte": "embedding",
    r"^wpe\.weight": "positions",
    "^ln_f": "norm",
    r"^h\.": "blocks.",
    "ln_": "norm",
    "c_attn": "qkv",
    r"attn\.c_proj": "attn.proj",
    "c_fc": "fc1",
    "c_proj": "fc2",
}
BERT_NAMES = {
    r"pooler|seq_relationship|position_ids|predictions\.decoder": None,
    "gamma$": "weight",
    "beta$": "bias",
    r"^bert\.embeddings\.word_embeddings": "embedding",
    r"^bert\.embeddings\.position_embeddings\.weight": "positions",
    r"^bert\.embeddings\.LayerNorm": "norm",
    r"^bert\.encoder\.layer": "blocks",
    r"attention\.self": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"output\.LayerNorm": "norm2",
    r"^cls\.predictions\.": "",
    r"^transform\.dense": "head.0",
    r"^transform\.LayerNorm": "head.2",
}


def read_transformers(stored: Stored) -> Stored:
    require_plain_attention(stored)
    is_tied = stored.config.get("tie_word_embeddings", True)
    require(is_tied, f"{stored.name} needs tie_word_embeddings to be True.")
    try:
        config, tensors = READERS[stored.config["model_type"]](stored.config, stored.tensors)
    except KeyError as error:
        raise UserError(
            f"{stored.name} is not supported: it lacks or differs in {error}."
        ) from None
    description = {"kind": KIND, "language_model": asdict(config)}
    return replace(stored, config=description, tensors=tensors, origin=stored.fingerprint())


def from_stored(stored: Stored) -> LanguageModel:
    name = stored.name
    require(stored.config["kind"] == KIND, f"{name} is not a GPT-2, a BERT or a `train-lm` model.")
    require(VOCABULARY in stored.files, f"{name} lacks its {VOCABULARY}.")
    vocabulary = Vocabulary(stored.files[VOCABULARY], name)
    config = LanguageConfig(**stored.config["language_model"])
    needed = {START, END, MASK} if config.is_masked else set()
    fits = len(vocabulary) <= config.vocabulary and needed <= vocabulary.special_tokens.keys()
    require(fits, f"The {VOCABULARY} of {name} belongs to another model.")
    return stored.build(lambda: LanguageModel(config, vocabulary))


def require_plain_attention(stored: Stored) -> None:
    for key, value in FIXED.items():
        require(stored.config.get(key, value) == value, f"{stored.name} needs {key} to be {value}.")


def gpt2_shape(theirs: dict[str, Any]) -> dict[str, Any]:
    return {
        "width": theirs["n_embd"],
        "depth": theirs["n_layer"],
        "heads": theirs["n_head"],
        "mlp_ratio": (theirs.get("n_inner") or 4 * theirs["n_embd"]) / theirs["n_embd"],
        "norm_eps": theirs["layer_norm_epsilon"],
        "activation": ACTIVATIONS[theirs["activation_function"]],
    }


def gpt2_tensors(tensors: Tensors) -> Tensors:
    return {
        name: tensor.T.contiguous() if name.startswith("blocks") and tensor.ndim == 2 else tensor
        for name, tensor in renamed(tensors, GPT2_NAMES).items()
    }


def _read_gpt2(theirs: dict[str, Any], tensors: Tensors) -> tuple[LanguageConfig, Tensors]:
    config = LanguageConfig(
        **gpt2_shape(theirs),
        dropout=theirs["resid_pdrop"],
        positions="learned",
        vocabulary=theirs["vocab_size"],
        context=theirs["n_positions"],
    )
    return config, gpt2_tensors(tensors)


def _read_bert(theirs: dict[str, Any], tensors: Tensors) -> tuple[LanguageConfig, Tensors]:
    require(
        theirs["hidden_act"] == "gelu" and not theirs.get("is_decoder"),
        "Only a BERT with hidden_act gelu, and that is no decoder, is supported.",
    )
    config = LanguageConfig(
        objective="masked",
        width=theirs["hidden_size"],
        depth=theirs["num_hidden_layers"],
        heads=theirs["num_attention_heads"],
        mlp_ratio=theirs["intermediate_size"] / theirs["hidden_size"],
        norm="post",
        norm_eps=theirs["layer_norm_eps"],
        dropout=theirs["hidden_dropout_prob"],
        positions="learned",
        vocabulary=theirs["vocab_size"],
        context=theirs["max_position_embeddings"],
    )
    ours = renamed(tensors, BERT_NAMES)
    require("bias" in ours, "This BERT has no masked-language head.")
    # All text is the first segment here, so that segment's embedding joins the positions.
    segments = ours.pop("bert.embeddings.token_type_embeddings.weight")
    ours["positions"] = ours["positions"] + segments[0]
    return config, fuse_qkv(ours)


READERS = {"gpt2": _read_gpt2, "bert": _read_bert}
