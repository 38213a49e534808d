"""Every way to store a dataset gives the same images and labels."""

import hashlib
import io
import json
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import vitmae
from tests.helpers import contents, losses, members, tar_of, tiny, write_archive
from vit import UserError
from vit.vision.codecs.images import read_image
from vit.vision.sources.classes import read_labels
from vit.vision.sources.containers import archives
from vit.vision.sources.find import find_images
from vit.vision.sources.splits import find_splits


def write_parquet(path, pairs, classes):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": classes}}
    rows = [{"image": {"bytes": image, "path": None}, "label": label} for label, image in pairs]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), path, 4)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz", "a.zip"])
@pytest.mark.parametrize("prefix", ["", "./", "my/colours/"])
def test_an_archive_is_the_same_dataset_as_its_folder(tmp_path, colours, name, prefix):
    clutter = dict.fromkeys(["__MACOSX/red/1.png", "red/._1.png", "README", "red/0.json"], b"[")
    archive = write_archive(
        tmp_path / name, dict(reversed((members(colours, prefix) | clutter).items()))
    )
    assert contents(archive) == contents(colours)
    assert find_images(archive).fingerprint() == find_images(colours).fingerprint()
    assert find_images(archive).path(0) == f"{archive / prefix}/blue/0.png"


def test_every_command_reads_an_archive(tmp_path, photos, pretrained, finetuned, colours_val):
    vitmae.pretrain(
        data=write_archive(tmp_path / "a.zip", members(photos)), out=tmp_path / "run", **tiny()
    )
    assert losses(tmp_path / "run") == losses(pretrained)
    archive = write_archive(tmp_path / "val.tar", members(colours_val))
    assert vitmae.evaluate(finetuned, archive) == vitmae.evaluate(finetuned, colours_val)
    for call in (vitmae.reconstruct, vitmae.visualize):
        assert call(pretrained, archive).tobytes() == call(pretrained, colours_val).tobytes()
    features = [vitmae.embed(finetuned, data)["features"] for data in (archive, colours_val)]
    assert np.array_equal(*features)
    assert next(vitmae.classify(finetuned, archive))["path"] == f"{archive}/green/0.png"


@pytest.mark.parametrize("name", ["all.tar", "all.zip"])
def test_splits_inside_an_archive(tmp_path, colours, colours_val, name):
    archive = write_archive(
        tmp_path / name, members(colours, "train/") | members(colours_val, "val/")
    )
    assert contents(archive / "val") == contents(colours_val)
    assert list(map(len, find_splits(str(archive), str(archive / "val")))) == [30, 6]
    with pytest.raises(UserError, match="splits, not classes"):
        contents(archive)
    with pytest.raises(UserError, match="no images in test"):
        contents(archive / "test")


@pytest.mark.parametrize("outer", ["train.tar", "train.tar.gz", None])
def test_imagenets_tar_of_tars_whole_or_unpacked_once(tmp_path, colours, outer):
    tars = {f"{folder.name}.tar": tar_of(members(folder)) for folder in colours.iterdir()}
    for name, content in {} if outer else tars.items():
        (tmp_path / name).write_bytes(content)
    assert contents(write_archive(tmp_path / outer, tars) if outer else tmp_path) == contents(
        colours
    )


def test_imagenets_flat_validation_folder_with_kaggles_csv(tmp_path, colours):
    (val := tmp_path / "ILSVRC/Data/CLS-LOC/val").mkdir(parents=True)
    rows = ["ImageId,PredictionString"]
    for number, (label, content) in enumerate(contents(colours)):
        (val / f"ILSVRC2012_val_{number:08}.JPEG").write_bytes(content)
        rows.insert(1, f"ILSVRC2012_val_{number:08},{label} 1 2 3 4 {label} 5 6 7 8 ")
    with pytest.raises(UserError, match="LOC_val_solution"):
        contents(val)
    (solution := tmp_path / "LOC_val_solution.csv").write_text("\n".join(rows))
    assert contents(val) == contents(solution) == contents(colours)


