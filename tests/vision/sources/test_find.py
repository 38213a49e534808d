import sys

import pytest

from vit import UserError
from vit.vision.sources.find import find_images
from vit.vision.sources.index import ImageFiles
from vit.vision.sources.splits import find_splits


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names(files):
    return [files.name(index) for index in range(len(files))]


def test_images_are_found_and_clutter_is_not(tmp_path):
    images = ["a b/猫.JPG", "deep/er/x.png", "top.jpeg"]
    clutter = [
        ".DS_Store",
        "a b/._a.jpg",
        "__MACOSX/a.jpg",
        ".ipynb_checkpoints/a.png",
        "Thumbs.db",
    ]
    touch(tmp_path, *images, *clutter, "runs/a/run.lock", "runs/a/pictures/1.png")
    assert names(find_images(tmp_path)) == images


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.jpg", "data/b.jpg")
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert names(find_images(tmp_path / "data")) == ["b.jpg", "linked/a.jpg"]


@pytest.mark.parametrize("val", ["val", "val/b.jpg"])
def test_held_out_images_inside_the_training_folder_are_not_trained_on(tmp_path, val):
    touch(tmp_path, "train/a.jpg", "val/b.jpg")
    data, held_out = find_splits(str(tmp_path), str(tmp_path / val))
    assert (names(data), names(held_out)) == (["train/a.jpg"], ["b.jpg"])


def test_missing_and_empty_folders_are_named(tmp_path):
    with pytest.raises(UserError, match="no file or folder"):
        find_images(tmp_path / "nowhere")
    touch(tmp_path, "notes.txt")
    with pytest.raises(UserError, match="no images in"):
        find_images(tmp_path)


def test_training_images_inside_the_held_out_folder_are_not_scored(tmp_path):
    touch(tmp_path, "train/a.jpg", "b.jpg")
    assert names(find_splits(str(tmp_path / "train"), str(tmp_path))[1]) == ["b.jpg"]


def test_the_fingerprint_follows_names_and_content_but_not_the_place(tmp_path):
    touch(tmp_path, "a/1.jpg", "moved/1.jpg", "renamed/2.jpg", "other/1.jpg")
    (tmp_path / "other/1.jpg").write_text("other pixels")
    a, moved, *others = (
        find_images(tmp_path / n).fingerprint() for n in ("a", "moved", "renamed", "other")
    )
    assert a == moved and a not in others


def test_the_index_holds_no_object_for_each_image(tmp_path):
    before = sys.getallocatedblocks()
    files = ImageFiles.of(tmp_path, [f"{n}.jpg" for n in range(50_000)], 25_000 * ["a", "b"])
    assert sys.getallocatedblocks() - before < 1000
    assert (files.name(49_999), files.stated_label(49_999)) == ("9999.jpg", "b")
