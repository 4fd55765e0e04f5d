"""A task's tables, and how a table is written in each format."""

import re

import pytest
from hand_made import cell, lines, results

from experiments.reporting.table import Number, Table
from experiments.reporting.task_tables import accuracy_tables, paper_tables


def test_the_accuracy_table_summarises_the_seeds():
    marks = [("1000", "1110"), ("1100", "1111"), ("1110", "1111")]
    cells = [
        cell({"none": none, "batch": batch}, seed=seed, refused=["pmi"])
        for seed, (none, batch) in enumerate(marks)
    ]
    (table,) = accuracy_tables(results(*cells).scores)
    none, batch, pmi = lines(table)
    assert (none["mean"], none["worst"]) == ("50.0", "25.0")
    assert float(none["low"]) < 25 and float(none["high"]) > 75
    assert (batch["mean"], batch["gain"], pmi[""]) == ("91.7", "+41.7", "n/a")
    assert "n/a for pmi: it does not suit the task." in table.notes


def test_small_rotating_cells_show_only_what_is_meaningful():
    """The seeds differ no more than their items explain, so none of that is due to the shots."""
    entry = {"rotate": True, "test_rows": 400}
    cells = [
        cell(marks, rows=range(4 * seed, 4 * seed + 4), seed=seed, **entry)
        for seed, marks in enumerate(["1100", "0011", "1000", "0111"] * 3)
    ]
    (line,) = lines(*accuracy_tables(results(*cells).scores))
    assert line["shots sd"] == "0.0" and not line.keys() & {"worst", "ECE"}


@pytest.mark.parametrize(("none", "other"), ["01", "10"])
def test_one_item_settles_nothing(none, other):
    (table,) = accuracy_tables(results(cell({"none": none, "batch": other})).scores)
    assert lines(table)[1][""] == ""


def test_a_group_of_tasks_with_classes_has_a_table():
    entry = {"group": "both", "group_size": 2}
    scores = results(cell("1110", **entry), cell("1000", task="tones", **entry)).scores
    (line,) = lines(*accuracy_tables(scores[scores.is_group]))
    assert (line["mean"], line["balanced"]) == ("50.0", "50.0")


def test_balanced_accuracy_counts_a_class_that_most_seeds_lack():
    entry = {"rotate": True, "test_rows": 400}
    cells = [
        cell(
            "1111" if seed else "1110",
            "0000" if seed else "0001",
            range(4 * seed, 4 * seed + 4),
            seed=seed,
            **entry,
        )
        for seed in range(12)
    ]
    plain, balanced = (lines(table)[0] for table in accuracy_tables(results(*cells).scores))
    assert (plain["mean"], plain["balanced"], balanced["balanced"]) == ("97.9", "50.0", "50.0")


def test_the_table_for_a_paper_has_methods_by_shots_with_the_best_in_bold():
    run = results(
        cell({"none": "1000", "oracle": "1111"}, shots=1),
        cell({"none": "1110", "oracle": "1111"}, shots=1, seed=1),
        cell({"none": "1110", "oracle": "1110"}),
        cell("1110", shots=1, select="balanced"),
        cell("1110", select="balanced"),
    )
    (table,) = paper_tables(run.scores)
    assert table.shown(bold="*%s*") == [
        ["select", "method", "1-shot", "2-shot"],
        ["random", "none", "50.0 ± 50.0", "*75.0 ± 40.0*"],
        ["random", "oracle", "100.0 ± 30.1", "75.0 ± 40.0"],
        ["balanced", "none", "*75.0 ± 40.0*", "*75.0 ± 40.0*"],
    ]
    assert "**75.0 ± 40.0**" in table.markdown() and r"\textbf{75.0 $\pm$ 40.0}" in table.latex()
    assert r"\label{tab:x}" in table.latex("tab:x")


def test_a_benchmark_has_a_table_for_each_way_and_unusual_setting():
    entries = [{}, {"shots": 4}, {"scoring": "channel"}, {"prior": [0.7, 0.3]}]
    text = str(results(*(cell("10", benchmark=True, **entry) for entry in entries)))
    assert re.findall("moods on small(.*): scores", text) == [
        "",
        ", channel scoring",
        ", prior [0.7, 0.3]",
    ]


def test_text_stays_text_in_every_table_format():
    table = Table("t", ["name", "gain"], [["=A1|<b>_5% & \\x\n", Number(-1.25, "+.2f")]])
    assert table.csv() == 'name,gain\r\n"\'=A1|<b>_5% & \\x\n",-1.25\r\n'
    assert r"| =A1\|\<b\>\_5% \& \\x\\n | -1.25 |" in re.sub(" +", " ", table.markdown())
    escaped = r"=A1\textbar{}\textless{}b\textgreater{}\_5\% \& \textbackslash{}x\textbackslash{}n"
    assert f"{escaped} & -1.25" in table.latex()


def test_labels_that_look_like_numbers_are_shown_as_typed():
    rows = [["007", Number(50), None], ["1e5", Number(2.5, "+.2f"), 1000], [" 1.0", None, 7]]
    table = Table("t", ["label", "score", "n"], rows)
    assert table.text().splitlines()[2:] == [
        "label  score     n",
        "-----  -----  ----",
        "007     50.0",
        "1e5    +2.50  1000",
        " 1.0             7",
    ]
    assert table.markdown().splitlines()[4:] == [
        "| 007     |    50.0 |      |",
        "| 1e5     |   +2.50 | 1000 |",
        "|  1.0    |         |    7 |",
    ]


def test_chinese_labels_take_two_columns_a_character():
    table = Table("t", ["label", "n"], [["很不好", 1], ["good", 22]])
    assert table.text().splitlines()[2:] == ["label    n", "------  --", "很不好   1", "good    22"]
    assert table.markdown().splitlines()[4:] == ["| 很不好  |   1 |", "| good    |  22 |"]


def test_a_table_without_rows_keeps_its_header_and_notes():
    assert Table("t", ["a", "bb"], [], ["Why."]).text() == "t\n\na  bb\n-  --\nWhy.\n"
