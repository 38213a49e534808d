"""A table's structure is stated, or is the only possible one. Else the message names the flag."""

import csv
import random

import pytest

from vit import UserError
from vit.tables import with_columns
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images
from vit.vision.sources.splits import find_splits
from vit.vision.sources.targets import read_label_sets, read_numbers

KINDS = 4 * ["ant", "bee", "cow"]


@pytest.fixture
def table(tmp_path):
    for number, kind in enumerate(KINDS):
        for folder in ("train", "test", f"by class/{kind}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / f"{number}.png").touch()

    def read(header, row, name="train.csv", split="", kinds=KINDS, **columns):
        one_hot = [",".join(str(int(kind == known)) for known in KINDS[:3]) for kind in kinds]
        rows = [
            row.format(n=n, kind=k, half=n % 2, hot=one_hot[n], own=KINDS[n])
            for n, k in enumerate(kinds)
        ]
        (tmp_path / name).write_text("\n".join([header, *rows]))
        labels = read_labels(find_images(with_columns(tmp_path / name / split, columns)))
        found = {
            int(labels.files.name(n).split("/")[-1][:-4]): labels.classes[k]
            for n, k in enumerate(labels.values)
        }
        return [found.get(number) for number in range(len(KINDS))]

    return read


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("id,label", "{n},{kind}", {}),
        (",image_id,species", "{n},{n},{kind}", {}),
        ("id_code,diagnosis", "00{n},{kind}", {}),
        ("path,label", "C:\\Users\\me\\train\\{n}.png,{kind}", {}),
        ("image,label", "{n}.png,{kind}", {"name": "a.csv", "images": "test"}),
        ("mask,image,label", "test/0.png,train/{n}.png,{kind}", {}),
        ("file, ant, bee, cow", "train/{n}.png,{hot}", {}),
        ("", "by class/{kind}/{n}.png   {kind}", {"name": "list.txt"}),
        ("", "train/{n}.png  {kind}  site{half}", {"label": 2}),
        ("path,photographer", "by class/{kind}/{n}.png,p{half}", {"label": "folder"}),
        ("path,site,species", "by class/{kind}/{n}.png,s{half},{kind}", {}),
        ("path", "by class/{kind}/{n}.png", {}),
        ("sep=;\nFoto;Art;Ort", "train/{n}.png;{kind};s{half}", {"label": "art"}),
        ("", '{{"file": "train/{n}.png", "label": "{kind}"}}', {"name": "a.jsonl"}),
    ],
)
def test_labels_are_read_as_they_come(table, header, row, options):
    assert table(header, row, **options) == KINDS


@pytest.mark.parametrize(
    ("header", "row", "options", "flag"),
    [
        ("path,photographer", "by class/{kind}/{n}.png,p{half}", {}, "--table.label folder"),
        ("image,species,site", "train/{n}.png,{kind},s{half}", {}, "--table.label species"),
        ("image,price,rooms", "train/{n}.png,{n}.5,{half}", {}, "--table.label price"),
        ("left,right,label", "train/{n}.png,test/{n}.png,{kind}", {}, "--table.path"),
        ("id,label", "{n},{kind}", {"name": "a.csv"}, "--table.images"),
        ("path,label,is_valid", "train/{n}.png,{kind},{half}", {}, "--table.split"),
        ("path,label", "train/{n}.png,{n}.5", {}, "--task regression"),
        ("path,label", "train/{n}.png,{kind}", {"kinds": ["a", "b", "a b"]}, "--task multi_label"),
        ("path,label", "train/{n}.png,{kind}", {"label": "kind"}, "--table.label is kind"),
    ],
)
def test_what_is_ambiguous_names_its_flag(table, header, row, options, flag):
    with pytest.raises(UserError, match=flag):
        table(header, row, **options)


def test_any_split_names_split_and_blanks_are_unlabelled(table):
    parts = [*9 * ["train"], "dev", "holdout", "trian"]
    with pytest.raises(UserError, match="dev, holdout, train, trian"):
        table("path,label,part", "train/{n}.png,{own},{kind}", kinds=parts)
    assert table("path,label,part", "train/{n}.png,{own},{kind}", kinds=parts, split="train") == [
        *KINDS[:9],
        None,
        None,
        None,
    ]
    blanks = ["NA", "None", "null", "?", ""]
    assert (
        table("path,label", "train/{n}.png,{kind}", kinds=blanks + KINDS[5:])
        == 5 * [None] + KINDS[5:]
    )
    assert table("path,label", "train/{n}.png,{kind}", kinds=["-1", "0", "1"], unlabelled=-1)[
        :3
    ] == [None, "0", "1"]


@pytest.mark.parametrize("seed", range(12))
def test_the_way_of_saving_does_not_change_a_table(tmp_path, seed):
    chance = random.Random(seed)
    labels = {f"{n} é.png": chance.choice(['big, "red"', "ü-1", "a b"]) for n in range(9)}
    for name in labels:
        (tmp_path / name).touch()
    encoding, end = (
        chance.choice(["utf-8", "utf-8-sig", "utf-16"]),
        chance.choice(["\n", "\r\n", "\r"]),
    )
    with (tmp_path / "a.csv").open("w", encoding=encoding, newline="") as file:
        quoting = chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        rows = csv.writer(
            file, delimiter=chance.choice(",;\t"), lineterminator=end, quoting=quoting
        )
        rows.writerows(
            [("File", "Label", ""), *((*row, "") for row in labels.items()), ("", "", "")]
        )
    files = find_images(tmp_path / "a.csv")
    assert {files.name(n): files.stated_label(n) for n in range(len(files))} == labels


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1", "-1"), ("x", ""), ("True", "False")])
def test_yes_or_no_columns_are_label_sets_however_they_are_spelled(tmp_path, yes, no):
    rows = ["image,dent,stain", f"0.png,{yes},{no}", f"1.png,{no},{no}", f"2.png,{yes},{yes}"]
    (tmp_path / "0.png").touch()
    (tmp_path / "a.csv").write_text("\n".join(rows))
    labels = read_label_sets(files := find_images(tmp_path / "a.csv"))
    assert (labels.classes, labels.values.tolist()) == (["dent", "stain"], [[1, 0], [0, 0], [1, 1]])
    assert read_numbers(files, ["stain", "dent"]).values.tolist() == [[0, 1], [0, 0], [1, 1]]


def test_a_folders_metadata_is_held_to_the_same_rules(tmp_path):
    names = [f"{kind}/{n}.png" for n, kind in enumerate(KINDS)]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    with pytest.raises(UserError, match="has no groups"):
        find_splits(with_columns(tmp_path, {"group": "author"}), 0.5)
    for title, cells, flag in (
        ("author", "ab", "label folder"),
        ("split", ("train", "test"), "split"),
    ):
        rows = (f"{name},{cells[n % 2]}" for n, name in enumerate(names))
        (tmp_path / "metadata.csv").write_text("\n".join([f"file_name,{title}", *rows]))
        with pytest.raises(UserError, match=f"--table.{flag}"):
            read_labels(find_images(tmp_path))
