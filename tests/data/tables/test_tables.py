"""Users' tables, saved in every way, give the clean file's examples."""

import codecs
import csv
import datetime
import io
import json
import re
import unicodedata
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_table import EXAMPLES, HEADER, ROWS, examples, load
from table_files import PACKERS, delimited, encoded, save, workbook

import data
from data.tables.reading import read_table

CLEAN = delimited(ROWS)
LINES = encoded(ROWS, ".jsonl").decode()
SUFFIXES = [".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"]


def changed(change):
    return [HEADER, *([row[0], *map(change, row[1:])] for row in ROWS[1:])]


TITLES = [
    [],
    [["Feedback"], []],
    [["Survey", " May"], []],
    [["Exported:", "2024-01-01"]],
    [["Title", "Spring survey"], ["Date", "2024"], []],
]
SAVED = {
    **{f"plain{suffix}": ROWS for suffix in SUFFIXES},
    **{f"packed{suffix}.gz": ROWS for suffix in SUFFIXES},
    **{f"packed.csv{packer}": ROWS for packer in PACKERS},
    **{
        f"{encoding}{suffix}": text.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        for suffix, text in [(".csv", CLEAN), (".jsonl", LINES)]
    },
    **{f"spaces{suffix}": changed(lambda cell: f" {cell}\xa0") for suffix in SUFFIXES},
    **{f"case{suffix}": [["ID", " Text ", "LABEL"], *ROWS[1:]] for suffix in SUFFIXES},
    **{f"label-case{s}": [*ROWS[:-1], ["4", "null", "NO"]] for s in SUFFIXES},
    "nfd.csv": changed(lambda cell: unicodedata.normalize("NFD", cell)),
    "CAPITALS.CSV": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "crlf.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "list.jsonl": encoded(ROWS, ".json"),
    "wrapped.json": json.dumps({"version": 1, "rows": json.loads(encoded(ROWS, ".json"))}),
    "columns.json": json.dumps({name: dict(enumerate(c)) for name, *c in zip(*ROWS, strict=True)}),
    "semicolons.csv": delimited(ROWS, ";"),
    "bars.csv": delimited(ROWS, "|"),
    "tabs.csv": delimited(ROWS, "\t"),
    "unicode-text.txt": delimited(ROWS, "\t").encode("utf-16"),
    "quoted.csv": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "spaced.csv": delimited(ROWS, "~", quoting=csv.QUOTE_ALL).replace("~", ", "),
    "stray.csv": CLEAN.replace('0,"A', '0, "A').replace('twice",', 'twice" ,'),
    "sep.csv": "sep=;\n" + delimited(ROWS, ";"),
    "title.csv": "Reviews, as of May\n\n" + CLEAN,
    "title-semicolons.csv": "Reviews, first, second;;\n;;\n" + delimited(ROWS, ";"),
    "title.tsv": "Reviews\n" + delimited(ROWS, "\t"),
    "facts.csv": "Source,shop\nDate,May\n" + CLEAN,
    "groups.csv": "Details,,Values\n" + CLEAN,
    "empty-rows.csv": "\n" + delimited([*ROWS[:2], [], ["", "", ""], [" "], *ROWS[2:], ["", ""]]),
    "trailing-comma.csv": delimited([[*row, ""] for row in ROWS]),
    "index.csv": delimited([["", "text", "label"], *ROWS[1:]]),
    "other-names.csv": "Export\n" + delimited([["n", "blurb", "mood"], *ROWS[1:]]),
    **{
        f"unknown-names-{number}{suffix}": content
        for number, title in enumerate(TITLES)
        for rows in [[*title, ["Remark", "Verdict"], *EXAMPLES]]
        for suffix, content in [(".csv", delimited(rows)), (".xlsx", workbook(Data=rows))]
    },
    "names-as-values.csv": delimited(
        [["Said", "Via", "label"], *([t, "tweet", c] for t, c in EXAMPLES)]
    ),
    "few-labels.csv": delimited([["Remark", "Verdict"], *EXAMPLES, *[["no label yet"]] * 9]),
    "joined.csv": delimited([*ROWS[:3], HEADER, *ROWS[3:]]),
    "windows.csv": delimited(ROWS, lineterminator="\r\r\n"),
    "split.json": json.dumps({"columns": HEADER, "data": ROWS[1:]}),
    "by-row.json": json.dumps(dict(enumerate(json.loads(encoded(ROWS, ".json"))))),
    "listed-labels.jsonl": [HEADER, *([n, text, [label]] for n, text, label in ROWS[1:])],
    "title.xlsx": workbook(Data=[["Reviews"], [], *ROWS[:3], [], *ROWS[3:]]),
    "offset.xlsx": workbook(Data=[[], *([None, *row] for row in ROWS)]),
    "sheets.xlsx": workbook(Notes=[["Made in May"], ["by hand"]], Data=ROWS, Empty=[]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_one_s_examples(tmp_path, name):
    assert examples(save(tmp_path / name, SAVED[name])) == EXAMPLES


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gb18030", ["很好", "质量太差了，不推荐"]),
        ("gb18030", ["好", "no"]),
        ("gb18030", ["一般", "为什么"]),
        ("cp1252", ["¡Qué película más aburrida, señor!", "5 € or £4"]),
        ("cp1252", ["Great naïve fun", "crème brûlée"]),
        ("cp1252", ["größer", "coração"]),
        ("cp1252", ["The room was 50 € a night", "I paid 20 € for this"]),
        ("cp1252", ["Non è arrivato", "Però va bene"]),
        ("cp932", ["とても良い映画でした", "最高の作品"]),
        ("cp1250", ["Przesyłka zaginęła w drodze", "Dziękuję za szybką odpowiedź"]),
        ("iso8859-2", ["Przesyłka zaginęła w drodze", "Dziękuję za szybką odpowiedź"]),
        ("cp1253", ["Πολύ αργή παράδοση", "Όλα καλά"]),
        ("cp1254", ["Ürün bozuk geldi", "Teşekkürler, çok güzel"]),
        ("cp949", ["배송이 너무 늦어요", "감사합니다"]),
        ("cp1251", ["Очень хороший фильм", "Скучно"]),
    ],
)
def test_a_legacy_encoding_is_found(tmp_path, encoding, texts):
    rows = [["text", "label"], [texts[0], "good"], [texts[1], "bad"]]
    dataset = load(save(tmp_path / "a.csv", delimited(rows).encode(encoding)))
    assert [example.fields["text"] for example in dataset.test] == texts


