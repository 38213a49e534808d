import csv
import gzip
import io
import json
import random

import pytest

from tests.helpers import write_pairs
from vit import UserError, lines
from vit.lines import blocks_of_lines, read_lines
from vit.tables import with_columns
from vit.text.translation.data.pairs import Dropped, ParallelText
from vit.text.translation.task import _keep_apart

PAIRS = [
    ('"Hello," he said.', "„Hallo“, sagte er."),
    ('"Yes."', '"Ja."'),
    ('A 5" nail', "Ein Nagel\u2028mit\x85drei\rBrüchen"),
    ("World", "你好，世界！"),  # noqa: RUF001
]


def read(name, source="en", target="de", **options):
    dropped = Dropped()
    pairs = ParallelText(name, source, target, **options).pairs(dropped)
    return [pair[1:] for pair in pairs], dropped


def table(path, rows):
    path.write_bytes("".join("\t".join(row) + "\n" for row in rows).encode())
    return path


@pytest.mark.parametrize("seed", range(20))
def test_lines_do_not_depend_on_how_the_file_was_saved_or_read(seed, monkeypatch):
    chance = random.Random(seed)
    letters = "ab ü世😀\t\r\x0b\x0c\x1c\x85\u2028\u0a0a"
    expected = ["".join(chance.choices(letters, k=chance.randrange(9))) + "." for _ in range(30)]
    end = chance.choice(["\n", "\r\n"])
    text = end.join(expected) + chance.choice(["", end])
    saved = chance.choice(
        [text.encode(), *(f"\ufeff{text}".encode(e) for e in ("utf-8", "utf-16-le", "utf-16-be"))]
    )
    monkeypatch.setattr(lines, "BLOCK_BYTES", chance.randrange(1, 50))
    blocks = blocks_of_lines(io.BytesIO(saved), "text", "utf-8")
    assert [line for block in blocks for line in block] == expected


@pytest.mark.parametrize("before", [2, 100_000])
def test_other_encodings_get_the_file_the_line_and_the_flag(tmp_path, before):
    path = tmp_path / "old.txt"
    path.write_bytes(b"plain\n" * before + "Grüße\n".encode("cp1252"))
    with pytest.raises(UserError, match=rf"old.txt, line {before + 1} .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, "windows-1252"))[-1] == "Grüße"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "plain\n".encode("utf-16-le"), "line 1 .*--encoding"),
        ("a.txt", b"short\n" + b"x" * (lines.MAX_LINE + 1), "line 2 has over 1,000,000"),
        ("a.txt", b"one\rtwo\r", "CR alone"),
        ("a.gz", gzip.compress(b"line\n" * 99)[:-9], "damaged gzip"),
    ],
    ids=["no mark", "endless line", "old Mac", "cut short"],
)
def test_what_is_not_lines_of_text_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        list(read_lines(tmp_path / name))


def test_two_files_gzipped_or_not(tmp_path):
    pairs = [*PAIRS, ("a\ttab", "ein\tTab")]
    write_pairs(tmp_path / "t", [("", "allein"), *pairs])
    (tmp_path / "t.de.gz").write_bytes(gzip.compress((tmp_path / "t.de").read_bytes() + b"\n\n"))
    (tmp_path / "t.de").unlink()
    for name in ("t", "t.en", "t.de.gz"):
        assert read(tmp_path / name) == (pairs, {"blank on one side": [1, 1]})


def test_files_of_unequal_length_are_refused_with_both_counts(tmp_path):
    (tmp_path / "t.en").write_text("a\nb\n")
    (tmp_path / "t.de").write_text("a\nb\nc\nd\ne\n")
    with pytest.raises(UserError, match=r"t.en has 2 lines and .*t.de has 5"):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [("source", "target"), *PAIRS],
        [("My corpus",), (), ("English", "German"), *PAIRS],
        [("id", "de", "en", "note"), *((str(n), de, en) for n, (en, de) in enumerate(PAIRS))],
        [(str(n), *pair) for n, pair in enumerate(PAIRS)],
        [("ID", "German sentence", "text_en"), *(("x", de, en) for en, de in PAIRS)],
        [("de-DE", "English (US)"), *(pair[::-1] for pair in PAIRS)],
        [("Topic", "Sentence", "Translation"), *(("Daily life", *pair) for pair in PAIRS)],
        [("Original", "Übersetzung"), *PAIRS],
        [(f"s{n}", *pair) for n, pair in enumerate(PAIRS)],
        [(*pair, "CC BY") for pair in PAIRS],
    ],
)
def test_a_table_is_read_whole(tmp_path, rows):
    assert read(table(tmp_path / "t.tsv", rows)) == (PAIRS, {})


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_quotes_are_not_text(tmp_path, quoting):
    with (tmp_path / "t.tsv").open("w", newline="", encoding="utf-16") as file:
        writer = csv.writer(file, "excel-tab", quoting=quoting)
        writer.writerows([*PAIRS[:2], ("a\ttab", "two\nlines"), ("plain", "schlicht")])
    assert read(tmp_path / "t.tsv")[0] == [
        *PAIRS[:2],
        ("a\ttab", "two lines"),
        ("plain", "schlicht"),
    ]


