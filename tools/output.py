"""Results go to standard output, for people to read, or as JSON."""

import json
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

from vit.console import printable
from vit.errors import require

UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029]")
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which a terminal would obey


def table(rows: dict[str, Any], indent: str = "") -> str:
    cells = {name: f"{v:.5g}" if isinstance(v, float) else str(v) for name, v in rows.items()}
    width = max(map(len, cells))
    return "\n".join(printable(f"{indent}{name:{width}}  {cell}") for name, cell in cells.items())


def show_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) != "0":
        return  # under a launcher, the first rank speaks for all
    if as_json:
        print(json.dumps(metrics))
        return
    for name, result in metrics.get("per_class", {}).items():
        print(f"{next(iter(result.values())):5.1f}% of {result['count']:<6} {printable(name)}")
    print(table({k: v for k, v in metrics.items() if not isinstance(v, list | dict)}))


def show_findings(found: dict[str, Any], as_json: bool) -> None:
    _print_findings(found, as_json)
    require(not found["bad"], f"{len(found['bad']):,} of the files cannot be read.")


def _print_findings(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    for name, count in found["classes"].items():
        print(f"{count:9,}  {printable(name)}")
    summary = {name: f"{found[name]:,}" for name in ("count", "readable", "unlabelled")}
    summary["classes"] = f"{len(found['classes']):,}"
    for name in ("formats", "channels"):
        summary[name] = ", ".join(f"{kind} ({count:,})" for kind, count in found[name].items())
    print(table(summary | {name: "{}×{}".format(*size) for name, size in found["sizes"].items()}))
    for bad in found["bad"]:
        print(printable(f"{bad['path']}: {bad['reason']}"))


def show_labels(results: Iterable[dict[str, Any]], as_json: bool) -> None:
    for result in results:
        line = f"{result['score']:6.1%}  {result['label']}  {result['path']}"
        if "labels" in result:
            line = f"{'|'.join(result['labels']) or '(none)'}  {result['path']}"
        print(json.dumps(result) if as_json else printable(line), flush=True)


def show_values(results: Iterable[dict[str, Any]], as_json: bool) -> None:
    for result in results:
        values = "  ".join(f"{value:.5g}" for value in result["values"].values())
        print(
            json.dumps(result) if as_json else printable(f"{values}  {result['path']}"), flush=True
        )


def show_masks(results: Iterable[dict[str, Any]], as_json: bool) -> None:
    for result in results:
        found = {name: value for name, value in result.items() if name != "mask"}
        shares = ", ".join(
            f"{name} {share:.0%}" for name, share in list(found["shares"].items())[:5]
        )
        line = f"{found.get('file', found['path'])}  {shares}"
        print(json.dumps(found) if as_json else printable(line), flush=True)


def show_comparison(comparison: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(comparison.rows))
        return
    metric, rows = comparison.metric, comparison.rows
    others = [
        name for name in ("balanced_top1", "f1", "auc", "rmse", "pixel_accuracy") if name in rows[0]
    ]
    lines = [["model", metric, "95% interval", *others]]
    for row in rows:
        interval = f"{row[f'{metric}_low']:.3g} to {row[f'{metric}_high']:.3g}"
        lines.append(
            [
                printable(row["model"]),
                f"{row[metric]:.3g}",
                interval,
                *(f"{row[name]:.3g}" for name in others),
            ]
        )
    lines.append(["always the same answer", f"{rows[0][f'baseline_{metric}']:.3g}"])
    widths = [max(len(line[n]) for line in lines if line[n:]) for n in range(len(lines[0]))]
    for line in lines:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=False)).rstrip()
        )


def show_stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(CONTROLS.sub(lambda match: printable(match[0]), piece), end="", flush=True)
    print()


def show_predictions(guesses: Iterable[tuple[str, float]], as_json: bool) -> None:
    for token, chance in guesses:
        line = f"{printable(token)}\t{chance:.4f}"
        print(json.dumps({"token": token, "chance": chance}) if as_json else line)


def show_translations(results: Iterable[dict[str, Any]], as_json: bool) -> None:
    _show_lines("translation", results, as_json)


def show_trees(results: Iterable[dict[str, Any]], as_json: bool) -> None:
    _show_lines("tree", results, as_json)


def _show_lines(key: str, results: Iterable[dict[str, Any]], as_json: bool) -> None:
    for result in results:
        line = CONTROLS.sub(lambda match: printable(match[0]), result[key])
        if as_json or "top" in result:
            # The source can hold a character that some readers take for a line's end.
            line = UNSAFE_IN_JSON.sub(
                lambda match: json.dumps(match[0])[1:-1], json.dumps(result, ensure_ascii=False)
            )
        sys.stdout.buffer.write(f"{line}\n".encode())  # UTF-8, whatever the locale
        sys.stdout.buffer.flush()