def test_an_encoding_is_found_below_many_rows_of_ascii(tmp_path):
    text = "Przesyłka zaginęła w drodze"
    path = save(tmp_path / "a.txt", (f"{'late ' * 200}\n" * 300 + text).encode("cp1250"))
    assert read_table(str(path)).rows[-1] == (text,)


def test_a_given_encoding_leaves_unicode_files_alone(tmp_path):
    text = "text,label\nŚwietny,a\nsię,b\n"
    for encoding in ("cp1250", "utf-8", "utf-16"):
        path = save(tmp_path / "a.csv", text.encode(encoding))
        assert examples(path, encoding="cp1250") == [("Świetny", "a"), ("się", "b")]


def test_what_is_passed_over_is_said(tmp_path):
    rows = [["Title"], [], *ROWS, ["5", "", "no"], ["6", "x", ""], ["7", "y", "No."]]
    assert load(save(tmp_path / "a.xlsx", workbook(Data=rows))).notes == (
        "a.xlsx: skipped row 1 as a title above the column names.",
        "a.xlsx: 1 row with no text, left out (row 9).",
        "a.xlsx: 1 row with no label, left out (row 10).",
        "a.xlsx: these labels occur only once, but each counts as a class: 'None', 'NA', "
        "'007' (rows 4, 5, 6).",
    )


