"""The report is one self-contained HTML page about one or more runs. This imports no torch."""

import base64
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from jinja2 import Environment, PackageLoader, Template
from PIL import Image

from vit.errors import require
from vit.files import atomic_write
from vit.results import SIGNATURE
from vit.store.run_folder import RunFolder, is_context, latest_metrics, read_rows
from vit.train.config import flatten

from .charts import BASELINE, COLOURS, Chart, Line
from .summary import About, baseline_of

T = TypeVar("T")

DIAGNOSTICS = {
    "Learning rate": ("lr",),
    "Gradient norm": ("grad_norm",),
    "Throughput, {unit} a second": ("samples_per_s",),
    "Time spent waiting for data, %": ("data_wait",),
}
UNCHARTED = ("step", "epoch", "seconds", "loss_scale", "val_unigram_loss")
PICTURES_SHOWN = 3
MATRIX_CLASSES = 20


class RunView:
    """This is what the page shows of one run."""

    def __init__(self, path: str | Path, colour: str) -> None:
        folder = RunFolder(path)
        require(folder.config.exists() and folder.metrics.exists(), f"{path} is not a run folder.")
        self.name, self.colour = folder.path.resolve().name, colour
        metrics, timings = read_rows(folder.metrics), read_rows(folder.timings)
        # The first timing is mostly start-up.
        self.rows = metrics + [row | {"data_wait": 100 * row["data_wait"]} for row in timings[1:]]
        self.settings = flatten(yaml.safe_load(folder.config.read_bytes()))
        self.results = latest_metrics(metrics)
        self.about = about = About.read(folder)
        self.sentence, self.main_score = about.sentence(folder), about.main_score(self.results)
        self.warnings = about.warnings(folder, self.results)
        if timings:
            speeds = sorted(row["samples_per_s"] for row in timings)
            self.results["samples_per_s"] = speeds[len(speeds) // 2]
            self.results["minutes"] = timings[-1]["seconds"] / 60
        self.newest, self.pictures = _pictures(folder)
        details = json.loads(folder.evaluation.read_bytes()) if folder.evaluation.exists() else {}
        self.mistakes = details.get("val_mistakes", [])
        self.samples = details.get("val_samples", [])
        self.confusion = Confusion(details["val_confusion"]) if "val_confusion" in details else None

    def lines(self, keys: Sequence[str]) -> list[Line]:
        found = {k: [(r["step"], r[k]) for r in self.rows if r.get(k) is not None] for k in keys}
        dashed = [key for key in keys if key.startswith("val_") and len(keys) > 1]
        lines = [
            Line(points, self.colour, "held-out" if k in dashed else "")
            for k, points in found.items()
            if points
        ]
        for key in keys:
            if (
                found[key]
                and key.startswith("val_")
                and (level := self.results.get(baseline_of(key))) is not None
            ):
                lines.append(Line([(0, level), (found[key][-1][0], level)], BASELINE, "baseline"))
        return lines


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

    def drawn(charts: Mapping[str, Sequence[str]]) -> list[Chart]:
        lines = {
            title: [x for view in views for x in view.lines(keys)] for title, keys in charts.items()
        }
        # One point is no curve, and the tables have it.
        return [
            Chart(title, own)
            for title, own in lines.items()
            if any(len(x.points) > 1 and x.style != "baseline" for x in own)
        ]

    unit = _shared([view.about.unit for view in views], "samples")
    page = _template().render(
        signature=SIGNATURE,
        runs=views,
        charts=drawn(_charts(views)),
        diagnostics=drawn({title.format(unit=unit): keys for title, keys in DIAGNOSTICS.items()}),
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
    charts = {title: keys for view in views for title, keys in view.about.charts.items()}
    charts[_shared([view.about.loss_title for view in views], "Loss")] = ("loss", "val_loss")
    named = {key for keys in (*charts.values(), *DIAGNOSTICS.values()) for key in keys} | {
        *UNCHARTED
    }
    rows = (row for view in views for row in view.rows)
    counts = Counter(key for row in rows for key, value in row.items() if isinstance(value, float))
    others: dict[str, list[str]] = {}
    for key in (
        key
        for key, count in counts.items()
        if count > 1 and key not in named and not is_context(key)
    ):
        others.setdefault(key.removeprefix("val_").replace("_", " ").capitalize(), []).append(key)
    return {**charts, **others}


def _shared(values: list[str], otherwise: str) -> str:
    return values[0] if len(set(values)) == 1 else otherwise


def pictures_in(folder: RunFolder) -> list[tuple[int, str, Path]]:
    """List each picture's step, name and path, oldest first."""
    paths = folder.pictures.glob(f"*-{8 * '[0-9]'}.png")
    return sorted((int(path.stem[-8:]), path.stem[:-9], path) for path in paths)


def evenly_spaced(items: list[T], count: int) -> list[T]:
    """Return up to `count` of them, with the last and the first."""
    places = {
        len(items) - 1 - round(n * (len(items) - 1) / max(count - 1, 1)) for n in range(count)
    }
    return [item for place, item in enumerate(items) if place in places]


def _pictures(folder: RunFolder) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return captions and sources: of the newest pictures, and of a few earlier ones."""

    def shown(step: int, name: str, path: Path) -> tuple[str, str]:
        with Image.open(path) as picture:
            return f"{name}, step {step}" if step else name, data_uri(picture)

    found = pictures_in(folder)
    earlier = [one for one in found if one[0] < found[-1][0] and one[1] == found[0][1]]
    newest = [one for one in found if one[0] == found[-1][0]]
    return [shown(*one) for one in newest], [
        shown(*one) for one in evenly_spaced(earlier, PICTURES_SHOWN)
    ]
