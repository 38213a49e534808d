"""The report is one self-contained HTML page about one or more runs. This imports no torch."""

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
from vit.results import SIGNATURE
from vit.store.run_folder import RunFolder, is_context, latest_metrics, read_rows
from vit.train.config import flatten

from .charts import COLOURS, Chart, Line

# These are each chart's title and metrics. A task's own charts come between the two groups.
FIRST_CHARTS = {"Loss": ("loss", "val_loss")}
LAST_CHARTS = {
    "Learning rate": ("lr",),
    "Gradient norm": ("grad_norm",),
    "Samples a second": ("samples_per_s",),
    "Share of time waiting for data": ("data_wait",),
}
UNCHARTED = ("step", "epoch", "seconds", "loss_scale")
PICTURES_SHOWN = 4
MATRIX_CLASSES = 20


class RunView:
    """This is what the page shows of one run."""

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
        self.pictures = _pictures(folder)
        self.charts = json.loads(folder.charts.read_bytes()) if folder.charts.exists() else {}
        details = json.loads(folder.evaluation.read_bytes()) if folder.evaluation.exists() else {}
        self.mistakes = details.get("val_mistakes", [])
        self.samples = details.get("val_samples", [])
        self.confusion = Confusion(details["val_confusion"]) if "val_confusion" in details else None

    def lines(self, keys: Sequence[str]) -> list[Line]:
        found = {k: [(r["step"], r[k]) for r in self.rows if r.get(k) is not None] for k in keys}
        dashed = [key for key in keys if key.startswith("val_") and len(keys) > 1]
        return [Line(points, self.colour, k in dashed) for k, points in found.items() if points]


class Confusion:
    """This is the confusion matrix. Of many classes, it shows those with the most errors."""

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
        title: [x for view in views for x in view.lines(keys)]
        for title, keys in _charts(views).items()
    }
    page = _template().render(
        signature=SIGNATURE,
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
    picture.convert("RGB").save(encoded, "JPEG", quality=88, subsampling=0)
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


def _charts(views: list[RunView]) -> dict[str, Sequence[str]]:
    """A metric that no chart names gets one of its own, once it has two values."""
    charts = FIRST_CHARTS | {title: keys for view in views for title, keys in view.charts.items()}
    named = {key for keys in (charts | LAST_CHARTS).values() for key in keys} | {*UNCHARTED}
    rows = (row for view in views for row in view.rows)
    counts = Counter(key for row in rows for key, value in row.items() if isinstance(value, float))
    others: dict[str, list[str]] = {}
    for key in (
        key
        for key, count in counts.items()
        if count > 1 and key not in named and not is_context(key)
    ):
        others.setdefault(key.removeprefix("val_"), []).append(key)
    return {**charts, **others, **LAST_CHARTS}


def pictures_in(folder: RunFolder) -> list[tuple[int, str, Path]]:
    """List each picture's step, name and path, oldest first."""
    paths = folder.pictures.glob(f"*-{8 * '[0-9]'}.png")
    return sorted((int(path.stem[-8:]), path.stem[:-9], path) for path in paths)


def _pictures(folder: RunFolder) -> list[tuple[str, str]]:
    """Return a caption and a source for a few of them, from the first to the last."""
    paths = pictures_in(folder)
    places = {round(n * (len(paths) - 1) / (PICTURES_SHOWN - 1)) for n in range(PICTURES_SHOWN)}
    shown = []
    for step, name, path in (found for place, found in enumerate(paths) if place in places):
        with Image.open(path) as picture:
            shown.append((f"{name}, step {step}", data_uri(picture)))
    return shown
