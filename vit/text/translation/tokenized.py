"""The translator and the parser are each an encoder-decoder that is stored with a tokenizer."""

from typing import Generic, Self, TypeVar

import torch

from vit.data.dataset import Tensors
from vit.runtime.config import InferencePrecision
from vit.store.names import TOKENIZER

from .model import EncoderDecoder
from .tokenizer import Tokenizer

M = TypeVar("M", bound=EncoderDecoder)


class TokenizedModel(Generic[M]):
    """This is a model with its tokenizer. Its tensors are named as those of its `model`."""

    def __init__(self, model: M, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.tokenizer.content}

    def state_dict(self) -> Tensors:
        return self.model.state_dict()

    def optimize_for_inference(self, device: torch.device, precision: InferencePrecision) -> Self:
        return type(self)(self.model.optimize_for_inference(device, precision), self.tokenizer)
