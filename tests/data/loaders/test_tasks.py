"""Task files, readers, prompts and downloads."""

import codecs
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import data
from data.files import origins
from data.loaders.catalog import find_tasks
from data.prompting.prompts import Prompter
from data.prompting.sampling import draw_items, draw_shots
from data.schema import templates

TASK = """\
train: rows.csv
test: rows.csv
classes: [None, NA, 007, yes, no]
formats:
  default: {template: "Q: {input}\\nA: {answer}"}
"""
ROWS = 'text,label\nnull,None\n"a, é",NA\n1.50,007\n"x\ny",yes\n{input},no\n'
EXAMPLES = [("null", "None"), ("a, é", "NA"), ("1.50", "007"), ("x\ny", "yes"), ("{input}", "no")]


def load(name, data_dir=None):
    (dataset,) = data.load_datasets([name], data_dir)
    return dataset


def write(folder, task=TASK, rows=ROWS, name="rows.csv"):
    (folder / name).write_bytes(rows if isinstance(rows, bytes) else rows.encode())
    (folder / "task.yaml").write_text(task.replace("rows.csv", name), encoding="utf-8")
    return folder / "task.yaml"


def shown(dataset):
    items = map(Prompter(dataset).shot, dataset.test)
    return [(item.input, item.answer) for item in items]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        codecs.BOM_UTF8 + ROWS.encode(),
        ROWS.encode("utf-16"),
        ROWS.encode("cp1252"),
        ROWS.replace("\n", "\r\n"),
        ROWS.replace(",", ";").replace("a; ", "a, "),
        ROWS.replace(",", "\t").replace("a\t ", "a, "),
        "\n" + ROWS.replace("\n1.50", "\n,\n\n1.50") + ",\n",
        ROWS.replace("text,label", " Text ,LABEL").replace(",yes", ", YES "),
    ],
)
def test_cells_stay_the_text_that_was_typed(tmp_path, rows):
    assert shown(load(write(tmp_path, rows=rows))) == EXAMPLES


def test_quotation_marks_in_tab_separated_files_swallow_nothing(tmp_path):
    rows = 'text\tlabel\n"Open\tno\nshut"\tyes\n"Alien" is\tno\n"a ""b"""\tNA\n'
    inputs = [input for input, _ in shown(load(write(tmp_path, rows=rows, name="rows.tsv")))]
    assert inputs == ['"Open', 'shut"', '"Alien" is', 'a "b"']


def test_rows_without_text_or_label_are_counted_and_named(tmp_path):
    dataset = load(write(tmp_path, rows=ROWS + "z,\n,no\nz\n"))
    assert shown(dataset) == EXAMPLES
    assert dataset.notes == (
        "rows.csv: 2 rows with no label, left out (lines 8, 10).",
        "rows.csv: 1 row with no text, left out (line 9).",
    )


def test_aliases_and_merged_keys_are_written_out(tmp_path):
    task = TASK.replace("default: {", "default: &usual {separator: '|', ")
    task += "  same: *usual\n  other: {<<: *usual, separator: '/'}\n"
    formats = load(write(tmp_path, task)).task.formats
    assert formats["same"] == formats["default"]
    assert (formats["other"].template, formats["other"].separator) == (
        "Q: {input}\nA: {answer}",
        "/",
    )


def test_a_task_file_runs_no_code(tmp_path):
    call = f"!!python/object/apply:os.mkdir ['{tmp_path}/made']"
    with pytest.raises(data.DataError, match="description"):
        load(write(tmp_path, f"{TASK}description: {call}\n"))
    assert not (tmp_path / "made").exists()


def test_a_long_cell_is_read_whole(tmp_path):
    rows = f"text,label\n{'x' * 200_000},no"
    assert shown(load(write(tmp_path, rows=rows))) == [("x" * 200_000, "no")]


def test_json_numbers_and_odd_line_breaks_stay_text(tmp_path):
    task = TASK.replace("None, NA, 007, yes, no", "1.50, true")
    rows = '{"text": "a\u0085b\u2028c", "label": 1.50}\n{"Text": 12, "LABEL": true}'
    dataset = load(write(tmp_path, task, rows, "rows.jsonl"))
    assert shown(dataset) == [("a\u0085b\u2028c", "1.50"), ("12", "true")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS + "z,maybe\n", "rows.csv, line 8: the label 'maybe' is not one of"),
        (ROWS + "a,b,no\n", "line 8: 3 cells under 2"),
        (ROWS + '"open,no\nz,no\n', "line 8: .*quotes"),
        ((ROWS + "ü,no\n").encode() + b"\xff,no\n", "line 9: not UTF-8"),
        ("words,label\na,no\n", "0 columns called 'text'"),
        ("text,label\n", "has a header, but no rows below it. Check the file"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, message):
    with pytest.raises(data.DataError, match=message):
        load(write(tmp_path, rows=rows))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (TASK.replace("test:", "tset:"), "tset: unknown key"),
        (TASK + "test: other.csv\n", "line 6: the key test appears twice"),
        (TASK + "group_size: 2\n", "unknown key group_size"),
        (TASK + "members: {a: {path: b}}\n", "unknown key path"),
        (TASK + "format_version: 2\n", "format version 2"),
        (TASK + "a: *b\n", "undefined alias"),
        (TASK.replace("None, NA, 007, yes, no", "0, 1"), "classes are numbers"),
        (TASK.replace("test: rows.csv\n", "").replace("train: rows.csv\n", ""), "no test file"),
        (TASK + "defaults: {limit: 0}\n", "defaults.limit"),
        (TASK + "probe_replaces: title\n", "probe_replaces must be"),
        (TASK + "defaults: {seeds: 0-4}\n", "must list whole numbers"),
        (TASK + "members: [a]\n", "members must map"),
        (TASK.replace("{answer}", ""), r"must hold \{input\} once and then \{answer\}"),
        (TASK.replace("Q:", "{Q:"), "unmatched brace"),
        (TASK.replace("Q:", "{label}"), "shows the answer column"),
        (TASK.replace("Q:", "{text}"), "differs between rows"),
        (TASK.replace("Q:", "{input.__class__}"), "0 columns called"),
        (TASK + "  other: {labels: [a, b]}\n", "2 labels for 5 classes"),
        (TASK + "  other: {labels: [a, b, c, d, a]}\n", "'a' appears twice"),
        (TASK.replace("rows.csv", "r*.csv"), r"Missing data files: r\*.csv"),
        ("- a list", "keys and values"),
        ("a: [", "line 1"),
    ],
)
def test_a_bad_task_file_is_refused(tmp_path, task, message):
    with pytest.raises(data.DataError, match=message):
        load(write(tmp_path, task))