def test_a_workbook_s_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [HEADER[1:], [12.0, 7], [datetime.date(2024, 5, 1), True], ["=1+1", "a_x0009_b"]]:
        book.active.append(row)
    book.active["B2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    expected = [("12", "007"), ("2024-05-01", "true"), ("=1+1", "a\tb")]
    assert examples(tmp_path / "a.xlsx") == expected


def test_formulas_give_their_saved_results(tmp_path):
    rows = [HEADER[1:], ["a", "=X1"], ["b", "=X2"], ["c", "#N/A"], ["d", "no"]]
    with (
        zipfile.ZipFile(io.BytesIO(workbook(Data=rows))) as source,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w") as saved,
    ):
        for name in source.namelist():
            part = source.read(name).decode()
            for formula, result in [("X1", "yes"), ("X2", "")]:
                as_excel = f' t="str"><f>{formula}</f><v>{result}</v>'
                part = re.sub(f"><f>{formula}</f><v ?(/>|></v>)", as_excel, part)
            saved.writestr(name, part)
    assert examples(tmp_path / "a.xlsx") == [("a", "yes"), ("d", "no")]
    assert "2 rows with no label, left out (rows 3, 4)" in load(tmp_path / "a.xlsx").notes[0]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("csv", ";"), ("tsv", "\t")])
@pytest.mark.parametrize("header", ["text,label", "text,label,note"])
def test_a_cell_that_may_have_swallowed_rows_is_refused(tmp_path, suffix, delimiter, header):
    lines = f'{header}\ny,b\n"Great,a\nshort\nfine,b\nwow",a\nx,b\n'.replace(",", delimiter)
    path = save(tmp_path / f"a.{suffix}", lines)
    with pytest.raises(data.DataError, match=r"line 3: a quoted cell .* --file-type quoted-csv"):
        load(path)
    assert len(load(path, file_type="quoted-csv").test) == 3


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1,"Send it back\n2,It is 15"\n3,Late\n',
        'id, text\n1, "Send it back\n2, It is 15"\n3, Late\n',
        'id,text,label\n1,"Send it back,\n2,Too small,\n3,It is 15",\n',
        'id,text\n1,"Send it back\n2,Late, again\n3,It is 15"\n' + '4,"Fine, thanks"\n' * 9,
        'text\n"Send it back\nToo small\nIt is 15"\nLate\n',
    ],
)
def test_two_stray_quotation_marks_are_refused(tmp_path, content):
    with pytest.raises(data.DataError, match="line 2: a quoted cell runs over"):
        read_table(str(save(tmp_path / "a.csv", content)))


@pytest.mark.parametrize(
    "rows",
    [
        [["text", "label"], ["Dear all,\nit was good\nYours", "a"], ["Hi,\nx, y", "b"]],
        [["id", "text", "label"], ["1", "Two\nlines", "a"]],
        [
            ["label", "text"],
            ["好", "很好\n便宜,推荐\n快,满意"],
            *[["差", "太慢"], ["好", "快"]] * 5,
        ],
        [["text"], ["Dear all\nit was good"], ["Late, again"]],
        [
            ["q", "a"],
            ["Cost?", "4,000 in all\n#### 4,000"],
            *([f"q{c}", f"{c}\n7"] for c in "abcde" * 6),
        ],
    ],
)
def test_an_ordinary_quoted_cell_of_several_lines_is_read(tmp_path, rows):
    assert read_table(str(save(tmp_path / "a.csv", rows))).rows == [*map(tuple, rows[1:])]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("wanted", [[], ["text"]])
def test_a_sentence_is_never_taken_for_the_column_names(tmp_path, name, wanted):
    texts = ["one", "They never call, text, or email", "Question, why?", "Good, but slow", "last"]
    path = save(tmp_path / name, "\n".join(["text"] * (name == "a.csv") + texts))
    assert read_table(str(path), wanted).rows == [(text,) for text in texts]


