"""Runs in which each seed has items of its own."""

import pytest
from table_files import save

import experiments

pytestmark = pytest.mark.usefixtures("load_once")


def test_seeds_take_turns_and_both_designs_share_a_folder(run, tmp_path):
    options = {"limit": 8, "methods": "none"}
    fixed = run(seeds=[0, 1], **options)
    rotating = run(seeds=range(3), shots=[0, 2], rotate=True, **options)
    rows = [cell.rows.tolist() for cell in rotating.cells]
    assert rows[:3] == rows[3:] and rows[2][4:] == rows[0][:4]
    assert sorted([*rows[0], *rows[1], *rows[2][:4]]) == list(range(20))
    assert {cell.answers.sum() for cell in rotating.cells} == {4}
    assert [c.info["demo_indices"] for c in rotating.cells[3:5]] == [
        c.info["demo_indices"] for c in fixed.cells
    ]
    stored = experiments.load(tmp_path / "run")
    assert len(stored.cells) == 8 and "rotating items" in str(stored)
    assert "Only part" not in str(rotating)
    assert "16 of 20 items" in str(run(seeds=[0, 1], rotate=True, **options))


@pytest.mark.parametrize("select", ["random", "balanced"])
def test_in_one_file_no_seed_shows_its_own_items(tiny_folder, tmp_path, select):
    rows = [(f"{number:02}", ["sad", "glad"][number % 2]) for number in range(12)]
    file = save(tmp_path / "all.csv", [["text", "label"], *rows])
    options = {"shots": 4, "seeds": range(2), "limit": 6, "methods": "none", "select": select}
    first, second = experiments.run(
        model=tiny_folder, train=file, rotate=True, out=tmp_path / "run", report=False, **options
    ).cells
    assert sorted([*first.rows, *second.rows]) == list(range(12))
    assert {*first.info["demo_indices"]} < {*second.rows}
    assert {*second.info["demo_indices"]} < {*first.rows}
