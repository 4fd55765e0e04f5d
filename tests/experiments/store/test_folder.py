"""Keys, staleness and merging, on cells that are made by hand and need no model."""

import json
from pathlib import Path

import pytest

from experiments import CellResult, RunError
from experiments.results.scans import Scan
from experiments.spec.roles import AXES, DEFAULTS, SETTINGS
from experiments.store.folder import RunFolder
from experiments.store.keys import fingerprint, name_of
from experiments.store.merging import read_runs

RELEASED = Path(__file__).parents[2] / "released/v2/runs/ensembles/results.json"
USUAL = json.loads(RELEASED.read_text())["cells"][0]
del USUAL["records"], USUAL["ensemble"]


def cell(predictions=None, **changes):
    """A cell of one item, whose answer is `sad`."""
    predictions = predictions or {"none": "sad"}
    metrics = {name: {"accuracy": float(label == "sad")} for name, label in predictions.items()}
    info = USUAL | {"metrics": metrics, "consumes": dict.fromkeys(metrics, "nothing")} | changes
    record = {"index": 0, "answer": "sad", "logprobs": [-1.0, -2.0], "predictions": predictions}
    return CellResult.of(info | {"fingerprint": fingerprint(info, [0])}, [record])


def store(path, *cells):
    """Stores the cells as one command does, and returns the entries that then load."""
    with RunFolder(path) as folder:
        for each in cells:
            folder.note_seen([each.info])
            folder.put(each)
    return [each.info for each in read_runs([path]).cells]


def key(info):
    return name_of(info), fingerprint(info, [0])


@pytest.mark.parametrize("option", [*AXES, *SETTINGS])
def test_every_option_is_part_of_the_key(option):
    assert key(USUAL | {option: "other"}) != key(USUAL)


def test_an_option_at_its_default_is_no_part_of_the_key():
    stated = {name: value for name, value in USUAL.items() if value != DEFAULTS.get(name)}
    assert key(stated) == key(DEFAULTS | stated) == key(USUAL)


def test_other_settings_supersede_a_cell_and_keep_its_files(tmp_path, caplog):
    store(tmp_path, cell(), cell(seed=1))
    before = {path: path.read_bytes() for path in tmp_path.glob("cells/*")}
    entries = store(tmp_path, cell({"none": "glad"}, limit=9))
    assert [(info["seed"], info["limit"]) for info in entries] == [(0, 9), (1, 4)]
    assert "had other settings (limit)" in caplog.text
    assert {path: path.read_bytes() for path in before} == before


def test_the_tenth_entry_comes_after_the_ninth(tmp_path):
    (info,) = store(tmp_path, *(cell(limit=limit) for limit in range(1, 12)))
    assert info["limit"] == 11


@pytest.mark.parametrize(
    ("changes", "marks"),
    [
        ({"rows_digest": "new", "data_digest": "new"}, ["data"]),
        ({"data_digest": "new"}, ["prompt"]),
        ({"verbalizer": "no/yes", "data_digest": "new", "template_digest": "new"}, ["prompt"]),
        ({"tokenizer_digest": "new"}, ["weights"]),
        ({"attention_digest": "new", "selector_digest": "new"}, ["mask", "selector"]),
        ({"verbalizer": "no/yes", "data_digest": "new"}, None),
        ({"select": "balanced", "data_digest": "new"}, None),
        ({"task": "other", "rows_digest": "new"}, None),
        ({"model": "other", "weights_digest": "new"}, None),
        ({"chat": "chat", "chat_digest": "new"}, None),
    ],
)
def test_a_cell_is_stale_while_the_latest_command_saw_something_else(tmp_path, changes, marks):
    store(tmp_path, cell())
    assert [info.get("stale") for info in store(tmp_path, cell(seed=1, **changes))] == [marks, None]
    assert "stale" not in store(tmp_path, cell(seed=2))[0]


def test_an_earlier_release_s_mark_stays_until_something_newer_is_known(tmp_path):
    with RunFolder(tmp_path) as folder:
        folder.put(cell(stale=["data"]))
    assert store(tmp_path, cell(task="other"))[0]["stale"] == ["data"]
    assert "stale" not in store(tmp_path, cell(seed=1))[0]


