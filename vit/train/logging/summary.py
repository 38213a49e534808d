"""A summary says in plain words what a run trained, and how well. This module imports no torch."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from vit.store.origins import Origins
from vit.store.run_folder import Row, RunFolder, latest_metrics, read_rows


@dataclass
class About:
    """This is what a task says of itself. It is kept in the run folder, for the report."""

    purpose: str = "A model was trained"
    samples: str = "the data"  # such as "700 images"
    steps: int | None = None
    unit: str = "samples"
    loss_title: str = "Loss"
    baseline: str = "a trivial baseline"
    charts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    origins: Origins = field(default_factory=dict)

    @classmethod
    def read(cls, folder: RunFolder) -> "About":
        return cls(**json.loads(folder.about.read_bytes())) if folder.about.exists() else cls()

    def sentence(self, folder: RunFolder, shown: Callable[[str], str] = str) -> str:
        settings = yaml.safe_load(folder.config.read_bytes())
        done = latest_metrics(read_rows(folder.metrics))["step"]
        source = f" from {shown(settings['data'])}" if settings.get("data") else ""
        text = f"{self.purpose} on {self.samples}{source}"
        if done < (self.steps or 0):
            text += f", for {done:,} of its {self.steps:,} steps so far"
        elif done:
            text += f", for {done:,} steps"
        if "init" in settings:
            start = shown(settings["init"]) if settings["init"] else "random weights"
            text += f". It started from {start}"
        if settings.get("teacher"):
            text += f", and its teacher was {shown(settings['teacher'])}"
        return f"{text}."

    def main_score(self, results: Row) -> str | None:
        """The main score is the first held-out one that the task charts, or else the loss."""
        titles = {key: title for title, keys in self.charts.items() for key in keys[:1]}
        titles["val_loss"] = "Held-out loss"
        key = next((k for k in titles if k.startswith("val_") and results.get(k) is not None), None)
        if key is None:
            return None
        title, unit = titles[key].removesuffix(", %"), "%" * titles[key].endswith(", %")

        def number(name: str) -> str:
            return f"{results[name]:.1f}%" if unit else f"{results[name]:.3g}"

        text = f"{title} is {number(key)}"
        if results.get(f"{key}_low") is not None:
            text += f" (95% interval {number(f'{key}_low')} to {number(f'{key}_high')})"
        if results.get(baseline_of(key)) is not None:
            text += f", against {number(baseline_of(key))} for {self.baseline}"
        return f"{text}."

    def warnings(self, folder: RunFolder, results: Row) -> list[str]:
        found = [results["val_warning"]] if results.get("val_warning") else []
        settings = yaml.safe_load(folder.config.read_bytes())
        if (
            settings.get("val")
            and Path(settings["val"]) == Path(settings["data"])
            and settings["val"][0] != "<"
        ):
            found.append("The held-out data is the training data, so its scores say little.")
        for key in (name.removesuffix("_low") for name in results if name.endswith("_low")):
            low, baseline, high = (
                results.get(k) for k in (f"{key}_low", baseline_of(key), f"{key}_high")
            )
            if low is not None and baseline is not None and high is not None:
                if low <= baseline <= high:
                    found.append(f"The model is not clearly better than {self.baseline}.")
                elif (baseline < low) == key.endswith("loss"):
                    found.append(f"The model is worse than {self.baseline}.")
        if chosen_by := results.get("selected_on_val_by"):
            found.append(
                f"The held-out {chosen_by} chose this model, so its scores are somewhat too good."
            )
        if unreadable := results.get("val_unreadable"):
            found.append(f"{unreadable:,} held-out files could not be read, and are not scored.")
        return found


def baseline_of(key: str) -> str:
    return f"val_baseline_{key.removeprefix('val_')}"
