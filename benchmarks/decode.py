"""Beam search against transformers' and CTranslate2's: python -m benchmarks.decode --help"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli
from torch.nn.utils.rnn import pad_sequence

from vit.runtime.device import DTYPES, pick_device
from vit.text.translation import ctranslate2_format
from vit.text.translation.config import Search, TranslatorConfig
from vit.text.translation.model import EncoderDecoder
from vit.text.translation.search import beam_search
from vit.text.translation.tokenizer import END, PAD

from .marian import marian, random_corpus
from .race import OURS, Work, keep_freed_memory, publish, race

Job = list[tuple[list[list[int]], int]]  # batches of sources, each with its number of steps

BEAM = 4
PIECES = ["<pad>", "<unk>", "<s>", "</s>", *map(str, range(END + 1, 37_000))]


def ours(job: Job, precision: str) -> Work:
    keep_freed_memory()
    model = EncoderDecoder(TranslatorConfig()).optimize_for_inference(pick_device(), precision)
    return lambda: [
        beam_search(model, sources, Search(BEAM), [steps] * len(sources), steps - 1)
        for sources, steps in job
    ]


def generate(job: Job, precision: str) -> Work:
    peer = marian(TranslatorConfig()).to(pick_device(), DTYPES[precision]).eval()

    def translate(sources: list[list[int]], steps: int) -> None:
        source = pad_sequence(list(map(torch.tensor, sources)), True, PAD).to(peer.device)
        lengths = {"min_new_tokens": steps, "max_new_tokens": steps}
        peer.generate(source, attention_mask=source != PAD, num_beams=BEAM, **lengths)

    return lambda: [translate(*batch) for batch in job]


def ctranslate2(job: Job, precision: str) -> Work:
    from ctranslate2 import Translator

    with TemporaryDirectory() as scratch:
        folder, int8 = Path(scratch) / "model", precision == "int8"
        ctranslate2_format.write_model(EncoderDecoder(TranslatorConfig()), PIECES, folder, int8)
        peer = Translator(str(folder), pick_device().type, intra_threads=torch.get_num_threads())

    def translate(sources: list[list[int]], steps: int) -> None:
        tokens = [[PIECES[n] for n in source[:-1]] for source in sources]
        lengths = {"min_decoding_length": steps, "max_decoding_length": steps}
        peer.translate_batch(tokens, beam_size=BEAM, **lengths)

    return lambda: [translate(*batch) for batch in job]


def run(
    data: str | None = None,
    sentences: int = 64,
    batch_size: int = 32,
    precision: str = "fp32",
    rounds: int = 5,
) -> dict[str, Any]:
    """Target tokens a second in beam-4 search with Transformer-base, at equal output lengths.

    Args:
        data: The prefix of an .en and a .de file, whose sentence lengths are used.
        sentences: Evenly spread from the shortest to the longest; 1 takes the median.
        batch_size: Sentences at once.
        precision: fp32, bf16 or int8. CTranslate2 has no bf16 for CPUs, and transformers no int8.
        rounds: Turns that each contender takes.
    """
    corpus = random_corpus(data, len(PIECES))
    places = len(corpus) * (2 * np.arange(sentences) + 1) // (2 * sentences)
    chosen = corpus.lengths[:, 0].argsort()[places]
    job = [
        ([corpus.pair(n)[0] for n in batch], round(corpus.lengths[batch, 1].mean()))
        for batch in np.array_split(chosen, -(-sentences // batch_size))
    ]
    contenders = {OURS: ours} | ({} if precision == "int8" else {"transformers": generate})
    if precision != "bf16" and find_spec("ctranslate2"):
        contenders["CTranslate2"] = ctranslate2
    builders: dict[str, Callable[[], Work]] = {
        name: partial(build, job, precision) for name, build in contenders.items()
    }
    tokens = sum(len(sources) * steps for sources, steps in job)
    results = race(builders, tokens, pick_device(), rounds, max(4 // sentences, 1), warm_ups=1)
    return {"sentences": sentences, "tokens": tokens, "precision": precision} | results


if __name__ == "__main__":
    publish(auto_cli(run))
