"""Translation, as a task for the shared loop."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from PIL.Image import Image

from vit.console import log
from vit.data.evaluator import Evaluator
from vit.errors import UserError, require
from vit.files import digest_of
from vit.store.models import read_model
from vit.store.names import TOKENIZER
from vit.tables import with_columns
from vit.text.task import kept_file
from vit.train.start import Result, train

from .alignment import alignment_picture
from .config import Search
from .data.corpus import Corpus, cached_corpus, cached_tokenizer, encode_pairs
from .data.pairs import Dropped, ParallelText
from .languages import CODES, language_of
from .metrics import corpus_scores
from .model import EncoderDecoder
from .seq2seq import Numbered, Seq2Seq, map_over_ranks, shown_samples
from .settings import TranslationConfig
from .tokenizer import Tokenizer
from .translator import Translator


class HeldOut(Numbered):
    """Pairs as text, from the shortest source to the longest."""

    def __init__(self, text: ParallelText, translator: Translator) -> None:
        self.language, self.dropped = text.languages[1], Dropped()
        self.pairs = sorted(text.pairs(self.dropped), key=lambda pair: len(pair[1]))
        require(self.pairs, f"{text.name} has no sentence pairs. {self.dropped or ''}")
        if self.dropped:
            log(f"{text.name}: {self.dropped}")
        super().__init__(len(self.pairs))
        # A pair that is too long has no loss, but it is translated like the others.
        limit = translator.config.max_length
        self.corpus = encode_pairs(self.pairs, translator.tokenizer, limit, Dropped())

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()


class Translation(Seq2Seq):
    val: HeldOut | None
    purpose, sample_unit = "A translator was trained", "sentence pairs"
    charts = {"Held-out BLEU": ["val_bleu"], "Held-out chrF": ["val_chrf"]}

    def __init__(
        self,
        translator: Translator,
        data: Corpus,
        val: HeldOut | None = None,
        smoothing: float = 0,
        *,
        search: Search | None = None,
        tokenize: str | None = None,
        origin: str | None = None,
    ) -> None:
        super().__init__(translator.model, data, val, origin=origin)
        self.translator, self.smoothing, self.tokenize = translator, smoothing, tokenize
        self.search = search or Search(beam=1)  # a run is scored greedily, in a third of the time

    def saved_model(self) -> Translator:
        return self.translator

    def try_evaluation(self, evaluator: Evaluator) -> dict[str, Any]:
        return dict.fromkeys(("loss", "bleu", "chrf"), 0.0)  # `HeldOut` has read all of the text

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        dataset = self.val
        assert dataset is not None
        metrics = self.held_out_loss(evaluator, dataset.corpus)
        _, sources, references = zip(*dataset.pairs, strict=True)
        translations = map_over_ranks(
            lambda lines: [
                best.translation for (best,) in self.translator.search(lines, self.search)
            ],
            sources,
            evaluator,
        )
        metrics |= corpus_scores(translations, references, dataset.language, self.tokenize)
        samples = [
            {"source": sources[n], "translation": translations[n], "reference": references[n]}
            for n in shown_samples(len(dataset))
        ]
        for sample in samples[1::2] if self.search.beam == 1 else ():
            log(f"  {sample['source']}\n  → {sample['translation']}")
        dropped = sum(count for count, _ in dataset.dropped.values())
        counts = {"count": len(dataset)} | ({"dropped": dropped} if dropped else {})
        return metrics | counts | {"samples": samples}

    def pictures(self) -> dict[str, Image]:
        if self.val is not None:
            with suppress(UserError):  # too long to draw
                sentence = self.val.pairs[len(self.val) // 2][1]
                return {"alignment": alignment_picture(self.translator, sentence)}
        return {}


def evaluate(
    translator: Translator, data: str, evaluator: Evaluator, options: Any
) -> dict[str, Any]:
    translator = translator.optimize_for_inference(evaluator.world.device, options.precision)
    own = translator.config.source, translator.config.target
    source, target = options.source or own[0], options.target or own[1]
    # Files may call a language anything, but not by another language's name.
    for given, known in zip(map(language_of, (source, target)), map(language_of, own), strict=True):
        is_other = (target, source) == own or (given != known and {given, known} <= CODES.keys())
        require(not is_other, f"This model translates from {own[0]} to {own[1]} only.")
    (text := ParallelText(data, source, target, options.encoding)).describe()
    val = HeldOut(text, translator)
    penalty = Search.length_penalty if options.length_penalty is None else options.length_penalty
    task = Translation(
        translator, val.corpus, val, search=Search(options.beam, penalty), tokenize=options.tokenize
    )
    return task.eval().evaluate(evaluator)


def train_translator(config: TranslationConfig) -> Result:
    """Start or resume the run that `config` describes."""
    return train(build_task, config)


def build_task(config: TranslationConfig) -> Translation:
    stored = read_model(config.init) if config.init else None
    init = Translator.from_stored(stored) if stored else None
    shape = config.model.translator(init.config if init else None)
    source, target = config.source or shape.source, config.target or shape.target
    text = ParallelText(with_columns(config.data, config.table), source, target, config.encoding)
    held_out = None
    if config.val:
        held_out = ParallelText(
            with_columns(config.val, config.table), source, target, config.encoding
        )
        _keep_apart(text, held_out)
    text.describe()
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
    return Translation(
        translator, corpus, val, config.smoothing, origin=stored.fingerprint() if stored else None
    )


def _keep_apart(text: ParallelText, held_out: ParallelText) -> None:
    held_out.share_order_with(text)
    text.share_order_with(held_out)
    held_out.describe()
    if list(map(digest_of, held_out.paths)) == list(map(digest_of, text.paths)):
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    else:
        text.held_out = frozenset(
            (source, target) for _, source, target in held_out.pairs(Dropped())
        )


def _tokenizer_for(config: TranslationConfig, text: ParallelText, size: int) -> Tokenizer:
    kept = kept_file(config.out, TOKENIZER)
    return Tokenizer(kept) if kept else cached_tokenizer(text, size)
