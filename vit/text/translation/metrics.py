"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from typing import Any

from sacrebleu import BLEU, CHRF

from vit.errors import require

from .languages import language_of

# sacreBLEU's own choices for Japanese and Korean need MeCab. Thai, Lao, Khmer and Burmese have no
# spaces between words either.
TOKENIZERS = {"zh": "zh"} | dict.fromkeys(("ja", "ko", "th", "lo", "km", "my"), "char")


def corpus_scores(
    hypotheses: Sequence[str], references: Sequence[str], language: str, tokenize: str | None = None
) -> dict[str, Any]:
    require(
        len(hypotheses) == len(references) > 0,  # sacreBLEU would score the shorter list
        f"There are {len(hypotheses)} translations and {len(references)} references.",
    )
    tokenize = tokenize or TOKENIZERS.get(language_of(language), "13a")
    scores: dict[str, Any] = {}
    for name, metric in {"bleu": BLEU(tokenize=tokenize, force=True), "chrf": CHRF()}.items():
        scores[name] = metric.corpus_score(hypotheses, [references]).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores
