"""Translation, as a task for the shared loop."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from vit.console import log
from vit.data.dataset import Batch, Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.data.samplers import Sampler, TokenBatchSampler
from vit.errors import UserError, require
from vit.store.models import read_model
from vit.store.names import TOKENIZER
from vit.text.loss import token_loss
from vit.text.task import TextTask, kept_file
from vit.train.loop import Result, train

from .alignment import alignment_picture
from .config import Search
from .data.corpus import Corpus, cached_corpus, cached_tokenizer, encode_pairs
from .data.pairs import Dropped, ParallelText
from .metrics import corpus_scores
from .model import EncoderDecoder
from .settings import TranslationConfig
from .tokenizer import Tokenizer
from .translator import Translator

SAMPLES = 5
PAIRS_TRANSLATED_AT_ONCE = 256
PAIRS_SCORED_AT_ONCE = 32


class HeldOut:
    """Pairs as text, from the shortest source to the longest. A batch is their numbers."""

    def __init__(self, text: ParallelText, translator: Translator) -> None:
        self.language, self.dropped = text.languages[1], Dropped()
        self.pairs = sorted(text.pairs(self.dropped), key=lambda pair: len(pair[1]))
        require(self.pairs, f"{text.name} has no sentence pairs. {self.dropped or ''}")
        if self.dropped:
            log(f"{text.name}: {self.dropped}")
        # A pair that is too long has no loss, but it is translated like the others.
        limit = translator.config.max_length
        self.corpus = encode_pairs(self.pairs, translator.tokenizer, limit, Dropped())

    def __len__(self) -> int:
        return len(self.pairs)

    def load(self, indices: Indices) -> Batch:
        return Batch({"pairs": torch.from_numpy(indices.samples)}, {})

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()


class Translation(TextTask):
    max_micro_batch = 2**15
    model: EncoderDecoder
    data: Corpus
    val: HeldOut | None
    search = Search(beam=1)  # a run is scored greedily, in a third of the time
    tokenize: str | None = None

    def __init__(
        self, translator: Translator, data: Corpus, val: HeldOut | None = None, smoothing: float = 0
    ) -> None:
        super().__init__(translator.model, data, val)
        self.translator, self.smoothing = translator, smoothing

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        states = self.model(batch["source"], batch["target"]).flatten(0, 1)
        states, labels = states.index_select(0, batch["scored"]), batch["labels"]
        smoothing = self.smoothing if self.training else 0
        return token_loss(states, self.model.embedding.weight, labels, smoothing), len(labels)

    def description(self) -> dict[str, Any]:
        return self.translator.description()

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.translator.tokenizer.content}

    def blocks(self) -> list[nn.Module]:
        return [*self.model.encoder, *self.model.decoder]

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        return TokenBatchSampler(self.data.lengths, batch_size, seed)

    def score(self, evaluator: Evaluator, dataset: HeldOut) -> dict[str, Any]:
        evaluator = replace(evaluator, batch_size=PAIRS_SCORED_AT_ONCE, workers=0)
        figures = super().score(evaluator, dataset.corpus) if len(dataset.corpus) else {}
        _, sources, references = zip(*dataset.pairs, strict=True)
        translations = self._translations(evaluator, dataset)
        figures |= corpus_scores(translations, references, dataset.language, self.tokenize)
        shown = sorted({len(dataset) * (2 * n + 1) // (2 * SAMPLES) for n in range(SAMPLES)})
        samples = [
            {"source": sources[n], "translation": translations[n], "reference": references[n]}
            for n in shown
        ]
        dropped = sum(count for count, _ in dataset.dropped.values())
        counts = {"count": len(dataset)} | ({"dropped": dropped} if dropped else {})
        return figures | counts | {"samples": samples}

    def assess(self, evaluator: Evaluator) -> dict[str, Any]:
        figures = super().assess(evaluator)
        for sample in figures.get("val_samples", [])[1::2]:
            log(f"  {sample['source']}\n  → {sample['translation']}")
        return figures

    def preview(self) -> dict[str, Image]:
        if self.val is not None:
            with suppress(UserError):  # too long to draw
                sentence = self.val.pairs[len(self.val) // 2][1]
                return {"alignment": alignment_picture(self.translator, sentence)}
        return {}

    def _translations(self, evaluator: Evaluator, dataset: HeldOut) -> list[str]:
        mine = []
        evaluator = replace(evaluator, batch_size=PAIRS_TRANSLATED_AT_ONCE)
        for batch in evaluator.batches(dataset, "Translating"):
            lines = [dataset.pairs[n][1] for n in batch["pairs"].tolist()]
            with evaluator.running():
                mine += [best.translation for (best,) in self.translator.search(lines, self.search)]
        return [line for part in evaluator.world.gather(mine) for line in part]


def train_translator(config: TranslationConfig) -> Result:
    """Start or resume the run that `config` describes."""
    return train(build_task, config)


def build_task(config: TranslationConfig) -> Translation:
    stored = read_model(config.init) if config.init else None
    init = Translator.from_stored(stored) if stored else None
    shape = config.model.translator(init.config if init else None)
    source, target = config.source or shape.source, config.target or shape.target
    text = ParallelText(config.data, source, target, config.encoding)
    held_out = ParallelText(config.val, source, target, config.encoding) if config.val else None
    if held_out and held_out.paths[0].samefile(text.paths[0]):
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    tokenizer = init.tokenizer if init else _tokenizer_for(config, text, shape.vocabulary)
    corpus = cached_corpus(text, tokenizer, shape.max_length)
    first, second = map(tokenizer.decode, corpus.pair(0))
    log(f"The first pair, from {source} to {target}: {first} → {second}")
    longest = max(int(corpus.lengths[:, 0].max()), init.config.longest_source if init else 0)
    model = EncoderDecoder(
        replace(
            shape, vocabulary=len(tokenizer), longest_source=longest, source=source, target=target
        )
    )
    if init:
        model.load_state_dict(init.model.state_dict())
    translator = Translator(model, tokenizer)
    val = HeldOut(held_out, translator) if held_out else None
    task = Translation(translator, corpus, val, config.smoothing)
    task.origin = stored.fingerprint() if stored else None
    return task


def _tokenizer_for(config: TranslationConfig, text: ParallelText, size: int) -> Tokenizer:
    kept = kept_file(config.out, TOKENIZER)
    return Tokenizer(kept) if kept else cached_tokenizer(text, size)
