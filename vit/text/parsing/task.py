"""This is constituency parsing, as a task for the shared loop."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from vit.console import log
from vit.data.evaluator import Evaluator
from vit.errors import require, some
from vit.store.models import read_model
from vit.store.names import TOKENIZER
from vit.text.task import kept_file
from vit.text.translation.config import Search
from vit.text.translation.data.corpus import Corpus
from vit.text.translation.seq2seq import Numbered, Seq2Seq, map_over_ranks, shown_samples
from vit.text.translation.tokenizer import END, Tokenizer, learn_tokenizer
from vit.train.start import Result, train

from .config import ParsingConfig
from .evalb import Rules, bracket_scores
from .model import TreeModel
from .parser import LENGTH_PENALTY, Parser, spelling
from .trees import ANY_TAG, Tree, read_treebank


class HeldOut(Numbered):
    """These are gold trees, from the shortest sentence to the longest."""

    def __init__(self, trees: list[Tree], parser: Parser) -> None:
        super().__init__(len(trees))
        self.trees = sorted(trees, key=lambda tree: len(tree.words))
        self.corpus = corpus_of(self.trees, parser)  # the others have no loss, but are parsed

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()


class Parsing(Seq2Seq):
    val: HeldOut | None
    purpose, sample_unit = "A constituency parser was trained", "trees"
    charts = {
        "Held-out labelled F1, %": ["val_f1"],
        "Held-out labelled precision, %": ["val_precision"],
        "Held-out labelled recall, %": ["val_recall"],
        "Held-out trees that are wholly right, %": ["val_exact_match"],
        "Held-out tag accuracy, %": ["val_tag_accuracy"],
    }

    def __init__(
        self,
        parser: Parser,
        *data: Any,
        smoothing: float = 0,
        search: Search | None = None,
        **options: Any,
    ) -> None:
        super().__init__(parser.model, *data, **options)
        self.parser, self.smoothing, self.search = parser, smoothing, search or Search(beam=1)

    def saved_model(self) -> Parser:
        return self.parser

    def try_evaluation(self, evaluator: Evaluator) -> dict[str, Any]:
        return dict.fromkeys(("loss", "f1", "precision", "recall", "exact_match"), 0.0)

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        assert self.val is not None
        gold, parse = self.val.trees, partial(self.parser.trees, search=self.search)
        found = map_over_ranks(parse, [tree.words for tree in gold], evaluator)
        pairs = list(zip(gold, found, strict=True))
        # The gold tags say which words are punctuation, so a wrong tag loses no sentence.
        scores = bracket_scores(((g, p._replace(tags=g.tags)) for g, p in pairs), Rules())
        right = [a == b for g, p in pairs for a, b in zip(g.tags, p.tags, strict=True)]
        scores["tag_accuracy"] = 100 * sum(right) / len(right)
        if not self.parser.config.tagging:
            del scores["tag_accuracy"]
        samples = [
            {"source": " ".join(gold[n].words), "tree": str(found[n]), "reference": str(gold[n])}
            for n in shown_samples(len(gold))
        ]
        return self.held_out_loss(evaluator, self.val.corpus) | scores | {"samples": samples}


def corpus_of(trees: list[Tree], parser: Parser) -> Corpus:
    """Encode the trees that the model can write."""
    config, pairs = parser.config, []
    for tree, words in zip(trees, parser.pieces([tree.words for tree in trees]), strict=True):
        source, target = [*chain(*words), END], parser.target(tree)
        if (
            target
            and len(source) <= config.max_length
            and len(target) <= config.output_limit(len(source))
        ):
            pairs.append((source, target))
    return Corpus.of(pairs)


def evaluate(parser: Parser, data: str, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    parser = parser.optimize_for_inference(evaluator.world.device, options.precision)
    val = HeldOut(read_treebank(data, options.encoding), parser)
    penalty = LENGTH_PENALTY if options.length_penalty is None else options.length_penalty
    return (
        Parsing(parser, val.corpus, val, search=Search(options.beam, penalty))
        .eval()
        .evaluate(evaluator)
    )


def train_parser(config: ParsingConfig) -> Result:
    """Start or resume the run that `config` describes."""
    return train(build_task, config)


def build_task(config: ParsingConfig) -> Parsing:
    trees = read_treebank(config.data, config.encoding)
    held_out = read_treebank(config.val, config.encoding) if config.val else []
    if held_out == trees:
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    elif held_out:
        sentences, count = {tuple(tree.words) for tree in held_out}, len(trees)
        trees = [tree for tree in trees if tuple(tree.words) not in sentences]
        require(trees, "Every training sentence is in --val too.")
        if len(trees) < count:
            log(f"Left out {count - len(trees):,} training trees whose sentences are in --val.")
    stored = read_model(config.init) if config.init else None
    init = Parser.from_stored(stored) if stored else None
    shape = config.model.parser(init.config if init else None)
    labels = sorted({bracket.label for tree in trees for bracket in tree.brackets})
    tags = sorted({tag for tree in trees for tag in tree.tags}) if shape.tagging else [ANY_TAG]
    require(labels, f"The trees of {config.data} have no labelled brackets.")
    if init:
        new = sorted({*labels} - {*shape.labels} | {*tags} - {*shape.tags})
        require(not new, f"The trees have labels that the --init parser lacks: {some(new)}.")
        parser = Parser(TreeModel(shape), init.tokenizer)
        parser.model.load_state_dict(init.state_dict())
    else:
        kept, text = (
            kept_file(config.out, TOKENIZER),
            ([" ".join(map(spelling, t.words))] for t in trees),
        )
        tokenizer = Tokenizer(kept) if kept else learn_tokenizer(text, shape.vocabulary)
        shape = replace(shape, labels=labels, tags=tags, longest_source=shape.max_length)
        parser = Parser.untrained(shape, tokenizer)
    corpus = corpus_of(trees, parser)
    require(len(corpus), f"Every sentence is over model.max_length, {shape.max_length} tokens.")
    if len(corpus) < len(trees):
        log(f"Left out {len(trees) - len(corpus):,} trees that are too long for model.max_length.")
    # Longer text is parsed in parts, because positions past this were never trained.
    longest = int(corpus.lengths[:, 0].max())
    if shape.positions != "learned":
        parser.config.longest_source = max(longest, init.config.longest_source if init else 0)
    log(f"{len(labels)} labels: {some(labels, 10)}. The first tree: {str(trees[0])[:200]}")
    val, origin = HeldOut(held_out, parser) if held_out else None, stored and stored.fingerprint()
    return Parsing(parser, corpus, val, smoothing=config.smoothing, origin=origin)
