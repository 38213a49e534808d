"""What the translation benchmarks share: transformers' translator, and made-up sentences."""

from typing import Any

import numpy as np

from vit.text.translation.config import TranslatorConfig
from vit.text.translation.data.corpus import Corpus
from vit.text.translation.data.pairs import Dropped, ParallelText
from vit.text.translation.tokenizer import END, PAD, START

CHARACTERS_A_TOKEN = 4.6  # about what 37,000 joint tokens give on English and German news


def marian(config: TranslatorConfig, attention: str = "sdpa") -> Any:
    from transformers import MarianConfig, MarianMTModel

    sides = {"layers": config.depth, "attention_heads": config.heads, "ffn_dim": config.mlp_width}
    settings = MarianConfig(
        vocab_size=config.vocabulary,
        d_model=config.width,
        activation_function=config.activation,
        dropout=config.dropout,
        scale_embedding=True,
        pad_token_id=PAD,
        eos_token_id=END,
        forced_eos_token_id=None,
        decoder_start_token_id=START,
        attn_implementation=attention,
        **{f"{side}_{name}": v for side in ("encoder", "decoder") for name, v in sides.items()},
    )
    return MarianMTModel(settings)


def random_corpus(data: str | None, vocabulary: int) -> Corpus:
    """Random tokens, in sentences as long as those of `data`.en and .de, or else of the news."""
    random = np.random.default_rng(0)
    if data:
        pairs = ParallelText(data, "en", "de").pairs(Dropped())
        sizes = np.array([(len(en), len(de)) for _, en, de in pairs]) / CHARACTERS_A_TOKEN
    else:
        sizes = random.gamma(4, 6.5, (3000, 1)) * random.normal((1, 1.1), 0.1, (3000, 2))
    lengths = np.ceil(sizes).astype(np.int64) + 1
    ids = random.integers(END + 1, vocabulary, lengths.sum())
    ids[lengths.cumsum() - 1] = END
    return Corpus(ids, lengths)