@pytest.mark.parametrize("pattern", ["", "train-*", "train-{00..02}.tar"])
def test_shards_that_webdataset_wrote(tmp_path, colours, pattern):
    import webdataset

    expected = [({"blue": "2", "green": "10", "red": "0"}[k], v) for k, v in contents(colours)]
    with webdataset.ShardWriter(str(tmp_path / "train-%02d.tar"), 12, verbose=0) as shards:
        for number, (label, image) in enumerate(expected):
            said = {"cls": int(label)} if number % 2 else {"json": {"label": int(label)}}
            shards.write({"__key__": f"{number % 12}", "in.png": image, "npy": np.ones(3)} | said)
    assert contents(tmp_path / pattern) == sorted(expected)
    assert read_labels(find_images(tmp_path)).classes == ["0", "2", "10"]


def test_shards_without_labels_are_not_taken_for_classes(tmp_path, photos):
    for number in range(2):
        write_archive(tmp_path / f"images_part{number}.tar", members(photos))
    assert len(find_images(tmp_path)) == 40
    with pytest.raises(UserError, match="no label"):
        contents(tmp_path)


def test_hugging_face_parquet(tmp_path, colours):
    classes = ["red", "blue", "green"]
    pairs = [(classes.index(label), image) for label, image in contents(colours)]
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", pairs[:13], classes)
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", pairs[13:], classes)
    shutil.copy(colours / "red/0.png", tmp_path / "teaser.png")
    assert contents(tmp_path) == contents(colours)
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [(-1, pairs[0][1])], classes)
    with pytest.raises(UserError, match="several splits: test, train"):
        contents(tmp_path)
    assert contents(tmp_path / "**/*train*") == contents(colours)
    with pytest.raises(UserError, match="has no label"):
        contents(tmp_path / "data/test-*")


def test_imagenets_classes_agree_as_names_numbers_and_wordnet_ids(tmp_path, photos):
    image, names = (photos / "000.png").read_bytes(), ["tench, Tinca tinca", *999 * ["crane"]]
    write_parquet(tmp_path / "val.parquet", [(134, image), (517, image)], names)
    write_archive(
        tmp_path / "val.tar", {"a.png": image, "a.cls": b"134", "b.png": image, "b.cls": b"517"}
    )
    assert [label for label, _ in contents(tmp_path / "val.parquet")] == ["n02012849", "n03126707"]
    for name in ("val.parquet", "val.tar"):
        assert read_labels(find_images(tmp_path / name), names).values.tolist() == [134, 517]


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("", "{path},{label}\n", "utf-8"),
        ("File;Species\r\n", "{windows};{label}\r\n;\r\n", "utf-8-sig"),
        ("My photos\n\nlabel\tsize\tpath\n", '{label}\t1,5\t"{absolute}"\n', "utf-16"),
        (",path,kind\n", "{n}, ./{path} , {label}\n", "utf-8"),
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, colours, header, row, encoding):
    shutil.copytree(colours, tmp_path / "Blümchen")
    for n, path in enumerate(members(tmp_path)):
        spellings = {"windows": path.replace("/", "\\"), "absolute": tmp_path / path}
        header += row.format(n=n, path=path, label=path.split("/")[1], **spellings)
    (tmp_path / "labels.csv").write_bytes(header.encode(encoding))
    assert contents(tmp_path / "labels.csv") == contents(colours)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,grün\n", "line 1 .* CSV UTF-8"),
        ("id,label\nx,cat\n", "no column of image files"),
        ("a.png,cat\nb,dog\n", "line 2: 'b' is not"),
        ("path,label\na.png,cat\na.png,big, red dog\n", "line 3 has too many cells"),
        ("b.png,cat\n", "--table.images"),
        ("a.png,cat\rb.png,Cat.\r", "'Cat.' and 'cat'"),
        ("a.png,-1\nb.png,0\n", "--table.unlabelled"),
        ("a.png,cat,Ann\nb.png,cat,Bo\nc.png,dog,Bo\n", "--table.label 2"),
        ("a.png,cat\na.png,dog\n", "two labels"),
        ("a.png,cat,train\nb.png,dog,Test\n", "has the splits test, train"),
    ],
)
def test_an_unclear_csv_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.png").touch()
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(UserError, match=message):
        contents(tmp_path / "a.csv")


def test_images_that_a_csv_holds_out_are_not_trained_on(tmp_path, colours):
    (tmp_path / "link").symlink_to(colours)
    (tmp_path / "val.csv").write_text(f"link/red/1.png,red\n{colours}/blue/2.png,blue\n")
    data, _ = find_splits(str(colours), str(tmp_path / "val.csv"))
    assert len(data) == 28 and "red/1.png" not in data.names()


