"""A heat map of what the decoder attends to. Shapes: T target and S source tokens."""

from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from vit.console import printable
from vit.core.attention import attention_weights
from vit.errors import require
from vit.fonts import font_for
from vit.lines import tidy

from .config import Search
from .model import EncoderDecoder
from .search import beam_search
from .tokenizer import END, START
from .translator import Translator

CELL = 28  # pixels
GAP = 8
FONT_SIZE = 16
INK = (8, 48, 107)
MAX_TOKENS = 256


def alignment_picture(
    translator: Translator, sentence: str, layer: int | None = None
) -> Image.Image:
    """A column for each token of `sentence`, and a row for each token of its translation."""
    model, tokenizer = translator.model, translator.tokenizer
    depth, limit = model.config.depth, min(model.config.longest_source, MAX_TOKENS)
    require(layer is None or -depth <= layer < depth, f"layer must be from 0 to {depth - 1}.")
    (source,) = tokenizer.encode([tidy(sentence)])
    require(1 < len(source) <= limit, f"A heat map takes one sentence, of under {limit} tokens.")
    (found,) = beam_search(model, [source], Search())
    target = found[0].ids if found else []
    weights = cross_attention(model, source, target)
    shown = weights.mean(dim=0) if layer is None else weights[layer]
    return _heat_map(shown.cpu(), tokenizer.labels([*target, END]), tokenizer.labels(source))


@torch.no_grad()
def cross_attention(model: EncoderDecoder, source: list[int], target: list[int]) -> Tensor:
    """[layers, T + 1, S], averaged over the heads. Row t is of the step that wrote token t."""
    maps = []

    def record(attention: Any, inputs: tuple[Tensor, ...], keywords: dict[str, Any]) -> None:
        queries, keys, _ = attention.project(inputs[0], context=keywords["context"])
        maps.append(attention_weights(queries, keys)[0].mean(dim=0))

    attentions = [block.get_submodule("cross_attn") for block in model.decoder]
    hooks = [
        attention.register_forward_pre_hook(record, with_kwargs=True) for attention in attentions
    ]
    try:
        device = model.device
        model(*(torch.tensor([ids], device=device) for ids in (source, [START, *target])))
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(maps)


def _heat_map(weights: Tensor, rows: list[str], columns: list[str]) -> Image.Image:  # [T, S]
    shades = (weights / weights.max()).nan_to_num()[..., None]
    colours = torch.lerp(torch.full((3,), 248.0), torch.tensor(INK).float(), shades).byte()
    size = CELL * len(columns), CELL * len(rows)
    left, top = _labels(rows, "rm"), _labels(columns, "lm").rotate(90, expand=True)
    sheet = Image.new("RGB", (left.width + size[0] + GAP, top.height + size[1] + GAP), "white")
    sheet.paste(left, (0, top.height))
    sheet.paste(top, (left.width, 0))
    cells = Image.fromarray(colours.numpy()).resize(size, Image.Resampling.NEAREST)
    sheet.paste(cells, (left.width, top.height))
    return sheet


def _labels(labels: list[str], anchor: str) -> Image.Image:
    """One under the other."""
    labels = list(map(printable, labels))
    font = font_for("".join(labels), FONT_SIZE)
    width = round(max(map(font.getlength, labels))) + 2 * GAP
    strip = Image.new("RGB", (width, CELL * len(labels)), "white")
    x = GAP if anchor[0] == "l" else width - GAP
    for row, label in enumerate(labels):
        ImageDraw.Draw(strip).text((x, CELL * (row + 0.5)), label, "black", font, anchor)
    return strip
