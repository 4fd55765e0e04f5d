"""Tables without a header, without an ending or with stray columns, and the advice for them."""

import json
import re

import pytest
from sample_table import examples, load
from table_files import delimited, save, workbook

import data
from data.loaders.loading import load_for_prediction
from data.loaders.user_data import user_data_from_flags
from data.tables.reading import read_table

TEXTS = ["see you at home", "WIN a prize now", "call me later", "FREE entry today", "ok then dear"]
LABELLED = list(zip(TEXTS, ["ham", "spam"] * 3, strict=False))
LABEL_FIRST = [[label, text] for text, label in LABELLED]
IDS = [[f"r{number}", text] for number, text in enumerate(TEXTS, start=8)]


@pytest.fixture(params=["with a training file", "with labels alone"])
def to_label(request, tmp_path):
    """The texts that `predict` reads from a file."""
    train = save(tmp_path / "train.csv", [["text", "label"], *LABELLED])
    usual = {"train": train} if "training" in request.param else {"labels": "ham,spam"}

    def texts(path, **flags):
        loaded = load_for_prediction(
            None, None, None, user_data_from_flags(usual | {"test": path} | flags)
        )
        return [text for example in loaded.dataset.test for text in example.fields.values()]

    return texts


def advice(error):
    """The flags that a refusal proposes, as keywords."""
    found = re.findall(r"--(train|test)-columns ([\w,]+)", str(error.value))
    return {f"{file}_columns": names for file, names in found}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", delimited(LABEL_FIRST, "\t")),
        ("a.txt", delimited(LABEL_FIRST, "\t")),
        ("a.csv", delimited(LABELLED, ";")),
        ("a.xlsx", workbook(Data=LABELLED)),
        ("a.json", json.dumps(LABELLED)),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_first_row_whose_label_recurs_is_data(tmp_path, name, content):
    path = save(tmp_path / name, content)
    assert examples(path) == LABELLED
    names = "label,text" if "t" in name else "text,label"
    assert examples(path, train_columns=names) == LABELLED


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
@pytest.mark.parametrize("rows", [IDS, [[row[0][1:], row[1]] for row in IDS]])
def test_a_first_row_with_an_id_is_data(tmp_path, to_label, name, rows):
    assert to_label(save(tmp_path / name, delimited(rows, "\t"))) == TEXTS


@pytest.mark.parametrize("rows", [[*zip("abcde", TEXTS, strict=True)], [*zip(TEXTS)]])
def test_an_unclear_first_row_is_refused_with_advice_that_works(tmp_path, to_label, rows):
    path = save(tmp_path / "a.csv", delimited(rows))
    with pytest.raises(data.DataError, match="--text-column") as error:
        to_label(path)
    assert to_label(path, **advice(error)) == TEXTS
    assert to_label(path, text_column=TEXTS[0]) == TEXTS[1:]


def test_the_columns_of_two_files_are_found_apart(tmp_path):
    train = save(tmp_path / "a.csv", delimited(LABELLED))
    dataset = load(train, test=save(tmp_path / "b.csv", delimited(LABEL_FIRST)))
    assert dataset.test == dataset.train and len(dataset.test) == 5


@pytest.mark.parametrize("header", [["0", "1"], ["What did you think of it?", "Verdict"]])
def test_odd_names_are_still_names(tmp_path, header):
    rows = [header, *([text, str(number % 2)] for number, text in enumerate(TEXTS))]
    assert len(load(save(tmp_path / "a.csv", rows), labels="ham,spam").test) == 5


QUESTIONS = [[f"Where is order {word}?", "delivery"] for word in "abcdefghijklmnopqrstuvwxyz"]


@pytest.mark.parametrize(
    "rows",
    [
        [[number or "n/a", *pair] for number, pair in enumerate(LABELLED)],
        [["spam", "email"], *LABEL_FIRST],
        [["Can I pay later?", "billing"], *LABELLED],
        [["Can I pay later?", "billing"], *QUESTIONS],
        [["Cancel my order", "billing"], *LABELLED * 9],
        [["Too dear", "billing"], *LABELLED],
        [["apple", "fruit"], *zip(["dog", "oak", "cat", "elm"], ["pet", "tree"] * 2, strict=True)],
        [["no label for this one"], *LABELLED],
    ],
)
def test_a_first_row_that_may_be_either_is_refused(tmp_path, rows):
    with pytest.raises(data.DataError, match=r"may be names or data.*--train-columns"):
        load(save(tmp_path / "a.csv", delimited(rows)))


