"""These commands run a language model. Torch is imported on call."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vit.errors import require
from vit.inputs import ModelSource
from vit.runtime.config import Device, Precision
from vit.text.lm.config import Sampling

from .models import load_language_model

if TYPE_CHECKING:
    from vit.text.lm.predict import Prediction


def generate(
    model: ModelSource,
    text: str,
    max_tokens: int = 100,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    precision: Precision = "fp32",
    device: Device = "auto",
    memory: int | None = None,
) -> Iterator[str]:
    """Continue a text with a causal language model, piece by piece.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        text: The prompt.
        max_tokens: Most tokens to add.
        temperature: A higher one takes more risks. 0 is greedy.
        top_k: Draw from this many of the likeliest tokens alone.
        top_p: Draw from the fewest tokens that have this probability together.
        seed: Makes the draws repeat.
        precision: auto is faster where the hardware has bf16, and changes some words.
        device: auto takes a GPU if there is one.
        memory: Tokens that a Transformer-XL remembers. By default, as in training.
    """
    require(isinstance(text, str), "Give the text to continue.")
    sampling = Sampling(max_tokens, temperature, top_k, top_p, seed)
    from vit.text.lm import predict

    return predict.generate(
        load_language_model(model, precision, device).with_memory(memory), text, sampling
    )


def fill_mask(
    model: ModelSource, text: str, top: int = 5, device: Device = "auto"
) -> "list[Prediction]":
    """Rank tokens for the [MASK] in a text, with a masked language model.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        text: It has [MASK] once.
        top: How many tokens to rank.
        device: auto takes a GPU if there is one.
    """
    require(isinstance(text, str), "Give a text with [MASK] in it.")
    require(top > 0, "top must be above 0.")
    from vit.text.lm import predict

    return predict.fill_mask(load_language_model(model, "fp32", device), text, top)
