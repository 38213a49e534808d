"""A model card tells the reader of an export what the model is, and where it came from."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from vit.errors import some
from vit.inputs import ModelSource, is_path
from vit.store.origins import CARD, HUB_NAME, front_matter, origins_of, short_name
from vit.store.run_folder import RunFolder, is_context, latest_metrics, read_rows
from vit.train.logging.summary import About
from vit.vision.config import ViTConfig

LIBRARIES = {
    "timm": "timm",
    "hf": "transformers",
    "hf-mae": "transformers",
    "ctranslate2": "ctranslate2",
}
MAX_CLASSES_SHOWN = 50
TIMM_LINES = """import timm

model = timm.create_model("local-dir:.", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))"""
TRANSFORMERS_LINES = """from transformers import AutoImageProcessor, {0}

model = {0}.from_pretrained(".")
processor = AutoImageProcessor.from_pretrained(".")"""
PREPARE_LINES = """


def prepare(paths):  # with vitmae installed; the section above says what this does
    import vitmae

    encoder = vitmae.load_encoder(".")
    return encoder.patchify.normalise(vitmae.prepare(encoder, paths))"""
CTRANSLATE2_LINES = """import ctranslate2
import sentencepiece

translator = ctranslate2.Translator(".")
tokenizer = sentencepiece.SentencePieceProcessor("tokenizer.model")"""


def write_card(folder: Path, to: str, source: ModelSource, config: dict[str, Any]) -> None:
    """`config` is the model's description. Of a path, the card has only the last parts."""
    run, origins = _run_of(source), dict(origins_of(source))
    bases = list(filter(HUB_NAME.fullmatch, origins))
    origins |= {name: _hub_licence(name) for name in bases if not origins[name]}
    front: dict[str, Any] = {"library_name": LIBRARIES.get(to, to), "tags": ["vitmae"]}
    front |= {"vitmae_origins": origins} | ({"base_model": bases} if bases else {})
    if len(licences := set(origins.values())) == 1 and None not in licences:
        front["license"] = licences.pop()
    parts = [f"---\n{yaml.safe_dump(front)}---", f"# {_what(config, to)}"]
    if run:
        about = About.read(run)
        sentence = about.sentence(run, lambda name: name if name in bases else short_name(name))
        parts += ["## Training", _escaped(sentence)]
        if scores := _scores(run, about):
            parts += ["## Held-out scores", *scores]
    else:
        parts += [
            "## Training",
            "It is not a run's final model, so no data or scores are given.",
        ]
    if "encoder" in config:
        parts += ["## Input and output", _preprocessing(config)]
    lines = [
        f"- {_escaped(name)}: "
        f"{_escaped(licence or 'its licence could not be found. Check it before you share this')}."
        for name, licence in origins.items()
    ]
    parts += [
        "## Licence",
        "These weights derive from:\n\n" + "\n".join(lines)
        if origins
        else "It derives from no other weights.",
    ]
    parts += ["The terms of the training data apply too.", "## Loading it", "In this folder:"]
    parts += [f"```python\n{_loading(folder, to, config)}\n```"] if to in LIBRARIES else []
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


def _scores(run: RunFolder, about: About) -> list[str]:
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
    return [_escaped(" ".join([main, *about.warnings(run, results)])), "\n".join(table)]


def _preprocessing(config: dict[str, Any]) -> str:
    shape = ViTConfig(**config["encoder"])
    (height, width), (rows, columns) = shape.image_size, shape.size_before_crop
    how = "stretched to" if shape.fit == "stretch" else "scaled with its aspect kept, to cover"
    lines = [
        f"An image is {how} {rows} × {columns} px ({shape.interpolation}), in {shape.channels} "
        f"channel{'s' * (shape.channels > 1)}."
    ]
    if shape.fit == "crop" or shape.crop_share < 1:
        lines.append(f"The model sees the central {height} × {width} px.")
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


def _loading(folder: Path, to: str, config: dict[str, Any]) -> str:
    if to == "ctranslate2":
        return CTRANSLATE2_LINES
    lines = TIMM_LINES
    if to != "timm":
        (name,) = json.loads((folder / "config.json").read_bytes())["architectures"]
        lines = TRANSFORMERS_LINES.format(name)
    shape = ViTConfig(**config["encoder"])
    if shape.value_range or shape.bit_depth or shape.bands or shape.channels != 3:
        # Those libraries' own preprocessing is for 8-bit colour.
        lines = lines.rpartition("\n")[0].replace("AutoImageProcessor, ", "") + PREPARE_LINES
    return lines


def _run_of(source: ModelSource) -> RunFolder | None:
    if not is_path(source):
        return None
    path = Path(source).expanduser().resolve()
    run = RunFolder(path.parent if path.name == "model" else path)
    return run if run.is_a_run() and run.config.exists() else None


def _hub_licence(name: str) -> str | None:
    from huggingface_hub import hf_hub_download

    with suppress(Exception):  # with no network or no card, ours says that it is not known
        return str(front_matter(Path(hf_hub_download(name, CARD)))["license"])
    return None


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