def test_a_question_above_many_answers_and_few_labels_is_the_header(tmp_path):
    rows = [["What did you think?", "Our verdict"], *LABELLED * 5]
    assert examples(save(tmp_path / "a.csv", rows)) == LABELLED * 5


@pytest.mark.parametrize(
    ("header", "others"),
    [
        (["user", "tweet_text"], ["ann", "user", "cy", "di", "ed"]),
        (["Ticket", "Customer complaint text"], [*"abcde"]),
        (["Timestamp", "Tell us your view"], [f"5/{n}/2024 9:00 AM" for n in range(5)]),
    ],
)
def test_a_header_that_resembles_data_stays_the_header(tmp_path, header, others):
    table = read_table(str(save(tmp_path / "a.csv", [header, *zip(others, TEXTS, strict=True)])))
    assert (table.header, table.texts(1)) == (header, TEXTS)


def test_a_few_labels_in_an_unnamed_column_are_found(tmp_path):
    rows = [["text", ""], *LABELLED, *([f"no label {n}", ""] for n in range(9))]
    assert examples(save(tmp_path / "a.csv", rows)) == LABELLED


def test_one_object_with_a_nested_list_is_one_row(tmp_path, to_label):
    assert to_label(save(tmp_path / "a.json", '{"text": "a b", "spans": [[0, 3]]}')) == ["a b"]


def test_a_file_without_an_ending(tmp_path):
    path = save(tmp_path / "SMSSpamCollection", delimited(LABEL_FIRST, "\t"))
    with pytest.raises(data.DataError, match="--file-type"):
        load(path)
    assert examples(path, file_type="TSV") == LABELLED


def test_lists_of_rows_under_the_names_of_splits(tmp_path):
    many = [[f"please do thing {n}", f"intent {n // 2}"] for n in range(300)]
    path = save(tmp_path / "full.json", json.dumps({"val": many[:4], "train": many}))
    with pytest.raises(data.DataError, match=r"val, train.*'full\.json#train'") as error:
        load(path)
    flags = advice(error)
    with pytest.raises(data.DataError, match="no header") as error:
        load(f"{path}#train", test=f"{path}#val", labels=None)
    assert advice(error) == flags
    dataset = load(f"{path}#train", test=f"{path}#val", **flags)
    assert (len(dataset.train), len(dataset.test), len(dataset.task.classes)) == (300, 4, 150)
    with pytest.raises(data.DataError, match=r"no key 'dev'\. Its keys are: val, train"):
        load(f"{path}#dev")


@pytest.mark.parametrize("unnamed", [["", "", ""], ["Unnamed: 2", "Unnamed: 3", "Unnamed: 4"]])
def test_nearly_empty_columns_without_names_are_passed_over(tmp_path, unnamed):
    rows = [["v1", "v2", *unnamed], *([*row, "", "", ""] for row in LABEL_FIRST)]
    rows[2][2:], rows[3][2] = ["so far", "and on", "and on"], "so good"
    path = save(tmp_path / "spam.csv", delimited(rows))
    assert examples(path) == LABELLED and "mostly empty (lines 3, 4)" in load(path).notes[0]


def test_names_that_repeat_the_header_change_nothing(tmp_path):
    path = save(tmp_path / "a.csv", [["Text", "Label"], *LABELLED])
    assert examples(path, train_columns=["text", "label"]) == LABELLED


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("a.csv", {"train_columns": "a,b,c"}, "3 column names were given"),
        ("a.csv", {"train_columns": "a,A"}, "a different name for each"),
        ("a.csv", {"test_columns": "a,b"}, "names the columns of --test"),
        ("a.csv", {"file_type": "doc"}, "Unknown --file-type"),
        ("a.jsonl", {"train_columns": "a,b"}, "names its columns itself"),
    ],
)
def test_flags_that_do_not_fit_the_file(tmp_path, name, flags, message):
    with pytest.raises(data.DataError, match=message):
        load(save(tmp_path / name, [["text", "label"], *LABELLED]), **flags)
