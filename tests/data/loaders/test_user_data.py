"""Columns, labels and prompts from a user's files and flags."""

import collections
import sys

import pytest
from refusals import assert_refused
from table_files import save

import data
import experiments
from data.loaders.loading import load_with_flags
from data.loaders.user_data import user_data_from_flags
from data.prompting.prompts import Prompter
from data.prompting.sampling import draw_shots

TEXTS = ["a good film", "a dull film", "very good fun", "not good at all", "so so fun", "a bad one"]
MOODS = ["glad", "sad"] * 3


@pytest.fixture
def table(tmp_path):
    def write(name="rows.csv", **columns):
        columns = columns or {"text": TEXTS, "label": MOODS}
        return save(tmp_path / name, [[*columns], *zip(*columns.values(), strict=True)])

    return write


def load(*tasks, **flags):
    (dataset,) = load_with_flags(tasks, None, user_data_from_flags(flags))
    return dataset


def first_prompt(dataset):
    prompter = Prompter(dataset)
    shot, item = prompter.shot(dataset.train[0]), prompter.shot(dataset.test[1])
    return prompter.shots_text([shot]) + prompter.query(item.input)


@pytest.mark.parametrize(
    "columns",
    [
        {"n": range(6), "Blurb": TEXTS, "Mood": MOODS},
        {"Mood": MOODS, "Blurb": TEXTS, "day": [f"2024-01-0{n}" for n in range(6)]},
        {"Review": TEXTS, "note": ["x y", "y z", "z a", "a b", "", ""], "Sentiment": MOODS},
        {"title": TEXTS[::-1], "text": TEXTS, "topic": MOODS[::-1], "label": MOODS},
        {"评论": TEXTS, "标签": MOODS},
    ],
)
def test_columns_are_inferred(table, columns):
    assert first_prompt(load(train=table(**columns))) == (
        "Text: a good film\nLabel: glad\n\nText: a dull film\nLabel:"
    )


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"a": TEXTS, "b": TEXTS, "label": MOODS}, "", "text could be in 'a', 'b'. Choose with"),
        ({"text": TEXTS, "a": MOODS, "b": MOODS}, "", "label could be in 'a', 'b'. Choose with"),
        ({"text": TEXTS, "sentiment": [""] * 6, "lang": MOODS}, "", "no column holds labels"),
        ({"id": [f"r{n}" for n in range(6)], "text": TEXTS}, "", "no column holds labels"),
        ({"text": TEXTS}, "", "no column holds labels"),
        ({"text": TEXTS, "label": [0, 1] * 3}, "", "--labels '0=WORD,1=WORD'"),
        ({"text": TEXTS, "label": ["a"] * 6}, "", "only the label 'a'"),
        ({}, "--text-column body", "0 columns called 'body', among 'text', 'label'"),
        ({}, "--label-column text --text-column text", "both the text and the label"),
        ({}, "--labels glad=good", "leaves out 'sad'"),
        ({}, "--labels good,bad", "leaves out 'glad', 'sad'"),
        ({}, "--labels glad=a,sad=a", "gives two labels one word"),
        ({}, "--labels glad=,sad=a", "Write each as label=word"),
        ({}, "--template {input}", "needs the text and then the answer"),
        ({}, "--template {text.__class__}{answer}", "0 columns called"),
        ({}, "--encoding rot13", "Unknown --encoding"),
        ({}, "--test absent.csv", "--test absent.csv: there is no such file"),
        ({}, "--task mmlu", "is a group"),
        ({}, "--task demo-reviews", "line 2: the label 'glad' is not one of Negative, Positive"),
    ],
)
def test_what_is_unclear_is_asked(tare, table, tiny_folder, tmp_path, columns, flags, message):
    usual = ["run", "--model", tiny_folder, "--train", table(**columns), "--out", tmp_path / "run"]
    assert_refused(tare(*usual, *flags.split()), message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "labels", [["1=glad|good", "0=sad"], {1: ["glad", "good"], 0: "sad"}, "sad,glad|good"]
)
def test_numbers_get_their_words(table, labels):
    dataset = load(train=table(text=TEXTS, label=["1", "0", "1.0", "0", "1", "0"]), labels=labels)
    words = dict(zip(dataset.task.classes, dataset.task.format("default").labels, strict=True))
    assert words == {"0": ("sad",), "1": ("glad", "good")}
    assert [dataset.task.classes[example.answer] for example in dataset.train] == [*"101010"]


