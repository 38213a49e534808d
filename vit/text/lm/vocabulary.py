"""A language model's tokenizer, in the format of Hugging Face's `tokenizers`. Imports no torch."""

from collections.abc import Callable, Iterable

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.trainers import BpeTrainer

from vit.errors import UserError, require
from vit.text.sampling import SAMPLE_CHARACTERS, even_sample

START, END, MASK = "[CLS]", "[SEP]", "[MASK]"  # a masked model's special tokens
END_OF_TEXT = "<|endoftext|>"  # a causal model's


class Vocabulary:
    def __init__(self, content: bytes, owner: str = "the cache") -> None:
        self.content = content
        try:
            self._tokenizer = Tokenizer.from_buffer(content)
        except ValueError:
            raise UserError(f"The tokenizer.json of {owner} is damaged.") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        self.special_tokens = {
            token.content: number for number, token in added.items() if token.special
        }

    def __deepcopy__(self, memo: object) -> "Vocabulary":
        return self  # it never changes

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0]

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in found]

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def stream(self) -> Callable[[int], str]:
        """Takes tokens one by one, and gives the text that each completes."""
        stream = decoders.DecodeStream(skip_special_tokens=False)
        return lambda token: stream.step(self._tokenizer, token) or ""


def learn_vocabulary(lines: Iterable[str], size: int, masked: bool) -> Vocabulary:
    """Byte-level BPE, with `size` tokens or as many as the text yields."""
    # The mask stands for a word with the space before it.
    special_tokens = [START, END, AddedToken(MASK, lstrip=True)] if masked else [END_OF_TEXT]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    least = len(alphabet) + len(special_tokens)
    require(size >= least, f"model.vocabulary must be at least {least}, to hold every byte.")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    pieces = (
        [line[start : start + SAMPLE_CHARACTERS]]
        for line in lines
        for start in range(0, len(line), SAMPLE_CHARACTERS)
    )
    trainer = BpeTrainer(
        vocab_size=size,
        special_tokens=special_tokens,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator((piece.decode() for (piece,) in even_sample(pieces)), trainer)
    return Vocabulary(tokenizer.to_str().encode())
