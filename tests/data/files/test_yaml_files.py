"""Task files that were pasted from a web page, which turns some spaces into no-break spaces."""

import pytest
from table_files import save

import data
from data.loaders.catalog import find_tasks


def test_no_break_spaces_stay_in_a_prompt_but_not_around_a_label(tmp_path):
    content = 'classes: [non,\xa0oui]\nformats: {default: {template: "{input}\xa0? {answer}"}}'
    (task,) = find_tasks(save(tmp_path / "task.yaml", content))
    assert task.format("default").labels == (("non",), ("oui",))
    assert task.format("default").template == "{input}\xa0? {answer}"


@pytest.mark.parametrize("lines", ["defaults:\n\xa0\xa0shots: 0", "name: x\ntest:\xa0a.csv"])
def test_no_break_spaces_in_the_syntax_are_named(tmp_path, lines):
    with pytest.raises(data.DataError, match=r"line 3: .*no-break spaces"):
        find_tasks(save(tmp_path / "task.yaml", f"classes: [a, b]\n{lines}\n"))
