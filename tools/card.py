"""A model card tells the reader of an export what the model is, and where it came from."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from vit.errors import some
from vit.inputs import ModelSource, is_path
from vit.store.run_folder import RunFolder, is_context, latest_metrics, read_rows
from vit.train.logging.summary import About
from vit.vision.config import ViTConfig

CARD = "README.md"
LIBRARIES = {
    "timm": "timm",
    "hf": "transformers",
    "hf-mae": "transformers",
    "ctranslate2": "ctranslate2",
}
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
MAX_CLASSES_SHOWN = 50
TIMM_LINES = """import timm

model = timm.create_model("local-dir:.", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))"""
TRANSFORMERS_LINES = """from transformers import AutoImageProcessor, {0}

model = {0}.from_pretrained(".")
processor = AutoImageProcessor.from_pretrained(".")"""
CTRANSLATE2_LINES = """import ctranslate2
import sentencepiece

translator = ctranslate2.Translator(".")
tokenizer = sentencepiece.SentencePieceProcessor("tokenizer.model")"""


def write_card(folder: Path, to: str, source: ModelSource, config: dict[str, Any]) -> None:
    """`config` is the model's description. No path of this machine goes into the card."""
    run, origins = _run_of(source), dict(_origins(source))
    front: dict[str, Any] = {"library_name": LIBRARIES.get(to, to), "tags": ["vitmae"]}
    if bases := [name for name in origins if HUB_NAME.fullmatch(name)]:
        front["base_model"] = bases
    parts = [f"---\n{yaml.safe_dump(front)}---", f"# {_what(config, to)}"]
    if run:
        about = About.read(run)
        parts += ["## Training", _escaped(about.sentence(run, _short))]
        if scores := _scores(run, about, source):
            parts += ["## Held-out scores", *scores]
    else:
        parts += [
            "## Training",
            "It came with no run folder, so its data and scores are not known.",
        ]
    if "encoder" in config:
        parts += ["## Input and output", _preprocessing(config)]
    licences = [
        f"- {_escaped(name)}: "
        f"{_escaped(licence or 'its licence could not be found. Check it before you share this')}."
        for name, licence in origins.items()
    ]
    parts += [
        "## Licence",
        "These weights derive from:\n\n" + "\n".join(licences)
        if origins
        else "It was trained from random weights.",
    ]
    parts += ["The terms of the training data apply too.", "## Loading it", "In this folder:"]
    parts += [f"```python\n{_loading(folder, to)}\n```"] if to in LIBRARIES else []
    (folder / CARD).write_text("\n\n".join(parts) + "\n", "utf-8", "backslashreplace")


def _what(config: dict[str, Any], to: str) -> str:
    if "encoder" not in config:
        shape = config.get(config["kind"], {})
        languages = f" from {shape['source']} to {shape['target']}" if shape.get("source") else ""
        return _escaped(f"A {config['kind']}{languages}")
    encoder = config["encoder"]
    job = (
        f"for {config.get('task', 'classification').replace('_', '-')}"
        if "classes" in config
        else "encoder"
    )
    job = "masked autoencoder" if to == "hf-mae" else job
    return "A ViT {job}: {depth} blocks of width {width}, on patches of {patch_size} px".format(
        job=job, **encoder
    )


def _scores(run: RunFolder, about: About, source: ModelSource) -> list[str]:
    results = latest_metrics(read_rows(run.metrics))
    if not (main := about.main_score(results)) or not run.model.exists():
        return []
    numbers = {
        name.removeprefix("val_"): value
        for name, value in results.items()
        if name.startswith("val_") and isinstance(value, int | float) and not is_context(name)
    }
    table = [
        "| score | value |",
        "|---|---|",
        *(f"| `{k}` | {v:.5g} |" for k, v in numbers.items()),
    ]
    return [_escaped(" ".join([main, *about.warnings(results)])), "\n".join(table)]


def _preprocessing(config: dict[str, Any]) -> str:
    shape = ViTConfig(**config["encoder"])
    (height, width), (rows, columns) = shape.image_size, shape.size_before_crop
    how = "stretched to" if shape.fit == "stretch" else "scaled with its aspect kept, to cover"
    lines = [
        f"An image is {how} {rows} × {columns} px ({shape.interpolation}). The model sees the "
        f"central {height} × {width} px, in {shape.channels} channel{'s' * (shape.channels > 1)}."
    ]
    if shape.bands:
        lines.append(f"The channels are a file's bands {list(shape.bands)}, counted from 1.")
    ranges: Any = [list(pair) for pair in shape.value_range] or [0, 2 ** (shape.bit_depth or 8) - 1]
    lines.append(
        f"Values are scaled from `{ranges}` onto 0 to 1, and normalised by mean "
        f"`{list(shape.mean)}` and std `{list(shape.std)}`."
    )
    if classes := config.get("classes"):
        lines.append(f"The outputs, in order, are: {_escaped(some(classes, MAX_CLASSES_SHOWN))}.")
    return "\n".join(f"- {line}" for line in lines)


def _loading(folder: Path, to: str) -> str:
    if LIBRARIES[to] != "transformers":
        return TIMM_LINES if to == "timm" else CTRANSLATE2_LINES
    (name,) = json.loads((folder / "config.json").read_bytes())["architectures"]
    return TRANSFORMERS_LINES.format(name)


def _run_of(source: ModelSource) -> RunFolder | None:
    if not is_path(source):
        return None
    path = Path(source).expanduser().resolve()
    run = RunFolder(path.parent if path.name == "model" else path)
    return run if run.is_a_run() and run.config.exists() else None


def _origins(source: ModelSource, depth: int = 0) -> Iterator[tuple[str, str | None]]:
    """Follow --init and --teacher from run to run, to the weights that came from elsewhere."""
    if (run := _run_of(source)) and depth < 20:  # a run folder may have been replaced since
        settings = yaml.safe_load(run.config.read_bytes())
        for parent in filter(None, (settings.get("init"), settings.get("teacher"))):
            yield from _origins(parent, depth + 1)
    elif not is_path(source):
        yield "a model that was given from Python", None
    else:
        yield _short(str(source)), _licence(str(source))


def _licence(name: str) -> str | None:
    from huggingface_hub import ModelCard, hf_hub_download

    path = Path(name).expanduser()
    with suppress(Exception):  # with no network or no card, ours says that it is not known
        is_remote = HUB_NAME.fullmatch(name) and not path.parent.is_dir()
        card = Path(hf_hub_download(name, CARD)) if is_remote else path / CARD
        return str(ModelCard(card.read_text("utf-8")).data.get("license") or "") or None
    return None


def _short(name: str) -> str:
    """Keep a Hub name whole, and of a path, enough to recognise it by."""
    path = Path(name)
    if HUB_NAME.fullmatch(name) and not path.parent.is_dir():
        return name
    is_common = path.stem in ("train", "val", "test", "model")
    return f"./{path.parent.name}/{path.name}".replace("//", "/") if is_common else f"./{path.name}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
