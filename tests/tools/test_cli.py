import json
import re
import subprocess
import sys

import pytest
from PIL import Image

import vitmae
from mae.settings import PretrainConfig
from tests.helpers import assert_same_run, flags, tiny
from vit.text.lm.settings import LanguageModellingConfig
from vit.text.parsing.config import ParsingConfig
from vit.text.translation.settings import TranslationConfig
from vit.vision.downstream.settings import FinetuneConfig, ProbeConfig
from vitmae.cli import COMMANDS, main
from vitmae.settings import resolve


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vitmae", *map(str, arguments)])
        try:
            main()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_help_and_settings_need_no_torch():
    script = f"""
import contextlib, sys, vit, mae
from vitmae.cli import dispatch
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        dispatch([name, "--help"])
with contextlib.suppress(vit.UserError):
    dispatch(["pretrain", "--data=a", "--out=b", "--model.image_size=100"])
assert "torch" not in sys.modules
"""
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert shown.count(b"usage: vitmae") == len(COMMANDS)


def test_using_a_model_imports_neither_the_loop_nor_the_compiler(
    pretrained, finetuned, translator, colours
):
    script = f"""
import sys, vitmae
list(vitmae.classify("{finetuned}", "{colours}"))
vitmae.embed("{pretrained}", "{colours}")
vitmae.translate("{translator}", "one.")
assert "vit.train" not in sys.modules
vitmae.evaluate("{pretrained}", "{colours}")
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_commands_give_what_the_calls_give(cli, tmp_path, pretrained, photos, held_out):
    code, out, err = cli(
        "pretrain", *flags(tiny(data=photos, val=held_out, out=tmp_path)), "--json"
    )
    assert (code, json.loads(out)["model"]) == (0, str(tmp_path / "model"))
    assert all(word in err for word in ("loss", "images/s", "data wait", "left"))
    assert_same_run(tmp_path, pretrained)

    source = ["--model", tmp_path, "--data", held_out]
    assert json.loads(cli("evaluate", *source, "--json")[1]) == vitmae.evaluate(tmp_path, held_out)
    cli("reconstruct", *source, "--out", tmp_path / "a.png", "--mask_ratios", 0.5, 0.9, "--seed", 3)
    expected = vitmae.reconstruct(tmp_path, held_out, mask_ratios=[0.5, 0.9], seed=3)
    assert Image.open(tmp_path / "a.png").tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (["--train.stpes", "3"], "Did you mean --train.steps?"),
        (["--epochs", "3"], "Did you mean --train.epochs?"),
        (["--train.steps", "many"], "train.steps"),
        (["--train.batch_size", "0"], "train.batch_size must be above 0"),
        (["--config", "mae-bsae"], "Did you mean mae-base?"),
        (["--config", "typo.yaml"], "typo.yaml:2"),
        (["--config", "broken.yaml"], "broken.yaml"),
        (["--config", "twice.yaml"], "line 3: `train` is there twice"),
        (["--model.image_size", "100"], "do not divide images of 100×100"),
        (["--model.mask_ratio", "1"], "mask ratio"),
        (["--data", "nowhere"], "no file or folder at nowhere"),
        (["--data", "empty"], "no images in empty"),
        (["--val", "empty"], "no images in empty"),
        (["--init", "empty/nothing"], "no model at empty/nothing"),
        (["--init", "typo.yaml"], "cannot be read as a model"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(
    cli, tmp_path, monkeypatch, photos, mistake, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.yaml").write_text("train:\n  epocs: 3\n")
    (tmp_path / "twice.yaml").write_text("train:\n  epochs: 6\ntrain:\n  seed: 1\n")
    (tmp_path / "broken.yaml").write_text("train: [1,\n")
    code, out, err = cli("pretrain", "--data", photos, "--out", "run", *mistake)
    assert (code, out, err.count("Error: ")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_epochs_given_by_the_user_beat_a_recipes_steps():
    places = {"data": "a", "out": "b"}
    assert resolve(PretrainConfig, "mae-demo", places).train.steps
    settings = resolve(PretrainConfig, "mae-demo", places | {"train": {"epochs": 2}})
    assert (settings.train.steps, settings.train.epochs) == (None, 2)
    assert (settings.train.compile, settings.model.patch_size) == (False, 4)


@pytest.mark.parametrize(("size", "millions"), [("base", 86), ("large", 303), ("huge", 631)])
def test_the_papers_recipes(size, millions):
    import torch

    from mae.model import MAE

    settings = resolve(PretrainConfig, f"mae-{size}", {"data": "a", "out": "b"})
    with torch.device("meta"):
        model = MAE(settings.model.mae())
    assert round(sum(p.numel() for p in model.encoder.parameters()) / 1e6) == millions
    assert (settings.train.batch_size, settings.optim.base_lr) == (4096, 1.5e-4)
    assert (model.config.target, model.config.mask_ratio) == ("normalised", 0.75)


def test_the_demo_draws_a_photo_that_it_did_not_train_on(cli, tmp_path):
    code, out, _ = cli("demo", "--out", tmp_path, "--steps", 2)
    assert (code, out) == (0, f"{tmp_path / 'reconstruction.png'}\n")
    assert Image.open(out.strip()).width > 3 * 256
    assert not list(tmp_path.glob("photos/train/chelsea*"))


def test_bench_reports_a_plausible_mfu(cli):
    out = cli("bench", "--config=mae-demo", "--batch_size=4", "--compile=false", "--json")[1]
    figures = json.loads(out)
    assert 0 < figures["mfu"] < 1
    assert figures["images_per_s"] > 0 < figures["peak_memory_gb"]


def test_a_size_or_an_init_model_beats_a_recipes_shape():
    places = {"data": "a", "out": "b"}
    assert (
        resolve(PretrainConfig, "mae-cifar", places | {"model.size": "small"})
        .model.mae()
        .encoder.width
        == 384
    )
    model = resolve(PretrainConfig, "mae-base", places | {"init": "c"}).model
    assert (model.size, model.decoder_depth, model.target) == (None, None, None)


def test_the_commands_that_use_a_classifier(cli, tmp_path, finetuned, colours_val):
    source = ["--model", finetuned, "--data", colours_val]
    lines = cli("classify", *source, "--json")[1].splitlines()
    assert list(map(json.loads, lines)) == list(vitmae.classify(finetuned, colours_val))
    assert "100.0% of 3      green" in cli("evaluate", *source)[1]
    for *arguments, out in [
        ("embed", *source, "--pool", "mean", "a.npz"),
        ("visualize", *source, "--layer", "-1", "a.png"),
        ("export", "--model", finetuned, "--to", "timm", "timm"),
        ("report", finetuned, finetuned, "a.html"),
    ]:
        assert cli(*arguments, "--out", tmp_path / out)[:2] == (0, f"{tmp_path / out}\n")
        assert (tmp_path / out).exists()


@pytest.mark.parametrize("recipe", vitmae.list_recipes())
def test_every_recipe_parses_and_says_what_to_expect(cli, recipe):
    kinds = dict.fromkeys(["mae", "vit", "beit", "distill", "igpt"], PretrainConfig) | {
        "probe": ProbeConfig
    }
    kinds |= dict.fromkeys(["gpt", "gpt2", "bert", "lm", "xl"], LanguageModellingConfig)
    kind = (kinds | {"translate": TranslationConfig, "parse": ParsingConfig}).get(
        recipe.split("-")[0], FinetuneConfig
    )
    languages = {"source": "en", "target": "de"} if kind is TranslationConfig else {}
    resolve(kind, recipe, {"data": "a", "out": "b"} | languages)
    assert re.search("# (Published|Measured|Not measured)", cli("recipes", recipe)[1])


def test_help_shows_the_default_recipes_values(cli):
    shown = " ".join(cli("pretrain", "--help")[1].split())
    assert "in epochs. Default: 1600." in shown and "a patch in pixels. Default: 16." in shown


def test_a_recipe_may_be_utf16_and_have_an_empty_section(tmp_path):
    (tmp_path / "mine.yaml").write_text("optim:\ntrain:\n  epochs: 6\n", encoding="utf-16")
    assert (
        resolve(PretrainConfig, tmp_path / "mine.yaml", {"data": "a", "out": "b"}).train.epochs == 6
    )
