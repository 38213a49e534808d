"""No leak, no stale result, and no archive that is read in part."""

import bz2
import gzip
import shutil

import pytest

import vitmae
from benchmarks import fuzz
from tests.helpers import contents, members, on_call, photo, tar_of, tiny, write_archive
from vit import UserError
from vit.vision.sources.containers import pack
from vit.vision.sources.find import find_images
from vit.vision.sources.splits import find_splits


@pytest.mark.parametrize("form", ["folder", "pack", "downsized", "list"])
def test_held_out_copies_and_links_are_not_trained_on(tmp_path, colours, form):
    (val := tmp_path / "val").mkdir()
    shutil.copy(colours / "red/1.png", val / "copy.png")
    (val / "link.png").symlink_to(colours / "blue/2.png")
    data = [colours] if form == "list" else colours
    if form in ("pack", "downsized"):
        data = vitmae.pack(colours, tmp_path / "pack", 10 if form == "downsized" else None)
    names = find_splits(data, val)[0].names()
    assert len(names) == 28 and not any(
        name.endswith(("red/1.png", "blue/2.png")) for name in names
    )


def test_files_that_differ_only_at_their_end_are_no_leak(tmp_path):
    for folder, last in (("train", b"1"), ("val", b"2")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.bmp").write_bytes(bytes(9000) + last)
        (tmp_path / folder / "b.bmp").write_bytes(last)
    assert list(map(len, find_splits(tmp_path / "train", tmp_path / "val"))) == [2, 2]


def test_no_result_comes_from_data_that_has_changed(tmp_path, photos, held_out):
    data, val = (shutil.copytree(folder, tmp_path / folder.name) for folder in (photos, held_out))
    settings = tiny(data=data, val=val, out=tmp_path / "run", train__steps=2)
    before = vitmae.pretrain(**settings).metrics["val_loss"]
    photo().resize((32, 32)).save(val / "001.png")
    assert vitmae.pretrain(**settings).metrics["val_loss"] != before
    photo().resize((30, 30)).save(data / "001.png")
    with pytest.raises(UserError, match="1 of the 20 training files"):
        vitmae.pretrain(**settings)


def test_a_folder_that_is_away_is_not_packed_empty(tmp_path, colours, monkeypatch):
    data = shutil.copytree(colours, tmp_path / "data")
    on_call(
        monkeypatch, pack, "_write_shards", 1, lambda *_: (data / "red").rename(tmp_path / "away")
    )
    with pytest.raises(UserError, match="cannot be read now"):
        vitmae.pack(data, tmp_path / "pack")
    (tmp_path / "away").rename(data / "red")
    assert contents(vitmae.pack(data, tmp_path / "pack")) == contents(colours)


def test_joined_and_multi_stream_archives_are_read_whole_and_bad_checksums_refused(
    tmp_path, colours
):
    files = list(members(colours).items())
    whole, joined = tar_of(dict(files)), tar_of(dict(files[:12])) + tar_of(dict(files[9:]))
    forms = {"a.tar": joined, "a.tar.gz": gzip.compress(whole[:5000]) + gzip.compress(whole[5000:])}
    forms["a.tar.bz2"] = bz2.compress(whole[:5000]) + bz2.compress(whole[5000:])
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert contents(tmp_path / name) == contents(colours)
    stored = bytearray(gzip.compress(whole, compresslevel=0))
    stored[700] ^= 1
    (tmp_path / "b.tar.gz").write_bytes(stored)
    with pytest.raises(UserError, match="CRC"):
        find_images(tmp_path / "b.tar.gz")
    (tmp_path / "b.tar").write_bytes(whole + tar_of({"red/0.png": b"other"}))
    with pytest.raises(UserError, match=r"two different files called red/0\.png"):
        find_images(tmp_path / "b.tar")


@pytest.mark.parametrize("container", ["folder", "a.zip", "a.tar", "a.tar.gz", "pack"])
@pytest.mark.parametrize("labels", ["cls", "json", "metadata", "folders"])
def test_one_rule_for_labels_holds_in_every_container(tmp_path, colours, container, labels):
    pairs, rows = contents(colours), ["file_name,label"]
    files = {}
    for number, (label, image) in enumerate(pairs):
        name = {"folders": f"{label}/", "metadata": f"part{number % 2}/"}.get(labels, "") + str(
            number
        )
        stated = label if labels == "json" else "other"
        sidecar = (
            {f"{name}.cls": label}
            if labels == "cls"
            else {f"{name}.json": f'{{"label": "{stated}"}}'}
        )
        files = {k: v.encode() for k, v in sidecar.items()} | files | {f"{name}.png": image}
        rows.append(f"{name}.png,{label}")
    if labels == "metadata":
        files["metadata.csv"] = "\n".join(rows).encode()
    source = write_archive(tmp_path / (container if "." in container else "a.zip"), files)
    if "." not in container:
        shutil.unpack_archive(source, source := tmp_path / "folder")
    assert (
        contents(vitmae.pack(source, tmp_path / "pack") if container == "pack" else source) == pairs
    )


def test_masks_and_other_files_are_left_out_and_counted(tmp_path, photos, capsys):
    shutil.copytree(photos, tmp_path / "images")
    shutil.copytree(photos, tmp_path / "with mask")  # photos, in spite of the name
    (tmp_path / "notes.mp4").touch()
    assert len(find_images(tmp_path)) == 40
    for path in (tmp_path / "with mask").iterdir():
        photo().resize((8, 8)).convert("1").save(path)
    assert len(find_images(tmp_path)) == 20
    assert "1 .mp4" in (said := capsys.readouterr().err) and "20 files such as with mask" in said


def test_damaged_tables_and_archives_give_a_result_or_a_message():
    outcomes = fuzz.run(cases=240, capped=False)
    assert outcomes["read"] > 20 < outcomes["refused"]
