"""Files that are valid, although they resemble those that are misread or refused."""

import pytest
from table_files import save

from data.files.text import decode
from data.tables.reading import read_table


@pytest.mark.parametrize("row", ["Il prodotto è ottimo", "Livré à temps", "É bom"])
def test_a_few_accents_are_not_another_script(tmp_path, row):
    text = f"text\n{row}\n" + "plain words\n" * 50
    (tmp_path / "rows.csv").write_bytes(text.encode("cp1252"))
    assert decode(tmp_path / "rows.csv").text == text


def test_a_given_encoding_is_used_where_none_is_detected(tmp_path):
    (tmp_path / "rows.csv").write_bytes("text\ncafé\x01\x1a\n".encode("cp1252"))
    assert "café" in decode(tmp_path / "rows.csv", "cp1252").text


def test_a_text_of_several_lines_may_have_an_empty_label(tmp_path):
    rows = [["text", "label"], ["one line", ""], ["first line\nsecond line\nthird line", ""]]
    table = read_table(str(save(tmp_path / "rows.csv", rows)))
    assert [row[0] for row in table.rows] == [row[0] for row in rows[1:]]
