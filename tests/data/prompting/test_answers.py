"""Which option an answer column names, and how free answers are cut and matched."""

import pytest
from table_files import save

import data
from data.loaders.catalog import find_tasks
from data.prompting import answers
from data.schema.task_parts import Generation

BY_NUMBER = [["x", "y", "z", "0"], ["1", "2", "4", "1"]]


@pytest.fixture
def options(tmp_path):
    def write(rows, more=""):
        table = [["text", "a", "b", "c", "label"], *([f"q{n}", *r] for n, r in enumerate(rows))]
        save(tmp_path / "rows.csv", table)
        return save(tmp_path / "task.yaml", f"test: rows.csv\noptions: [a, b, c]\n{more}")

    return write


@pytest.mark.parametrize(
    ("rows", "more", "right", "warns"),
    [
        (BY_NUMBER, "", ["x", "2"], False),
        ([["x", "y", "z", "y"], ["1", "2", "4", "1"]], "", ["y", "1"], False),
        ([["x", "y", "z", "z"], ["b", "a", "z", "a"]], "", ["z", "a"], False),
        ([["x", "y", "z", "y"], ["x", "y", "z", "c"]], "", ["y", "z"], False),
        (BY_NUMBER[1:], "", ["1"], True),
        (BY_NUMBER[1:], "answer_gives: number", ["2"], False),
    ],
)
def test_a_file_s_answers_are_read_in_one_way(options, rows, more, right, warns):
    (dataset,) = data.load_datasets([options(rows, more)])
    assert [example.options[example.answer] for example in dataset.test] == right
    assert ("answer_gives" in " ".join(dataset.notes)) == warns


def test_a_mixed_file_with_an_ambiguous_answer_is_refused(options):
    with pytest.raises(data.DataError, match=r"either of two options \(line 3\)"):
        data.load_datasets([options([*BY_NUMBER, ["x", "y", "z", "y"]])])


def test_an_option_that_repeats_the_right_one_is_right(options, run):
    (cell,) = run(options([["sad", "zxqv", "sad", "2"]]), shots=0, seeds=0).cells
    (record,) = cell.records
    assert (record["answer"], record["predictions"]["none"]) == ("sad", "sad")
    assert record["credit"]["none"] == 1 and cell.info["chance"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("keys", "output", "answer"),
    [
        ({"stop": ","}, " Thursday, then", "Thursday"),
        ({"stop": "\n", "extract": "all"}, "\nThursday\nthen", "Thursday"),
        ({"stop": ".", "pattern": r"(\w+)\.$"}, " on Thursday. So", "Thursday"),
        ({"pattern": r"\d+(?:\.\d+)?"}, " 7.5,", "7.5"),
        ({"pattern": r"is (\d+)"}, " 3 + 4 is 7", "7"),
    ],
)
def test_stop_strings_and_patterns(keys, output, answer):
    rules = Generation(**keys)
    assert answers.extract([output], rules) == answer and not answers.pattern_notes(rules)


def test_answers_that_were_written_with_the_stop_string_still_match():
    assert answers.grade("Thursday", ["Thursday,"], Generation(stop=",")) == {"accuracy": 1}


def test_an_optional_group_draws_a_warning(run, make_task, caplog):
    rules = {"max_tokens": 1, "pattern": r"\d+(\.\d+)?"}
    run(make_task(classes=None, generation=rules, test_rows=1), seeds=0, methods="none")
    assert "start the group with (?:" in caplog.text


def matches(answer, gold, **options):
    return answers.grade(answer, [gold], Generation(match="normalised"), **options)["accuracy"]


def test_numbers_keep_their_marks():
    numbers = ["7.5", "75", "-7.5", "7,5", ".75", "7/5", "7:5", "7-5", "-75", "-¥75"]
    assert [[matches(a, b) for a in numbers].count(1) for b in numbers] == [1] * len(numbers)
    same = [
        ("\N{MINUS SIGN}7.5", "-7.5"),
        ("1,000.", "1000"),
        ("the F-16", "F16"),
        ("(7.5)", "7.5"),
    ]
    same += [("1990-1995", "1990\N{EN DASH}1995"), ("歼-20", "歼20"), ("\N{EN DASH}7", "-7")]
    assert all(matches(*pair) for pair in same)


def test_published_benchmarks_keep_their_own_rules(make_task):
    assert matches("7.5", "75", published=True)
    assert find_tasks("clue/drcd")[0].has_published_rules
    assert not find_tasks(make_task(benchmark=True))[0].has_published_rules
