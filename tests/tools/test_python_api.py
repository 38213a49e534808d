import copy
import logging
import random
import re
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import datasets as torchvision_datasets
from torchvision.transforms import RandomHorizontalFlip, ToTensor

import mae
import vitmae
from tests.helpers import ROOT, assert_same_run, losses, rows, tiny, tiny_mae
from vit import UserError
from vit.runtime.signals import STOP_SIGNALS

SHORT = {"steps": 6, "batch_size": 4, "log_every": 1, "device": "cpu", "precision": "fp32"}


class Fit(vitmae.Task):
    def forward(self, batch):
        errors = self.model(batch[0])[:, 0] - batch[1]
        return errors.square().sum(), len(errors), {"absolute": errors.abs().sum()}


def line(kind=Fit):
    torch.manual_seed(0)
    x = torch.randn(12, 3)
    data = torch.utils.data.TensorDataset(x, x.sum(dim=1))
    return kind(nn.Linear(3, 1), data, data)


def test_the_examples_in_the_docs_run_as_one_script(tmp_path, colours, colours_val):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/train").symlink_to(colours)
    (tmp_path / "photos/val").symlink_to(colours_val)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    check = "assert classifier.head.weight.equal(run.load().head.weight)"
    (tmp_path / "examples.py").write_text("\n".join([*examples, check]))
    done = subprocess.run(
        [sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "2 × " in done.stderr
    assert "Accuracy" in (tmp_path / "runs/rotation/report.html").read_text()


def test_every_form_of_images_gives_the_features_of_the_files(finetuned, colours):
    import datasets

    model, expected = vitmae.load(finetuned), vitmae.embed(finetuned, colours)
    paths = expected["paths"].tolist()
    pictures = [Image.open(path) for path in paths]
    array, labels = np.stack(pictures), [path.split("/")[-2] for path in paths]
    names = datasets.ClassLabel(names=["red", "green", "blue"])
    table = datasets.Dataset.from_dict({"photo": paths, "label": names.str2int(labels)})
    table = table.cast_column("photo", datasets.Image()).cast_column("label", names)
    folder = torchvision_datasets.ImageFolder(colours, ToTensor())
    labelled = [paths, sorted(colours.iterdir()), (array, labels), folder, table]
    labelled.append(torch.utils.data.Subset(folder, range(len(folder))))
    for images in (*labelled, pictures, torch.from_numpy(array).permute(0, 3, 1, 2) / 255):
        np.testing.assert_array_equal(vitmae.embed(model, images)["features"], expected["features"])
    scores = vitmae.evaluate(finetuned, colours)
    for images in labelled:
        assert vitmae.evaluate(model, images)["confusion"] == scores["confusion"]
    assert vitmae.embed(model, paths[::-1])["paths"].tolist() == paths[::-1]
    assert vitmae.prepare(model, paths[0]).equal(vitmae.prepare(model, folder[0][0]))


@pytest.mark.parametrize("images", [[], [1, 2], {"a": 1}, iter([])])
def test_what_is_no_set_of_images_is_refused(images):
    with pytest.raises(UserError, match=r"empty|An image is|cannot serve"):
        vitmae.embed(tiny_mae(), images)


def test_a_run_on_a_random_dataset_resumes_exactly_and_knows_other_data(tmp_path, colours):
    data = torchvision_datasets.ImageFolder(colours, RandomHorizontalFlip())
    init, settings = tiny_mae(), {"train": SHORT | {"save_every": np.int64(3)}, "data": data}
    before = copy.deepcopy(init.state_dict())
    whole = vitmae.pretrain(init=init, out=tmp_path / "a", **settings)
    torch.testing.assert_close(init.state_dict(), before, rtol=0, atol=0)
    cut = shutil.copytree(whole, tmp_path / "b", ignore=shutil.ignore_patterns("model", "*6.s*"))
    vitmae.pretrain(init=init, out=cut, **settings)
    assert_same_run(cut, whole.folder)
    with pytest.raises(UserError, match="data was 30 images"):
        vitmae.pretrain(init=init, out=cut, **settings | {"data": np.zeros((30, 8, 8), np.uint8)})


def test_ones_own_loss_mask_and_transform_are_the_ones_in_use(photos):
    seen = []

    def loss(predicted, target):
        seen.append(target)
        return F.l1_loss(predicted, target, reduction="none")

    def top_row_white(image):
        return F.pad(torch.zeros_like(image[:, 4:]), (0, 0, 4, 0), value=255)

    own = {
        "loss": loss,
        "transform": top_row_white,
        "mask": lambda image, _: image[0, ::4, ::4] == 0,
    }
    vitmae.pretrain(data=photos, **own, **tiny(model__target="raw", train__steps=1))
    *_, last = (target for target in seen if len(target) == 8)
    assert last.shape == (8, 12, 48) and last.max() < -1.5  # only black patches are hidden


def test_a_task_follows_a_plain_loop_and_logs_its_own_metrics(tmp_path):
    task, plain = line(), line()
    settings = {"train": SHORT | {"batch_size": 12, "micro_batch": 5, "workers": 1}}
    run = vitmae.train(task, out=tmp_path, optim={"lr": 0.1, "weight_decay": 0}, **settings)
    optimizer = torch.optim.AdamW(plain.parameters(), betas=(0.9, 0.95), weight_decay=0)
    for row in rows(tmp_path)[:6]:
        loss, count, sums = plain(plain.data.items.tensors)
        assert row["absolute"] == pytest.approx(sums["absolute"].item() / count, rel=1e-4)
        optimizer.param_groups[0]["lr"] = row["lr"]
        (loss / count).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(task.state_dict(), plain.state_dict())
    assert run.metrics["val_count"] == 12 and "absolute" in run.report.read_text()
    with pytest.raises(UserError, match="kind 'custom'"):
        run.load()


def test_a_frozen_teacher_stays_frozen_and_unsaved(tmp_path):
    class Distil(Fit):
        frozen = ["teacher"]

        def forward(self, batch):
            assert not self.teacher.training
            return super().forward([batch[0], self.teacher(batch[0])[:, 0]])

    task = line(Distil)
    task.teacher = nn.BatchNorm1d(3)
    vitmae.train(task, out=tmp_path, train=SHORT)
    torch.testing.assert_close(task.teacher.state_dict(), nn.BatchNorm1d(3).state_dict())
    assert b"teacher.weight" not in max((tmp_path / "checkpoints").iterdir()).read_bytes()


def test_a_datasets_own_exception_comes_out_of_a_worker_after_a_save(tmp_path):
    class Broken(list):
        def __getitem__(self, index):
            if index == 998:
                raise ZeroDivisionError("mine")
            return torch.ones(3), torch.tensor(1.0)

    task = Fit(nn.Linear(3, 1), Broken(range(1000)))
    with pytest.raises(ZeroDivisionError, match="mine"):
        vitmae.train(
            task, out=tmp_path, train=SHORT | {"steps": 25, "batch_size": 40, "workers": 1}
        )
    (checkpoint,) = (tmp_path / "checkpoints").iterdir()
    assert int(checkpoint.stem[-8:]) == len(losses(tmp_path)) > 0


def test_a_call_leaves_its_host_as_it_found_it(photos):
    def state():
        generators = (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        )
        silenced = [name for name in ("tifffile", "torch.onnx") if logging.getLogger(name).disabled]
        return generators, silenced, [signal.getsignal(number) for number in STOP_SIGNALS]

    before = state()
    vitmae.embed(vitmae.pretrain(data=photos, val=photos, **tiny()), photos)
    assert state() == before
    resident = psutil.Process().memory_info().rss
    torch.ones(2**27).sum()
    assert psutil.Process().memory_info().rss < resident + 2**27


def test_a_second_thread_is_refused(tmp_path):
    refusals = []

    def intrude():
        with pytest.raises(UserError, match="Another run") as refusal:
            vitmae.train(line(), out=tmp_path, train=SHORT)
        refusals.append(refusal)

    class Host(Fit):
        def pictures(self):
            (thread := threading.Thread(target=intrude)).start()
            thread.join()
            return {}

    vitmae.train(line(Host), out=tmp_path, train=SHORT)
    assert len(refusals) == 1


def test_saved_models_load_again_and_altered_ones_are_refused(tmp_path, translator, finetuned):
    for number, model in enumerate(
        [tiny_mae(), tiny_mae().encoder, *map(vitmae.load, (translator, finetuned))]
    ):
        again = vitmae.load(vitmae.save(model, tmp_path / str(number)))
        assert type(again) is type(model)
        torch.testing.assert_close(again.state_dict(), model.state_dict())
    model.extra = nn.Linear(1, 1)
    with pytest.raises(UserError, match=r"not saved.*extra\.bias"):
        vitmae.save(model, tmp_path / "altered")
    with pytest.raises(UserError, match="holds other files"):
        vitmae.save(again, tmp_path)
    config = tmp_path / "1/config.json"
    config.write_text(config.read_text().replace('"kind": "encoder"', '"kind": "detector"'))
    with pytest.raises(UserError, match="kind 'detector'"):
        vitmae.load_encoder(config.parent)


def test_masks_in_ones_own_loop_are_fresh_and_checked():
    model, images = tiny_mae(), torch.zeros(2, 3, 16, 16)
    assert not mae.random_order(16, 2).equal(mae.random_order(16, 2))
    assert torch.equal(*(mae.random_order(16, 2, torch.Generator().manual_seed(1)) for _ in "ab"))
    with pytest.raises(ValueError, match="permutation"):
        model(images, (torch.rand(2, 16) < 0.75).long())
    with pytest.raises(UserError, match="pool must be"):
        model.encoder.embed(images, "token")


def test_a_channels_last_model_resumes_exactly(tmp_path):
    class Convolve(vitmae.Task):
        def forward(self, images):
            return self.model(images).square().sum(), len(images)

    def train(out):
        torch.manual_seed(0)
        task = Convolve(
            nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last), torch.randn(8, 3, 4, 4)
        )
        return vitmae.train(
            task, out=out, train=SHORT | {"save_every": 3}, optim={"lr": 0.1}
        ).folder

    whole = train(tmp_path / "a")
    assert_same_run(
        train(
            shutil.copytree(whole, tmp_path / "b", ignore=shutil.ignore_patterns("model", "*6.s*"))
        ),
        whole,
    )
    with pytest.raises(UserError, match="task was Convolve"):
        vitmae.train(Fit(nn.Linear(3, 1), torch.randn(8, 3, 4, 4)), out=whole, train=SHORT)


def test_a_refused_extension_changes_nothing_and_one_from_the_start_is_exact(tmp_path):
    task, optim = line(), {"decay": "wsd", "warmup_steps": 2, "ema": 0.99, "lr": 0.1}
    vitmae.train(task, out=tmp_path / "a", train=SHORT, optim=optim)
    files, longer = sorted((tmp_path / "a").rglob("*")), SHORT | {"steps": 9}
    with pytest.raises(UserError, match="min:absolute or max:absolute"):
        vitmae.train(task, out=tmp_path / "a", train=longer | {"select": "absolute"}, optim=optim)
    assert sorted((tmp_path / "a").rglob("*")) == files
    vitmae.train(task, out=tmp_path / "a", train=longer, optim=optim)
    assert_same_run(tmp_path / "a", vitmae.train(line(), train=longer, optim=optim).folder)
