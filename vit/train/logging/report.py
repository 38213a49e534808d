"""One self-contained HTML page about a run, or about several side by side. Imports no torch."""

import base64
import io
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, Template
from PIL import Image

from vit.errors import require
from vit.files import atomic_write
from vit.store.run_folder import RunFolder, latest_metrics, read_rows
from vit.train.config import flatten

from .charts import COLOURS, Chart, Line

# Each chart's title, and the logged figures that it draws.
CHARTS = {
    "Loss": ("loss", "val_loss"),
    "Held-out top-1, %": ("val_top1",),
    "Held-out top-5, %": ("val_top5",),
    "Held-out BLEU": ("val_bleu",),
    "Held-out chrF": ("val_chrf",),
    "Linear probe top-1, %": ("probe_top1",),
    "k-NN top-1, %": ("knn_top1",),
    "Learning rate": ("lr",),
    "Gradient norm": ("grad_norm",),
    "Images or tokens a second": ("samples_per_s",),
    "Share of time waiting for data": ("data_wait",),
}
PICTURES_SHOWN = 4
MATRIX_CLASSES = 20


class RunView:
    """What the page shows of one run."""

    def __init__(self, path: str | Path, colour: str) -> None:
        folder = RunFolder(path)
        require(folder.config.exists() and folder.metrics.exists(), f"{path} is not a run folder.")
        self.name, self.colour = folder.path.resolve().name, colour
        metrics, timings = read_rows(folder.metrics), read_rows(folder.timings)
        self.rows = metrics + timings[1:]  # the first timing is mostly start-up
        self.settings = flatten(yaml.safe_load(folder.config.read_bytes()))
        self.results = latest_metrics(metrics)
        if timings:
            speeds = sorted(row["samples_per_s"] for row in timings)
            self.results["samples_per_s"] = speeds[len(speeds) // 2]
            self.results["minutes"] = timings[-1]["seconds"] / 60
        self.pictures = _pictures(folder.pictures)
        details = json.loads(folder.evaluation.read_bytes()) if folder.evaluation.exists() else {}
        self.mistakes = details.get("val_mistakes", [])
        self.samples = details.get("val_samples", [])
        self.confusion = Confusion(details["val_confusion"]) if "val_confusion" in details else None

    def lines(self, keys: Sequence[str]) -> list[Line]:
        found = {k: [(r["step"], r[k]) for r in self.rows if r.get(k) is not None] for k in keys}
        return [Line(points, self.colour, k == "val_loss") for k, points in found.items() if points]


class Confusion:
    """The matrix, for the classes with the most errors if there are too many to show."""

    def __init__(self, entries: list[tuple[str, str, int]]) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.totals: Counter[str] = Counter()
        errors: Counter[str] = Counter()
        for label, predicted, count in entries:
            self.counts[label, predicted] += count
            self.totals[label] += count
            for name in (label, predicted):
                errors[name] += count * (label != predicted)
        self.classes = sorted(name for name, _ in errors.most_common(MATRIX_CLASSES))
        self.left_out = len(errors) - len(self.classes)


def write_report(runs: Sequence[str | Path], out: Path) -> None:
    views = [RunView(run, COLOURS[index % len(COLOURS)]) for index, run in enumerate(runs)]
    if len({view.name for view in views}) < len(views):
        for view, run in zip(views, runs, strict=True):
            view.name = str(run)
    drawn = {
        title: [x for view in views for x in view.lines(keys)] for title, keys in CHARTS.items()
    }
    page = _template().render(
        runs=views,
        charts=[Chart(title, lines) for title, lines in drawn.items() if lines],
        results=_table([view.results for view in views]),
        settings=_table([view.settings for view in views]),
    )
    with atomic_write(out) as draft:
        # File names need not be valid UTF-8.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def data_uri(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


@cache
def _template() -> Template:
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True)
    return environment.get_template("report.html")


def _table(columns: list[dict[str, Any]]) -> dict[str, list[str]]:
    def shown(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)

    keys = dict.fromkeys(key for column in columns for key in column)
    rows = {key: [shown(column.get(key)) for column in columns] for key in keys}
    return {key: cells for key, cells in rows.items() if any(cells)}


def _pictures(folder: Path) -> list[tuple[str, str]]:
    """A caption and a source for a few of them, from the first to the last."""
    paths = sorted(folder.glob("*-[0-9]*.png"))
    places = {round(n * (len(paths) - 1) / (PICTURES_SHOWN - 1)) for n in range(PICTURES_SHOWN)}
    shown = []
    for path in (path for place, path in enumerate(paths) if place in places):
        name, _, step = path.stem.rpartition("-")
        with Image.open(path) as picture:
            shown.append((f"{name}, step {step.lstrip('0') or 0}", data_uri(picture)))
    return shown
