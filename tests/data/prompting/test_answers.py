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


ONE_AND_TWO = [["x", "y", "z", "1"], ["x", "y", "z", "2"]]


@pytest.mark.parametrize(
    ("rows", "more", "right"),
    [
        (BY_NUMBER, "", ["x", "2"]),
        ([["x", "y", "z", "y"], ["1", "2", "4", "1"]], "", ["y", "1"]),
        ([["x", "y", "z", "z"], ["b", "a", "z", "a"]], "", ["z", "a"]),
        ([["x", "y", "z", "y"], ["x", "y", "z", "c"]], "", ["y", "z"]),
        ([*ONE_AND_TWO, ["x", "y", "z", "3"]], "", ["x", "y", "z"]),
        (ONE_AND_TWO, "numbered_from: 1", ["x", "y"]),
        (ONE_AND_TWO, "numbered_from: 0", ["y", "z"]),
        (BY_NUMBER[1:], "numbered_from: 0", ["2"]),
        (BY_NUMBER[1:], "answer_gives: text", ["1"]),
    ],
)
def test_a_file_s_answers_are_read_in_one_way(options, rows, more, right):
    (dataset,) = data.load_datasets([options(rows, more)])
    assert [example.options[example.answer] for example in dataset.test] == right


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        (ONE_AND_TWO, "", "Add `numbered_from: 0` or `numbered_from: 1`"),
        (ONE_AND_TWO, "answer_gives: number", "Add `numbered_from: 0` or `numbered_from: 1`"),
        ([["1", "0", "4", "0"]], "", "Add `answer_gives: text` or `numbered_from: 0`"),
        ([*BY_NUMBER, ["x", "y", "z", "y"]], "", r"some are unclear \(line 3\)"),
        ([["x", "y", "z", "0"], ["x", "y", "z", "3"]], "", r"some are unclear \(line 3\)"),
        (BY_NUMBER, "numbered_from: 1", "line 2: the answer '0' is none of"),
        (BY_NUMBER, "numbered_from: 2", "numbered_from: "),
    ],
)
def test_answers_with_several_readings_are_refused(options, rows, more, message):
    with pytest.raises(data.DataError, match=message):
        data.load_datasets([options(rows, more)])


def test_an_option_that_repeats_the_right_one_is_right(options, run):
    (cell,) = run(options([["sad", "zxqv", "sad", "c"]]), shots=0, seeds=0).cells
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
        ({"pattern": r"\d+(\.\d+)?"}, " 7.5,", "7.5"),
        ({"pattern": r"\d+(?:\.(\d+))?"}, " 7.5,", "7.5"),
        ({"pattern": r"\d+(?P<more>[,)]\d+)*"}, " 1,000,000", "1,000,000"),
        ({"pattern": r"is (\d+(?:\.\d+)?)(?: cm)?"}, " it is 7.5 cm", "7.5"),
        ({"pattern": r"\(?([A-D])\)?"}, " (B)", "B"),
        ({"pattern": r"is (\d+)|none"}, " none", "none"),
    ],
)
def test_stop_strings_and_patterns(keys, output, answer):
    rules = Generation(**keys)
    assert answers.extract([output], rules) == answer


def test_answers_that_were_written_with_the_stop_string_still_match():
    assert answers.grade("Thursday", ["Thursday,"], Generation(stop=",")) == {"accuracy": 1}


@pytest.mark.parametrize(
    ("pattern", "gold", "right", "wrong"),
    [
        (r"#### (\d+)", "3 + 4 = 7\n#### 7", "So 7.\n#### 7", "7\n#### 8"),
        (r"#### (\d+)", "7", "#### 7", "7"),
        (r"\d+", "7 apples", "7 pears", "8 apples"),
        (r"\d+(\.\d+)?", "3.5", "3.5", "7.5"),
    ],
)
def test_the_gold_answer_is_extracted_like_the_model_s(pattern, gold, right, wrong):
    rules = Generation(pattern=pattern, extract="all")
    grades = [answers.grade(answers.extract([t], rules), [gold], rules) for t in (right, wrong)]
    assert grades == [{"accuracy": 1}, {"accuracy": 0}]


@pytest.mark.parametrize(
    ("pattern", "gold", "wrong"),
    [
        ("yes|no", "unknown", "no"),
        ("positive|negative", "not positive", "positive"),
        (r"\d+(\.\d+)?", "-5", "5"),
        (r"\d+", "3.3", "3.7"),
        (r"is (\d+)", "It is 1,000", "It is 1"),
        ("[A-D]", "Don't know", "D"),
    ],
)
def test_a_part_of_the_gold_answer_does_not_pass_for_it(pattern, gold, wrong):
    rules = Generation(pattern=pattern)
    assert answers.grade(answers.extract([wrong], rules), [gold], rules) == {"accuracy": 0}


@pytest.mark.parametrize(
    ("rules", "gold", "message"),
    [
        (r"{pattern: '\d+(st|th)'}", "4th", "would extract 'th'"),
        (r"{pattern: '(-?)\d+'}", "-7", "would extract '-'"),
        (r"{pattern: '\d+', extract: all}", "3 + 4 = 7\n#### 7", "would extract '3'"),
        (r"{pattern: '#### (\d+)'}", "3 + 4 = 7\n#### 7", "set `extract: all`"),
        ("{max_tokens: 30}", "3 + 4 = 7\n#### 7", "set `extract: all`"),
        (r"{pattern: 'is (\d+)?'}", "7", "make it occur exactly once"),
        (r"{pattern: 'is (\d+)'}", "3 + 4 = 7\n#### 7", "Neither the pattern nor its group"),
    ],
)
def test_rules_that_no_output_could_satisfy_are_refused(tmp_path, rules, gold, message):
    task = save(tmp_path / "task.yaml", f"test: rows.jsonl\ngeneration: {rules}")
    save(tmp_path / "rows.jsonl", [["text", "label"], ["q", gold]])
    with pytest.raises(data.DataError, match=rf"rows\.jsonl, line 1.*{message}"):
        data.load_datasets([task])


@pytest.mark.parametrize(
    "pattern", [r"is (\d+)", r"(?<=is )\d+", r"is ([a-z]+)|7$", r"(?i)is (.+)"]
)
def test_a_pattern_may_expect_words_that_the_gold_text_lacks(pattern):
    assert answers.why_unmatchable(["7"], Generation(pattern=pattern)) is None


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
