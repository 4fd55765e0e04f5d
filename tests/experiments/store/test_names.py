"""Different things stay different cells whatever they are called, and equal weights are noticed."""

import json
import shutil
from pathlib import Path

import pytest
from table_files import save

import experiments
from experiments.files import digest

ONE_CELL = {"seeds": 0, "methods": "none", "limit": 4}
LOOK_ALIKE = [
    ("verbalizer", ["sad=a/b,glad=c", "sad=a,glad=b/c"]),
    ("verbalizer", ["sad=a|b/c,glad=d", {"sad": ["a|b/c"], "glad": ["d"]}]),
    ("probe_set", ["a+b", "a,b"]),
    ("probe_set", [[""], ['""']]),
]


def titles(folder):
    lines = str(experiments.load(folder)).splitlines()
    return {line for line in lines if line.startswith("moods on ")}


@pytest.mark.parametrize(("flag", "values"), LOOK_ALIKE)
def test_ways_that_look_alike_are_two_cells(run, tmp_path, flag, values):
    assert len(run(**{flag: values}, **ONE_CELL).cells) == 2
    run(**{flag: values[:1]}, **ONE_CELL)
    cells = experiments.load(tmp_path / "run").cells
    assert len({cell.info[flag] for cell in cells}) == len(titles(tmp_path / "run")) == 2
    assert not any("stale" in cell.info for cell in cells)


def as_first_released(folder, **changes):
    """Rewrites a folder's entries without the keys that were added later, and without numbers."""
    for path in Path(folder).glob("cells/*.json"):
        entry = json.loads(path.read_text())
        later = ("source", "source_digest", "method_versions", "checksum", "format_version")
        info = {key: value for key, value in entry.items() if key not in later} | changes
        path.unlink()
        path = path.with_name(f"{path.name.partition('.')[0]}.json")
        path.write_text(json.dumps({"format_version": 1, **info, "checksum": digest(info)}))


@pytest.mark.parametrize(("way", "name"), [(0, "a/b/c"), (2, "a+b")])
def test_a_cell_under_its_unquoted_name_is_kept_and_resumed(run, tmp_path, way, name):
    flag, values = LOOK_ALIKE[way]
    run(**{flag: values[:1]}, **ONE_CELL | {"methods": "batch"})
    as_first_released(tmp_path / "run", **{flag: name})
    run(**{flag: values[::-1]}, **ONE_CELL)
    cells = experiments.load(tmp_path / "run").cells
    assert [list(cell.info["metrics"]) for cell in cells] == [["none", "batch"], ["none"]]


@pytest.fixture
def on_table(tiny_folder, load_once, tmp_path, monkeypatch):
    """Runs on FOLDER/test.csv, which is written first if `first_row` is given."""
    monkeypatch.chdir(tmp_path)

    def call(folder, first_row=None, out="run", **flags):
        if first_row is not None:
            Path(folder).mkdir(exist_ok=True)
            rows = [[f"t{first_row + n}", ["sad", "glad"][n % 2], "ab"[n // 3]] for n in range(6)]
            save(tmp_path / folder / "test.csv", [["text", "label", "topic"], *rows])
        usual = ONE_CELL | {"model": tiny_folder, "shots": 1, "report": False}
        experiments.run(train=f"{folder}/test.csv", text_column="text", out=out, **usual | flags)
        return [(c.info["task"], c.info.get("stale")) for c in experiments.load(out).cells]

    return call


def test_two_files_of_one_name_are_two_data_sets(on_table):
    both = [("test", None), ("test (b/test.csv)", None)]
    on_table("a", 0)
    assert on_table("b", 10) == on_table("a") == on_table("b") == both
    shutil.move("b", "moved")
    assert on_table("moved") == both
    edited = on_table("moved", 20, seeds=1)
    assert edited == [both[0], ("test (b/test.csv)", ["data"]), both[1]]


def test_another_column_or_order_of_classes_is_another_data_set(on_table):
    on_table("a", 0, labels="glad=x,sad=y")
    on_table("a", labels="sad=x,glad=y")
    found = on_table("a", label_column="topic")
    assert found == [("test", None), ("test (sad/glad)", None), ("test (topic)", None)]


def test_merged_folders_tell_their_data_sets_apart(on_table):
    on_table("a", 0, out="first")
    on_table("b", 10, out="second", seeds=[0, 1])
    on_table("a", out="second", seeds=1)
    scores = experiments.load("first", "second").scores
    assert list(zip(scores.task, scores.seeds, strict=True)) == [
        ("test", [0, 1]),
        ("test (b/test.csv)", [0, 1]),
    ]


@pytest.mark.parametrize(
    ("folder", "names"), [("a", ["test"]), ("b", ["test", "test (b/test.csv)"])]
)
def test_cells_that_record_no_files_are_replaced_only_by_their_own(on_table, folder, names):
    on_table("a", 0)
    as_first_released("run")
    assert on_table(folder, 10) == [(name, None) for name in names]


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_identical_weights_are_called_one_model(run, tare, tiny_folder, tmp_path, caplog):
    copy = shutil.copytree(tiny_folder, tmp_path / "step1000")
    run(model=[tiny_folder, copy], **ONE_CELL)
    said = f"{tiny_folder} and {copy} have identical weights, so they are one model."
    assert said in caplog.text
    assert said in " ".join(tare("report", tmp_path / "run")[1].split())


@pytest.mark.slow
@pytest.mark.parametrize("layouts", [None, ["causal", "prefix"]])
@pytest.mark.usefixtures("unrendered")
def test_models_are_compared_each_under_its_own_layout(tare, tmp_path, monkeypatch, layouts):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "released/v1", tmp_path / "v1"))
    flags = {"model": ["converted", "adapted"], "attention": layouts, "report": False}
    experiments.run(task="tasks/classes.yaml", out="both", **flags, **ONE_CELL)
    status, output, _ = tare("report", "both", "--compare", "converted,adapted")
    table = output[output.index("adapted minus converted") :]
    assert status == 0 and f"causal / {'prefix' if layouts else 'infill'}" in table
    assert "one model" not in output
