"""A vocabulary is learned from an even sample of the text."""

from collections.abc import Iterable, Sequence

SAMPLE_BYTES = 40_000_000  # of text to learn from. Chinese takes fifty times that in memory
SAMPLE_CHARACTERS = 1000  # of a sentence. SentencePiece skips what is over 4192 bytes


def even_sample(rows: Iterable[Sequence[str]]) -> list[list[bytes]]:
    """Evenly spaced rows of sentences, within SAMPLE_BYTES."""
    kept: list[list[bytes]] = []
    stride, size = 1, 0
    for number, row in enumerate(rows):
        if number % stride == 0:
            kept.append([sentence[:SAMPLE_CHARACTERS].encode() for sentence in row])
            size += sum(map(len, kept[-1]))
            if size > SAMPLE_BYTES:
                kept, stride = kept[::2], 2 * stride
                size = sum(len(sentence) for row in kept for sentence in row)
    return kept
