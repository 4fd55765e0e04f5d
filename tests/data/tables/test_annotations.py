"""The files of fastText, Prodigy and Argilla give gold labels, and texts without them."""

import pytest
from sample_table import examples, load
from table_files import save

import data

EXPECTED = [("Warm, soft rolls", "good"), ("Cold soup", "bad")]


@pytest.mark.parametrize(
    "line", ["__label__{1} {0}", "__label__{1}\t{0}", "__label__{1} , {0}", "{0} __label__{1}"]
)
def test_fasttext_s_lines(tmp_path, line):
    content = "".join(line.format(*pair) + "\n" for pair in EXPECTED)
    assert examples(save(tmp_path / "a.txt", content)) == EXPECTED


def test_fasttext_s_prefix_is_no_part_of_a_label_word(tmp_path):
    rows = [["text", "label"], *([text, f"__label__{label}"] for text, label in EXPECTED)]
    dataset = load(save(tmp_path / "a.csv", rows))
    assert dataset.task.format("default").labels == (("bad",), ("good",))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\n__label__a x,a\ny,b\n", "line 2: the text holds a __label__"),
        ("a.txt", "__label__a x y\n__label__b y z\n__label__a __label__b z", "line 3: a list"),
        ("a.txt", "__label__1 x y\n__label__2 y z", "Give a word for each"),
        ("a.csv", "text,prediction\nx y,a\ny z,b\nz x,a", "no column holds labels"),
        ("a.csv", "text,mood.suggestion\nx y,a\ny z,b\nz x,a", "no column holds labels"),
    ],
)
def test_what_is_no_single_gold_label_is_refused(tmp_path, name, content, message):
    with pytest.raises(data.DataError, match=message):
        load(save(tmp_path / name, content))


@pytest.mark.parametrize("column", ["label", "accept"])
def test_prodigy_s_rows_count_only_if_they_were_accepted(tmp_path, column):
    judged = [("Stale cake", "good", "reject"), ("Hm", "odd", "ignore")]
    judged += [(*pair, "accept") for pair in EXPECTED]
    rows = [[text, [label] if column == "accept" else label, v] for text, label, v in judged]
    path = save(tmp_path / "a.jsonl", [["text", column, "answer"], *rows])
    assert examples(path) == EXPECTED and load(path).task.classes == ("bad", "good")
    assert "left out (lines 1, 2)" in load(path).notes[0]
    assert examples(path, label_column="answer") == [(text, v) for text, _, v in judged]