@given(st.text(st.sampled_from("{}a\\1 \n")), st.text(st.sampled_from("{}ab")))
def test_values_are_never_read_as_templates(first, second):
    assert templates.fill("{{{a}}}-{b}", {"a": first, "b": second}) == f"{{{first}}}-{second}"


def test_text_after_the_label_shows_only_in_shots(tmp_path):
    format = '  verb: {instruction: "Hi {x}", template: "{input} I {answer} it.", separator: "|"}\n'
    prompter = Prompter(load(write(tmp_path, TASK + format)), "verb")
    assert (
        prompter.shots_text([prompter.item_for("a", "no")]) + prompter.query("b")
        == "Hi {x}|a I no it.|b I"
    )
    assert (prompter.gap, prompter.answer_cue) == (" ", "I")


def test_probes_and_scrambled_inputs_of_a_pair(tmp_path):
    task = TASK.replace("{template", '{input: "{a} / {b}?", template')
    rows = "a,b,label\np q r,x,no\np q,y,yes\n"
    dataset = load(write(tmp_path, task, rows))
    assert Prompter(dataset).query(Prompter(dataset).probe("").input) == "Q: \nA:"
    by_field = Prompter(load(write(tmp_path, task + "probe_replaces: [a, b]\n", rows)))
    assert by_field.probe("N/A").input == "N/A / N/A?"
    inputs = by_field.scrambled([example.fields for example in dataset.test], 20, seed=0)
    assert len(set(inputs)) > 5
    for *first, stop, slash, second, end in (item.input.split() for item in inputs):
        assert (len(first), stop, slash, end) == (3, ".", "/", ".?")
        assert set(first) <= set("pqr") and second in "xy"


def test_draws_depend_on_their_seed_alone():
    dataset = load("demo-reviews")
    alone = draw_shots(dataset, 4, seed=2)
    assert draw_shots(dataset, 4, seed=1) != draw_shots(dataset, 4, seed=2) == alone
    assert draw_items(dataset, 5) == draw_items(dataset, 9999)[:5] != draw_items(dataset, None)[:5]


def test_the_built_in_tasks_are_complete():
    assert len(find_tasks("lama")) == 41
    assert len(find_tasks("sst2")[0].formats) == 16
    assert [len(find_tasks(f"lama/P{n}")[0].formats) for n in (19, 20, 159)] == [15] * 3
    assert "model-written and model-labelled" in find_tasks("demo-reviews")[0].description


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TARE_DATA_MIRROR", server.address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return server


def test_downloads_are_checked_cached_and_repaired(mirror, tmp_path, monkeypatch):
    row = json.dumps({"premise": "p", "hypothesis": "h", "label": "neutral"}).encode()
    blob = hashlib.sha1(f"blob {len(row)}\0".encode() + row).hexdigest()
    names = ["few-shot-learning/cb/train.jsonl", "few-shot-learning/cb/val.jsonl"]
    monkeypatch.setattr(origins, "_pins", lambda: dict.fromkeys(names, blob))
    (mirror.root / "cb").mkdir()
    (mirror.root / "cb/train.jsonl").write_bytes(row)
    (mirror.root / "cb/val.jsonl").write_bytes(row + b" ")
    cached = tmp_path / "cache/data" / names[1]
    with pytest.raises(data.DataError, match="does not match the pinned hash") as error:
        load("cb")
    assert f"{mirror.address}/cb/val.jsonl\n    -> {cached}" in str(error.value)
    assert "train.jsonl" not in str(error.value) and not cached.exists()
    (mirror.root / "cb/val.jsonl").write_bytes(row)
    assert load("cb").test[0].answer == 1
    mirror.asked.clear()
    load("cb")
    assert mirror.asked == []
    cached.write_bytes(row[:-3])
    assert load("cb").test[0].answer == 1
    assert mirror.asked == ["/cb/val.jsonl"]


def test_a_failed_download_lists_every_file(mirror):
    with pytest.raises(data.DataError, match=r"(?s)404.*binary\.train\n.*binary\.test\n"):
        load("sst2")


@pytest.mark.parametrize(
    "name", ["sst2", "trec", "cb", "rte", "mit-genre", "atis-date", "lama/P19"]
)
def test_the_real_files_match_their_pins(shared, mirror, monkeypatch, name):
    (mirror.root / "data").symlink_to(shared / "data/few-shot-learning")
    monkeypatch.setenv("TARE_DATA_MIRROR", f"{mirror.address}/data")
    assert load(name).digest == load(name, shared / "data").digest
    assert mirror.asked
