import shutil
from html.parser import HTMLParser

import vitmae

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
    assert all(word in page.text for word in ("val_loss", "Samples a second", "optim.lr"))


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
    assert len({line["stroke"] for line in page.all("polyline")}) == 2
    assert {"class": "differs"} in page.all("tr")
