import shutil
from html.parser import HTMLParser

import pytest

import vitmae
from vit.train.logging.charts import BASELINE, Chart, Line

HOSTILE = "<img src=x onerror=alert(1)>{{7*7}}&猫"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def test_a_run_keeps_a_page_with_curves_pictures_and_settings(pretrained):
    page = Page(pretrained / "report.html")
    assert len(page.all("polyline")[0]["points"].split()) == 8
    assert [image["alt"] for image in page.all("img")] == ["reconstruction, step 8"]
    assert all(word in page.text for word in ("val_loss", "images a second", "optim.lr"))


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path, finetuned, colours):
    shutil.copytree(colours, data := tmp_path / "data")
    (data / "red").rename(data / HOSTILE)
    shutil.copy(data / "blue/0.png", data / HOSTILE / '"><script>.png')
    run = vitmae.probe(
        init=finetuned, data=data, val=data, out=tmp_path / HOSTILE, train={"steps": 20}
    )
    page = Page(run.report)
    assert "Confusion matrix" in page.text and "taken for" in page.text
    assert page.text.count(HOSTILE) >= 5
    assert not page.all("script") and not page.all("link")
    assert page.all("img") and all(i["src"].startswith("data:image/") for i in page.all("img"))


def test_a_comparison_draws_both_runs_and_marks_the_settings_that_differ(
    tmp_path, pretrained, finetuned
):
    page = Page(vitmae.report([pretrained, finetuned], tmp_path / "both.html"))
    assert len({line["stroke"] for line in page.all("polyline")} - {BASELINE}) == 2
    assert {"class": "differs"} in page.all("tr")


def test_the_page_opens_with_what_was_trained_and_does_not_flatter_a_collapsed_model(
    tmp_path, colours
):
    shutil.copytree(colours / "red", tmp_path / "data/red")
    for name in ("a", "b"):
        shutil.copytree(colours / "red", tmp_path / "data" / name)  # nothing tells them apart
    model = {"width": 16, "depth": 1, "heads": 2, "patch_size": 4, "image_size": 8}
    data, train = tmp_path / "data", {"steps": 4, "eval_every": 2}
    run = vitmae.finetune(data=data, val=data, out=tmp_path / "run", model=model, train=train)
    page = Page(run.report)
    opening = " ".join(page.text.partition("Over the run")[0].split())
    assert (
        f"A classifier of 3 classes was trained with its encoder on 30 images from {data}"
        in opening
    )
    assert "accuracy is 33.3% (95% interval 19.2% to 51.2%), against 33.3% for always" in opening
    assert "not clearly better" in opening and "val_" not in opening
    assert "2 3" in [line["stroke-dasharray"] for line in page.all("polyline")[:2]]


@pytest.mark.parametrize("scores", [(98.75, 98.83), (100.0, 100.0), (0.0, 0.1), (50.0, 51.0)])
def test_a_percent_chart_does_not_magnify_noise(scores):
    ticks = Chart("Held-out AUC, %", [Line(list(enumerate(scores)), "black")]).y.ticks
    assert 0 <= ticks[0] <= scores[0] and scores[1] <= ticks[-1] <= 100
    assert ticks[-1] - ticks[0] >= 5


def test_a_classifiers_report_opens_with_a_picture(tmp_path, pretrained, colours, colours_val):
    run = vitmae.probe(init=pretrained, data=colours, val=colours_val, out=tmp_path)
    assert "<img" in run.report.read_text().split("<h2>")[0]
