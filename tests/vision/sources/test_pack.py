import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import vitmae
from tests.helpers import command, photo, write_photos
from vit import UserError
from vit.vision.codecs.images import read_image
from vit.vision.sources.containers import pack
from vit.vision.sources.containers.stored_index import read_index
from vit.vision.sources.containers.stream import Sample, Stream
from vit.vision.sources.find import find_images
from vit.vision.sources.index import open_location


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(pack, "IMAGES_PER_SHARD", 7)


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("seed", range(10))
def test_the_index_finds_every_sample(tmp_path, seed):
    chance = random.Random(seed)
    samples = [
        Sample(
            "".join(chance.choices("ab/. 猫\n\udcff", k=chance.randrange(1, 300))),
            chance.randbytes(chance.choice([0, 1, 511, 512, 513, 3000])),
            chance.choice([None, "cat", "犬"]),
        )
        for _ in range(chance.choice([1, 6, 7, 8, 40]))
    ]
    pack.write_pack(Stream(tmp_path, seed, lambda: iter(samples)), tmp_path)
    files = read_index(tmp_path, tmp_path)
    found = [
        (files.name(n), open_location(files.location(n)).read(), files.stated_label(n))
        for n in range(len(files))
    ]
    assert found == [sample[:3] for sample in sorted(samples, key=lambda sample: sample.name)]


def test_a_pack_is_the_same_dataset_and_webdataset_reads_it(tmp_path, colours):
    import webdataset

    vitmae.pack(colours, tmp_path)
    assert find_images(tmp_path).fingerprint() == find_images(colours).fingerprint()
    shards = sorted(map(str, tmp_path.glob("*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False))
    assert (len(shards), len(samples)) == (5, 30)
    for sample in samples:
        assert sample["png"] == (colours / json.loads(sample["json"])["name"]).read_bytes()


def test_an_interrupted_pack_resumes_to_the_same_bytes(tmp_path, colours, monkeypatch):
    whole, read, with_bytes = vitmae.pack(colours, tmp_path / "whole"), [], pack._with_bytes
    add = pack._add

    def failing(tar, name, content):
        if name.startswith("000000017"):
            raise KeyboardInterrupt
        return add(tar, name, content)

    monkeypatch.setattr(pack, "_add", failing)
    with pytest.raises(KeyboardInterrupt):
        vitmae.pack(colours, tmp_path / "cut")
    with pytest.raises(UserError, match="unfinished"):
        find_images(tmp_path / "cut")
    monkeypatch.setattr(pack, "_add", add)
    monkeypatch.setattr(pack, "_with_bytes", lambda *given: read.append(1) or with_bytes(*given))
    assert stored(vitmae.pack(colours, tmp_path / "cut")) == stored(whole)
    assert len(read) == 30 - 14


def test_other_files_and_other_packs_are_not_overwritten(tmp_path, colours, photos):
    before = stored(vitmae.pack(colours, tmp_path / "pack"))
    for arguments, message in [
        ((photos, tmp_path / "pack"), "other images"),
        ((colours, tmp_path / "pack", 8), "another --short_side"),
        ((colours, tmp_path), "not empty"),
    ]:
        with pytest.raises(UserError, match=message):
            vitmae.pack(*arguments)
    assert stored(tmp_path / "pack") == before


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("shard-000001.tar", lambda data: data[:-1], "missing or cut short"),
        ("index.npz", lambda data: data.replace(b"blue", b"glue"), "damaged"),
        ("pack.json", lambda data: data.replace(b'version": 2', b'version": 3'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_pack_is_refused(tmp_path, colours, name, change, message):
    path = vitmae.pack(colours, tmp_path) / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        find_images(tmp_path)


def test_downsizing_keeps_photos_upright_and_all_else_as_it_is(tmp_path):
    (data := tmp_path / "data").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    photo().resize((600, 400)).save(data / "a.jpg", exif=exif)
    photo().resize((60, 40)).save(data / "b.png")
    Image.fromarray(np.full((200, 200), 999, np.uint16)).save(data / "c.png")
    (data / "d.jpg").write_bytes(b"damaged")
    tifffile.imwrite(data / "e.tif", np.ones((13, 200, 200), np.uint8), metadata=None)
    files = find_images(vitmae.pack(data, tmp_path / "pack", short_side=100))
    expected = Image.fromarray(read_image(data / "a.jpg")).resize((100, 150))
    assert np.abs(read_image(files.location(0)) - np.asarray(expected, float)).mean() < 5
    for index in (1, 2, 3, 4):
        assert (
            open_location(files.location(index)).read() == (data / files.name(index)).read_bytes()
        )


def test_a_pack_of_files_that_were_mended_since_is_not_passed_off_as_new(tmp_path):
    data = write_photos(tmp_path / "data", 9)
    vitmae.pack(data, tmp_path / "pack")
    (data / "001.png").write_bytes((data / "002.png").read_bytes())
    with pytest.raises(UserError, match="changed since"):
        vitmae.pack(data, tmp_path / "pack")


def test_check_reports_counts_classes_sizes_and_each_bad_file(tmp_path):
    for name, size in {"a/1.jpg": (9, 8), "a/2.png": (40, 30), "b/1.jpg": (99, 70)}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo().resize(size).save(tmp_path / name)
    np.save(tmp_path / "loose.npy", np.zeros((13, 20, 20), np.uint16))
    (tmp_path / "b/cut.jpg").write_bytes((tmp_path / "b/1.jpg").read_bytes()[:1500])
    found = vitmae.check(tmp_path)
    (bad,) = found.pop("bad")
    assert bad["path"].endswith("b/cut.jpg") and "truncated" in bad["reason"]
    assert found == {
        "count": 5,
        "readable": 4,
        "unlabelled": 1,
        "classes": {"a": 2, "b": 2},
        "formats": {"JPEG": 2, "PNG": 1, "NPY": 1},
        "channels": {"3": 3, "13": 1},
        "sizes": {"smallest": [9, 8], "median": [40, 30], "largest": [99, 70]},
    }
    done = subprocess.run(command("check", "--data", tmp_path), capture_output=True, text=True)
    said = done.stdout
    assert done.returncode == 1
    assert "99×70" in said and "cut.jpg: " in said


def test_what_is_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    header = {"descr": "<u2", "fortran_order": False, "shape": (9000, 9000, 99)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    (tmp_path / "huge.npy").write_bytes(buffer.getvalue())
    script = f"""
import itertools, resource, types, vitmae, vit.lines, vit.vision.sources.check
resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
print(vitmae.check({str(tmp_path)!r}, 1)["bad"])
endless = types.SimpleNamespace(read1=lambda size: b"x" * size)
try: list(vit.lines.blocks_of_lines(endless, "text", "utf-8"))
except vitmae.UserError as error: print(error)
"""
    capped = ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", script]
    said = subprocess.check_output(capped, text=True, timeout=60)
    assert said.count("over the limit") == 2 and "line 1 has over" in said
