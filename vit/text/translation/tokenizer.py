"""The joint SentencePiece BPE vocabulary. Imports no torch."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from vit.errors import UserError, require
from vit.store.names import TOKENIZER
from vit.text.sampling import even_sample

if TYPE_CHECKING:
    from vit.store.stored import Stored

PAD, UNKNOWN, START, END = range(4)
# Byte fallback can spell anything, such as a line break or a terminal's escape.
NOT_IN_A_LINE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


class Tokenizer:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._processor = SentencePieceProcessor(model_proto=content)

    def __len__(self) -> int:
        return self._processor.vocab_size()

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Each ends with END."""
        return self._processor.encode(sentences, add_eos=True)

    def decode(self, ids: list[int]) -> str:
        return NOT_IN_A_LINE.sub(" ", self._processor.decode(ids)).strip()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return self._processor.id_to_piece(list(ids))

    def labels(self, ids: Iterable[int]) -> list[str]:
        """The pieces as a person would read them."""
        return [piece.lstrip("▁") or "_" for piece in self.pieces(ids)]


def learn_tokenizer(pairs: Iterable[Sequence[str]], size: int) -> Tokenizer:
    """With `size` tokens, or as many as the text yields."""
    content = io.BytesIO()
    sentences = [sentence for pair in even_sample(pairs) for sentence in pair]
    if not sentences:
        raise UserError("There are no sentence pairs to learn from.")
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=content,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            # The default, NFKC, would turn Chinese punctuation into ASCII.
            normalization_rule_name="identity",
            byte_fallback=True,
            character_coverage=0.9999,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"model.vocabulary is {size}, and this text's characters alone need {needed[1]}."
            ) from None
        raise UserError(f"No vocabulary of {size} can be learned from this text: {error}") from None
    return Tokenizer(content.getvalue())


def stored_tokenizer(stored: "Stored", size: int) -> Tokenizer:
    require(TOKENIZER in stored.files, f"{stored.name} lacks its {TOKENIZER}.")
    try:
        tokenizer = Tokenizer(stored.files[TOKENIZER])
    except (RuntimeError, ValueError):
        raise UserError(f"The {TOKENIZER} of {stored.name} is damaged.") from None
    require(len(tokenizer) == size, f"{stored.name} has another's {TOKENIZER}.")
    return tokenizer