def test_a_csv_with_ids_and_splits(tmp_path, colours):
    (tmp_path / "link").symlink_to(colours)
    rows = [
        f"{n},link/{name},{name[:-6]},{['train', 'val'][n % 2]}\n"
        for n, name in enumerate(members(colours))
    ]
    (tmp_path / "all.csv").write_text("".join(rows))
    halves = [contents(tmp_path / "all.csv" / split) for split in ("train", "val")]
    assert len(halves[0]) == 15 and sorted(halves[0] + halves[1]) == contents(colours)


@pytest.mark.parametrize(("data", "val"), [("*.zip", "part-2.zip"), ("", "part-{2..2}.zip")])
def test_shards_that_are_held_out_are_not_trained_on(tmp_path, photos, data, val):
    for number in range(3):
        write_archive(
            tmp_path / f"part-{number}.zip",
            {k: v + bytes(number) for k, v in members(photos).items()},
        )
    assert list(map(len, find_splits(str(tmp_path / data), str(tmp_path / val)))) == [40, 20]


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Stands in for the hosts of torchvision's datasets."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def offer(files):
        digest = hashlib.md5(write_archive(tmp_path / "set.tar.gz", files).read_bytes()).hexdigest()
        return f"http://127.0.0.1:{server.server_port}/set.tar.gz", digest

    yield offer
    server.shutdown()
    server.server_close()


def test_cifar_10_by_name(serve, monkeypatch):
    from torchvision.datasets import CIFAR10

    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), np.uint8)
    batch = pickle.dumps({"data": pixels.reshape(2, -1), "labels": [1, 0]})
    meta = pickle.dumps({"label_names": ["airplane", "automobile"]})
    url, digest = serve({"cifar-10-batches-py/batch": batch, "cifar-10-batches-py/meta": meta})
    listed = [["batch", hashlib.md5(batch).hexdigest()]]
    facts = {"url": url, "tgz_md5": digest, "train_list": listed, "test_list": listed}
    facts["meta"] = {"filename": "meta", "key": "label_names", "md5": hashlib.md5(meta).hexdigest()}
    for name, value in facts.items():
        monkeypatch.setattr(CIFAR10, name, value)
    (first, image), (second, _) = contents("torchvision:CIFAR-10/test")
    assert (first, second) == ("airplane", "automobile")
    assert np.array_equal(read_image(image), pixels[1].transpose(1, 2, 0))
    with pytest.raises(UserError, match="no dataset cifar11"):
        find_images("torchvision:cifar11")


def test_imagenette_by_name(serve, monkeypatch):
    from torchvision.datasets import Imagenette

    Image.new("RGB", (8, 8)).save(encoded := io.BytesIO(), "JPEG")
    image = encoded.getvalue()
    offered = serve({f"set.tar/val/{name}/a.JPEG": image for name in ("n01440764", "n03445777")})
    monkeypatch.setitem(Imagenette._ARCHIVES, "full", offered)
    assert contents("torchvision:imagenette/val") == [("golf ball", image), ("tench", image)]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
@pytest.mark.parametrize("kept", [0, 2048, 2900])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, colours, name, kept):
    archive = write_archive(tmp_path / name, members(colours))
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(UserError, match="damaged or cut short"):
        find_images(archive)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip"])
def test_members_write_nothing_outside_and_huge_ones_are_not_read(tmp_path, name, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILE_BYTES", 99)
    monkeypatch.setattr("vit.vision.sources.index.MAX_FILE_BYTES", 99)
    hostile = {"../../up.png": b"1", f"{tmp_path}/absolute.png": b"2", "huge.png": bytes(100)}
    pack = vitmae.pack(write_archive(tmp_path / name, hostile), tmp_path / "deep/er/pack")
    assert not list(tmp_path.rglob("*.png"))
    with tarfile.open(pack / "shard-000000.tar") as shard:
        assert sorted(m.size for m in shard if m.name.endswith(".png")) == [0, 1, 1]
        assert not any("/" in member for member in shard.getnames())


def test_a_changed_archive_is_read_anew(tmp_path, colours, colours_val):
    for name in ("a.tar", "a.zip"):
        for folder in (colours, colours_val):
            assert contents(write_archive(tmp_path / name, members(folder))) == contents(folder)