def test_pairs_by_name_flag_or_template(table):
    pairs = table(Hypothesis=[*"uvwxyz"], label=MOODS, Premise=TEXTS)
    dataset = load(train=pairs)
    assert first_prompt(dataset).endswith("\n\nPremise: a dull film\nHypothesis: v\nLabel:")
    assert Prompter(dataset).probe("N/A").input == "N/A\nHypothesis: N/A"
    others = table(a=TEXTS, b=[*"uvwxyz"], label=MOODS)
    assert first_prompt(load(train=others, text_column=["b", "a"])).startswith("B: u\nA: a good")
    worded = load(train=others, template="{{{A}}} so {b}? {label}!", instruction="Say {x}")
    assert first_prompt(worded) == "Say {x}\n\n{a good film} so u? glad!\n\n{a dull film} so v?"


def test_a_pair_s_columns_are_never_swapped(table):
    train = table(premise=TEXTS, hypothesis=[*"uvwxyz"], label=MOODS)
    test = table("check.csv", sentence1=TEXTS, sentence2=[*"uvwxyz"], label=MOODS)
    template = "{hypothesis}? {premise}: {answer}"
    for flags in ({"test": test}, {"text_column": ["premise", "hypothesis"]}):
        prompt = first_prompt(load(train=train, template=template, **flags))
        assert prompt == "u? a good film: glad\n\nv? a dull film:"


def test_a_test_file_s_other_column_is_not_taken_for_its_labels(table):
    with pytest.raises(data.DataError, match=r"check\.csv: no column holds labels"):
        load(train=table(), test=table("check.csv", text=TEXTS, weather=MOODS))


def test_flags_for_one_file_leave_the_task_s_other_alone(table):
    mine = table(body=TEXTS, y=["Negative", "positive"] * 3)
    dataset = load("demo-reviews", train=mine, text_column="body", label_column="y")
    assert (len(dataset.train), len(dataset.test)) == (6, 48)


@pytest.mark.parametrize(
    ("values", "labels", "shown"),
    [
        (["positive", "negative"], "positive,negative", "positive"),
        (["positive", "negative"], "negative=bad,positive=good", "good"),
        ([1, 0], "bad,good", "good"),
        ([2, 1], "1=bad,2=good", "good"),
    ],
)
def test_a_task_s_labels_get_other_words(table, values, labels, shown):
    mine = table(text=TEXTS, label=values * 3)
    prompt = first_prompt(load("sst2", train=mine, test=mine, labels=labels))
    assert prompt.startswith(f"Review: a good film\nSentiment: {shown}\n")


def test_files_replace_those_of_a_task(table):
    mine = table("mine.xlsx", Review=TEXTS, Sentiment=["positive", 0, 1, "Negative", 1, 0])
    dataset = load("sst2", train=mine, test=mine)
    assert first_prompt(dataset).startswith("Review: a good film\nSentiment: Positive\n\n")
    assert dataset.shares_rows and [example.answer for example in dataset.test] == [1, 0] * 3
    half = load("demo-reviews", test=table(text=TEXTS, label=["Positive"] * 6))
    assert (len(half.train), len(half.test)) == (16, 6)


def test_the_command_shows_its_choice_and_keeps_shots_apart(tare, table, tiny_folder, tmp_path):
    flags = ["--train", table(Blurb=TEXTS, Mood=MOODS), "--out", tmp_path / "run", "--no-report"]
    status, output, errors = tare("run", "--model", tiny_folder, *flags)
    assert status == 0 and "rows.csv: 6 rows, text in 'Blurb', labels in 'Mood'" in errors
    assert "rows on" in output and "labelled rows: 'glad' 3, 'sad' 3" in errors
    for cell in experiments.load(tmp_path / "run").cells:
        assert sorted([*cell.info["demo_indices"], *cell.rows]) == list(range(6))