@pytest.mark.parametrize(
    "pairs",
    [[('"Yes."', '"Ja."'), ("No.", "Nein.")], [('"Go on,', "Weiter,"), ('he said."', "sagte er.")]],
)
def test_a_corpus_keeps_quotes_that_only_look_like_a_spreadsheets(tmp_path, pairs):
    assert read(table(tmp_path / "t.tsv", pairs))[0] == pairs


def test_a_row_with_a_stray_tab_is_counted_and_not_guessed_at(tmp_path):
    pairs, dropped = read(table(tmp_path / "t.tsv", [*PAIRS, ("a", "b", "c"), ("alone",)]))
    assert pairs == PAIRS
    assert "1 with more cells than the other rows (first at line 5); 1 blank" in str(dropped)


def test_a_leading_credit_and_unbreakable_spaces_change_nothing(tmp_path):
    rows = [("CC BY", en.replace(" ", "\xa0"), de) for en, de in 2 * PAIRS]
    assert read(table(tmp_path / "t.tsv", rows))[0] == 2 * PAIRS


def test_a_header_of_other_languages_is_refused(tmp_path):
    with pytest.raises(UserError, match="has de and en, not fr and en"):
        read(table(tmp_path / "t.tsv", [("en", "de"), *PAIRS]), "fr", "en")
    with pytest.raises(UserError, match="has en and zh, not en and de"):
        read(table(tmp_path / "en-zh.tsv", PAIRS))


@pytest.mark.parametrize("name", ["eng-deu.tsv", "deu.txt"])
def test_a_tables_name_gives_its_direction(tmp_path, name):
    assert read(table(tmp_path / name, PAIRS), "de", "en")[0] == [p[::-1] for p in PAIRS]


def test_json_lines_csv_and_tmx_hold_the_same_pairs(tmp_path):
    pairs = PAIRS[:2]
    lines = [json.dumps({"id": 1, "translation": {"de": de, "en": en}}) for en, de in pairs]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([("en", "de"), *pairs])
    variant = '<tuv xml:lang="{}"><seg><bpt>&lt;b></bpt>{}</seg></tuv>'.format
    units = "".join(f"<tu>{variant('DE-at', de)}{variant('en', en)}</tu>" for en, de in pairs)
    (tmp_path / "t.tmx").write_text(f"<tmx><body>{units}</body></tmx>", encoding="utf-16")
    assert [read(tmp_path / f"t.{kind}")[0] for kind in ("jsonl", "csv", "tmx")] == 3 * [pairs]


def test_columns_are_stated_or_the_flags_are_named(tmp_path):
    backwards = [pair[::-1] for pair in PAIRS]
    assert (
        read(table(tmp_path / "t.tsv", [("deu", "eng", *pair) for pair in backwards]))[0] == PAIRS
    )
    assert (
        read(table(tmp_path / "t.tsv", [("Tagalog", "English"), *backwards]), "en", "tl")[0]
        == PAIRS
    )
    assert read(table(tmp_path / "de-en.tsv", [("source", "target"), *backwards]))[0] == PAIRS
    path = table(
        tmp_path / "t.tsv", [("source", "text", "translation"), *(("web", *p) for p in PAIRS)]
    )
    with pytest.raises(UserError, match=r"--table\.source"):
        read(path)
    assert read(with_columns(path, {"source": "text", "target": 3}))[0] == PAIRS


def test_a_commands_tables_share_one_order_and_no_pair(tmp_path):
    train = ParallelText(
        table(tmp_path / "t.de-en.tsv", [pair[::-1] for pair in PAIRS]), "en", "de"
    )
    val = ParallelText(table(tmp_path / "val.tsv", [PAIRS[3][::-1]]), "en", "de")
    _keep_apart(train, val)
    assert [pair[1:] for pair in val.pairs(Dropped())] == PAIRS[3:]
    assert [pair[1:] for pair in train.pairs(Dropped())] == PAIRS[:3]


def test_the_named_file_is_read_and_a_corpus_may_be_one_line(tmp_path):
    write_pairs(tmp_path / "t", [("old", "alt")])
    (tmp_path / "t.en.gz").write_bytes(gzip.compress(b"new\n"))
    assert read(tmp_path / "t.en.gz")[0] == [("new", "alt")]
    (tmp_path / "text8").write_text(text := " ".join(300_000 * ["word"]))
    assert " ".join(read_lines(tmp_path / "text8", wrap=True)) == text
