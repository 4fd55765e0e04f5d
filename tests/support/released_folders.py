"""Checks on the run folders that earlier releases wrote."""

import json
from pathlib import Path

import experiments


def assert_opens_whole(folder):
    """Each cell has all that its release listed in `results.json`, and all its records."""
    cells = experiments.load(folder).cells
    listed = json.loads(Path(folder, "results.json").read_text())["cells"]
    for cell, entry in zip(cells, listed, strict=True):
        del entry["fingerprint"]  # it is computed anew
        assert cell.info.items() >= entry.items() and "stale" not in cell.info
        lines = Path(folder, entry["records"]).read_text().splitlines()
        assert cell.records == list(map(json.loads, lines))
    return cells


def assert_only_added_to(folder, original):
    """Every original file is still there, unchanged. An older sweep file gets a number."""
    sweeps = [file.read_bytes() for file in Path(folder).glob("sweep*.yaml")]
    for file in filter(Path.is_file, original.rglob("*")):
        if file.name == "sweep.yaml":
            assert file.read_bytes() in sweeps
        elif file.name != "results.json":
            assert (folder / file.relative_to(original)).read_bytes() == file.read_bytes()