def test_a_study_takes_the_user_s_files(run, table, tiny_folder, tmp_path):
    options = {"model": tiny_folder, "out": tmp_path / "run", "report": False}
    cells = experiments.study("order", train=table(), shots=2, seeds=0, **options).cells
    assert [cell.info["task"] for cell in cells] == ["rows"] * 2


@pytest.mark.parametrize(("count", "expected"), [(3, [1, 1, 1]), (5, [1, 2, 2]), (8, [1, 3, 4])])
def test_balanced_shots(table, count, expected):
    labels = ["a"] * 30 + ["b"] * 5 + ["c"]
    dataset = load(train=table(text=map(str, range(36)), label=labels), balanced=True)
    draws = [draw_shots(dataset, count, seed) for seed in range(20)]
    for rows in draws:
        assert sorted(collections.Counter(labels[row] for row in set(rows)).values()) == expected
    assert {labels[rows[-1]] for rows in draws} >= {*"ab"}
    assert draws[3] == draw_shots(dataset, count, 3)


def test_a_dry_run_shows_the_very_prompt_and_writes_nothing(
    tare, run, table, lm, tiny_folder, tmp_path
):
    path = table(text=[f"{text} <|endoftext|> {{input}}" for text in TEXTS], label=MOODS)
    flags = ["--train", path, "--shots", 2, "--seeds", "0-1", "--labels", "glad=very good,sad"]
    flags += ["--template", r"{input}\nMood: {answer}", "--out", tmp_path / "run"]
    status, output, _ = tare("run", "--model", tiny_folder, *flags, "--dry-run")
    assert status == 0 and not (tmp_path / "run").exists()
    tare("run", "--model", tiny_folder, *flags, "--no-report")
    prompt = experiments.load(tmp_path / "run").cells[0].info["first_prompt"]
    assert f"-\n{prompt}\n-" in output and prompt.count("<|endoftext|> {input}\nMood:") == 3
    ids = " ".join(map(str, lm.tokenizer.encode(" very good")))
    assert f"glad ' very good' ' very' ' good' {ids}" in " ".join(output.split())
    assert f"{tiny_folder} rows 2 2 8 " in " ".join(output.split())


def test_a_long_input_is_named_by_its_line(tare, table, tiny_folder, tmp_path):
    test = table("check.csv", text=["short", "", "long " * 60], label=MOODS[:3])
    command = ["run", "--model", tiny_folder, "--train", table(), "--test", test, "--seeds", 0]
    command += ["--out", tmp_path / "run", "--no-report"]
    assert_refused(tare(*command), "(check.csv, line 4) needs")
    assert not (tmp_path / "run/scores").exists()
    status, _, errors = tare(*command, "--overflow", "truncate")
    assert status == 0 and "to fit the window (check.csv, line 4)" in errors
    (cell,) = experiments.load(tmp_path / "run").cells
    assert cell.records[1]["characters_cut"] > 0 and cell.info["overflow"] == "truncate"


def test_a_finished_cell_learns_of_rows_that_are_now_left_out(tiny_folder, run, table, tmp_path):
    options = {"model": tiny_folder, "out": tmp_path / "run", "report": False, "seeds": 0}
    experiments.run(train=table(), **options)
    (cell,) = experiments.run(train=table(text=[*TEXTS, "x"], label=[*MOODS, ""]), **options).cells
    assert "rows.csv: 1 row with no label, left out (line 8)." in cell.info["notes"]


def test_a_prepared_tfds_data_set(prepared_moods):
    dataset = load(train="tfds:moods:train", test="tfds:moods:train[:1]")
    assert dataset.task.classes == ("sad", "glad") and len(dataset.test) == 1
    found = {e.fields["text"]: dataset.task.classes[e.answer] for e in dataset.train}
    assert found == prepared_moods
    assert load(train="tfds:moods:train").test == dataset.train
    assert "tensorflow" not in sys.modules