@pytest.mark.parametrize("pattern", ["cells/*.json", "cells/*.jsonl"])
def test_a_damaged_cell_is_refused_until_it_is_stored_again(tmp_path, pattern):
    store(tmp_path, cell())
    next(tmp_path.glob(pattern)).write_text("{")
    with pytest.raises(RunError, match="damaged"):
        read_runs([tmp_path])
    assert len(store(tmp_path, cell())) == 1


def test_the_hidden_files_that_macos_adds_are_no_cells(tmp_path):
    store(tmp_path, cell())
    (entry,) = tmp_path.glob("cells/*.json")
    entry.with_name(f"._{entry.name}").write_bytes(b"\0\5\26\7")
    assert len(read_runs([tmp_path]).cells) == 1


def test_a_study_s_facts_add_up(tmp_path):
    for facts in ({"a": 1, "b": 1}, {"b": 2}, {"b": 2}):
        with RunFolder(tmp_path) as folder:
            folder.note_study("order", facts)
            folder.put(cell())
    assert read_runs([tmp_path]).studies == {"order": {"a": 1, "b": 2}}
    assert len(list(tmp_path.glob("journal/*"))) == 2


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_a_lost_note_cannot_make_a_stale_result_current(tmp_path, fault):
    with RunFolder(tmp_path) as folder:
        folder.put(cell())
        folder.note_seen([USUAL | {"rows_digest": "edited"}])
        folder.note_study("order", {})
    assert read_runs([tmp_path]).cells[0].info["stale"] == ["data"]
    note = min(tmp_path.glob("journal/*"))
    note.unlink() if fault == "missing" else note.write_text(
        note.read_text().replace("edited", "e")
    )
    with pytest.raises(RunError, match=f"is {fault}, .* delete journal/ and cells/"):
        read_runs([tmp_path])


def test_merged_folders_give_a_cell_the_methods_of_all(tmp_path):
    store(tmp_path / "a", cell({"none": "sad", "batch": "glad"}))
    store(tmp_path / "b", cell({"none": "sad", "pmi": "sad"}), cell(seed=1))
    merged, _ = read_runs([tmp_path / "a", tmp_path / "b"]).cells
    assert merged.records[0]["predictions"] == {"none": "sad", "batch": "glad", "pmi": "sad"}
    assert [merged.correct(name)[0] for name in merged.info["metrics"]] == [True, False, True]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_scan_covers_the_methods_that_ran_without_it(tmp_path, order):
    found = {"contaminated": [0], "too_short": [], "after_crawl": None}
    scan = Scan(tmp_path, ["corpus.txt"], None, {USUAL["task"]: found})
    store(tmp_path / "a", scan.marked(cell()))
    store(tmp_path / "b", cell({"batch": "glad"}))
    (merged,) = read_runs(tmp_path / name for name in order).cells
    scores = merged.info["contamination"]["contaminated"]["metrics"]
    assert scores == {"none": {"accuracy": 1}, "batch": {"accuracy": 0}}
    assert merged.records[0]["contaminated"] is True


@pytest.mark.parametrize(
    ("other", "reason"),
    [(cell(dtype="bfloat16"), "differ in dtype"), (cell({"none": "glad"}), "predictions for none")],
)
def test_folders_that_disagree_on_a_cell_are_not_merged(tmp_path, other, reason):
    store(tmp_path / "a", cell())
    store(tmp_path / "b", other)
    with pytest.raises(RunError, match=reason):
        read_runs([tmp_path / "a", tmp_path / "b"])


def test_a_folder_in_use_is_refused(tmp_path):
    with RunFolder(tmp_path), pytest.raises(RunError, match="Another run"):
        store(tmp_path, cell())


@pytest.mark.parametrize(
    ("content", "reason"),
    [('{"mine": 1}', "not written by tare"), ('{"format_version": 3}', "format version 3")],
)
def test_a_foreign_or_newer_folder_is_left_alone(tmp_path, content, reason):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(RunError, match=reason):
        store(tmp_path, cell())
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]
