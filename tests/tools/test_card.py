import json
import re
import shutil

import pytest
import torch
import transformers
import yaml
from huggingface_hub import ModelCard

import vitmae
from mae.masking import random_order
from tests.helpers import randomised, tiny_mae
from vit import UserError


@pytest.mark.parametrize("to", ["timm", "hf"])
def test_a_card_has_the_data_scores_and_licence_and_its_lines_run(
    tmp_path, monkeypatch, pretrained, colours, colours_val, to
):
    base = vitmae.export(pretrained, "timm", tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    data = {"data": colours, "val": colours_val}
    first = vitmae.probe(init=base, **data, out=tmp_path / "first")
    run = vitmae.probe(init=first, **data, out=tmp_path / "second")
    shutil.rmtree(base)
    shutil.rmtree(first)
    monkeypatch.chdir(vitmae.export(run.model, to, tmp_path / "out"))
    text = ModelCard.load("README.md").text
    assert "base: cc-by-nc-4.0" in text and "on 30 images" in text and "blue, green, red" in text
    assert f"accuracy is {run.metrics['val_top1']:.1f}%" in text and "0.485" in text
    assert str(tmp_path.parent) not in text
    exec(re.search("```python\n(.*?)```", text, re.S)[1], names := {})
    assert isinstance(names["model"], torch.nn.Module)
    for number, model in enumerate(
        (".", vitmae.load(run, image_size=8), *run.folder.glob("checkpoints/*"))
    ):
        again = vitmae.export(model, "timm", tmp_path / str(number))
        assert ModelCard.load(again / "README.md").data.license == "cc-by-nc-4.0"


@pytest.mark.parametrize("target", ["normalised", "raw"])
def test_a_whole_mae_goes_to_transformers_and_back(tmp_path, target):
    model, images, order = (
        randomised(tiny_mae(target)),
        torch.randn(2, 3, 16, 16),
        random_order(16, 2),
    )
    folder = vitmae.export(model, "hf-mae", tmp_path / "out")
    peer, info = transformers.ViTMAEForPreTraining.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values())
    found = peer.eval()(images, noise=order.argsort().float())
    torch.testing.assert_close(found.logits, model.predict(images, order), rtol=0, atol=1e-4)
    torch.testing.assert_close(found.loss, model(images, order).mean())
    torch.testing.assert_close(vitmae.load(folder)(images, order), model(images, order))
    with pytest.raises(UserError, match="target mean_colour"):
        vitmae.export(tiny_mae("mean_colour"), "hf-mae", tmp_path / "other")


def test_a_card_names_a_hub_model_in_full(tmp_path, pretrained, colours):
    run = vitmae.probe(init=pretrained, data=colours, out=tmp_path / "run")
    settings, about = run.folder / "config.yaml", run.folder / "about.json"
    settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | {"init": "lab/vit"}))
    about.write_text(json.dumps(json.loads(about.read_text()) | {"origins": {"lab/vit": "mit"}}))
    card = vitmae.export(run, "timm", tmp_path / "out") / "README.md"
    assert "It started from lab/vit." in card.read_text()
