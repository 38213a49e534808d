"""This package has the translator, parser and language models.

Importing it registers their kinds.
"""

from vit.store.registry import register_format, register_kind

register_kind(
    "translator",
    load="vit.text.translation.translator:Translator.from_stored",
    evaluate="vit.text.translation.task:evaluate",
    exporters={"ctranslate2": "vit.text.translation.ctranslate2_format:write"},
)
register_kind(
    "parser", "vit.text.parsing.parser:Parser.from_stored", "vit.text.parsing.task:evaluate"
)
register_kind("language model", "vit.text.lm.convert:from_stored", "vit.text.lm.task:evaluate")
register_format(
    lambda stored: stored.config.get("model_type") in ("gpt2", "bert"),
    "vit.text.lm.convert:read_transformers",
)