def test_one_workbook_can_hold_both_files(tmp_path):
    path = save(tmp_path / "a.xlsx", workbook(Shots=ROWS, Check=ROWS[:3]))
    with pytest.raises(data.DataError, match=r"several sheets .* Shots, Check.*a\.xlsx#Shots"):
        load(path)
    dataset = load(f"{path}#shots", test=f"{path}#Check")
    assert (len(dataset.train), len(dataset.test)) == (5, 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'text\nHi, you\n\n"a, b"\n"Alien" is\n'), ("a.txt", 'Hi, you\n\na, b\n"Alien" is')],
)
def test_one_column_is_never_cut_at_a_comma(tmp_path, name, content):
    table = read_table(str(save(tmp_path / name, content)))
    assert [cell or "" for (cell,) in table.rows] == ["Hi, you", "", "a, b", '"Alien" is']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.jsonl", "\n", "is empty"),
        ("a.xls", "x", "say which with --file-type; if not, save it as"),
        ("a.xlsx", CLEAN, "not readable as a workbook"),
        ("a.parquet", CLEAN, "not readable as Parquet"),
        ("a.csv", workbook(Data=ROWS), "zero bytes"),
        ("a.csv", CLEAN + '5,"cut off', "line 8: .*quotes"),
        ("a.csv", CLEAN + "5,a,b,no", "line 8: 4 cells under 3"),
        ("a.csv", codecs.BOM_UTF8 + CLEAN.encode() + b"\xff", "line 8: not UTF-8"),
        ("a.csv", CLEAN.encode() + "5,déçu,no".encode("cp1252"), "line 8: not UTF-8"),
        ("a.txt", "とても良い映画でした".encode("cp932"), "line 1: not UTF-8 .* --encoding"),
        ("a.jsonl", LINES + "{'a': 1}", "line 6: not a JSON object"),
        ("a.jsonl", LINES + '{"text": ["a"], "label": "no"}', "line 6: a list or object"),
        ("a.jsonl", LINES + '{"text": "\\ud800", "label": "no"}', "line 6: half of a surrogate"),
        ("a.json", '[{"text": "a"},\n]', "line [12]: not JSON"),
        ("a.json", '["a"]', "record 1: not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(data.DataError, match=message) as error:
        load(save(tmp_path / name, content))
    assert name in str(error.value)


CELLS = st.text(st.sampled_from("ab1 ,;|\t\n\"'\\{=é好\x85\u2028"), min_size=1, max_size=8)
BODIES = st.lists(st.tuples(CELLS.filter(str.strip), CELLS), min_size=1, max_size=5)


@given(
    body=BODIES,
    delimiter=st.sampled_from(",;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Reviews\n", "From: shop\n\n"]),
)
@settings(max_examples=300)
def test_any_delimited_cells_come_back(
    tmp_path_factory, body, delimiter, quoting, ending, encoding, title
):
    text = delimited([HEADER[1:], *body], delimiter, quoting=quoting, lineterminator=ending)
    path = save(tmp_path_factory.getbasetemp() / "any.csv", (title + text).encode(encoding))
    assert read_table(str(path), file_type="quoted-csv").rows == body


@given(body=BODIES, suffix=st.sampled_from([".json", ".jsonl", ".xlsx", ".parquet", ".jsonl.zst"]))
def test_any_cells_come_back_from_the_other_formats(tmp_path_factory, body, suffix):
    path = save(tmp_path_factory.getbasetemp() / f"any{suffix}", [HEADER[1:], *body])
    assert read_table(str(path)).rows == body


@given(content=st.binary(max_size=40), cut=st.integers(0, 150), suffix=st.sampled_from(SUFFIXES))
def test_damage_gives_a_table_or_our_error(tmp_path_factory, content, cut, suffix):
    whole = io.BytesIO(encoded(ROWS, suffix))
    whole.seek(cut)
    whole.write(content)
    path = save(tmp_path_factory.getbasetemp() / f"damaged{suffix}", whole.getvalue())
    try:
        table = read_table(str(path))
    except data.DataError as error:
        assert path.name in str(error)
    else:
        assert {len(row) for row in table.rows} <= {len(table.header)}
