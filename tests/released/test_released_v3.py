"""The first run folder of format version 2 still opens, and its keys still find its results.

`released/v3` was written by `released/record.py`. Never edit it.
"""

import shlex
import shutil
from pathlib import Path

from released_folders import assert_only_added_to, assert_opens_whole

import experiments

RELEASED = Path(__file__).parent / "v3"


def test_the_folder_opens_whole_with_its_journal():
    cells = assert_opens_whole(RELEASED / "run")
    assert [list(cell.info.get("stale_metrics", ())) for cell in cells] == [[], ["mine"], []]
    assert list(experiments.load(RELEASED / "run").studies) == ["content-free"]


def test_a_rerun_needs_no_score_even_for_a_superseded_cell(tmp_path, monkeypatch, tare, no_scoring):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    Path("run/scores").rename("scores")
    for line in Path("commands.txt").read_text().splitlines():
        if line.endswith("--out run"):
            status, _, errors = tare(*shlex.split(line))
            assert status == 0, errors
    assert [cell.info["size"] for cell in experiments.load("run").cells] == [5, 4, 4]
    Path("scores").rename("run/scores")
    assert_only_added_to(Path("run"), RELEASED / "run")
