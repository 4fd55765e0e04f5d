"""The manual's examples run, and its links lead somewhere."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typer
from chat_models import TURNS, write_tokenizer
from table_files import read_back, save
from tiny import Tiny

import experiments
from experiments.cli.main import app

pytestmark = pytest.mark.real_models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
ROWS = [(f"Note number {number} is here.", ["ham", "spam"][number % 2]) for number in range(12)]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `tare` command on a page, with the shell variables that it sets."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    lines = re.findall(r"^ *tare (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A folder with the files that the examples name, and with tiny models."""
    folder, model = tmp_path_factory.mktemp("examples"), Tiny(window=2048, layers=1)
    model.config["vocab_size"] = 384
    model.tensors["wte.weight"] = np.resize(model.tensors["wte.weight"], (384, 32))
    model.save(folder / "plain")
    write_tokenizer(model.save(folder / "chat"), TURNS)
    for name in ("labelled.csv", "check.csv", "unlabelled.csv", "new.csv"):
        save(folder / name, "text,label\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    save(folder / "SMSSpamCollection", "".join(f"{label}\t{text}\n" for text, label in ROWS))
    save(folder / "data_full.json", json.dumps({"train": ROWS[:8], "test": ROWS[8:]}))
    shutil.copy(ROOT / "docs/masks.py", folder)
    shutil.copy(ROOT / "docs/hooks.py", folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
@pytest.mark.slow
def test_the_commands_of_a_page(page, tare, example_files, monkeypatch):
    """Each must parse. Those that have a dry run make it, with a tiny model and the demo's rows."""
    monkeypatch.chdir(example_files)
    for name, *arguments in commands(page):
        command = typer.main.get_command(app).commands[name]
        parser = command.make_parser(typer.Context(command))
        given, _, _ = parser.parse_args(list(arguments))
        needs_more = {"endpoint", "contamination", "calibration", "mesh"} & given.keys()
        if "harness:" in str(given.get("task")):  # its rows have fields that the demo's lack
            needs_more |= {"test"} & given.keys()
        if name not in ("run", "study", "predict") or needs_more:
            continue
        flag = {"--model": "chat" if {"chat", "chat_prefill"} & given.keys() else "plain"}
        flag |= {"--task": "demo"} if "task" in given or name == "study" else {}
        flag |= {"--compare": "none,contextual"} if "compare" in given else {}
        # Where a flag is repeated, the example's own value would count as well.
        pairs = zip(["", *arguments], arguments, strict=False)
        kept = [word for before, word in pairs if word not in flag and before not in flag]
        status, _, errors = tare(name, *kept, *itertools.chain(*flag.items()), "--dry-run")
        assert status == 0, (arguments, errors)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_the_python_page_runs_as_a_notebook(tmp_path, monkeypatch, load_once, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block.replace("limit=16", "limit=4").replace("demo.train]", "demo.train[:12]]"), names)
    cells = experiments.load("runs/notebook").cells
    assert len(cells) == 6 and all(cell.info["consumes"]["half-way"] == "nothing" for cell in cells)
    assert "<td>half-way</td>" in names["page"].read_text()
    assert "[0 1 0] {'accuracy': 1.0" in capsys.readouterr().out
    ((france, peru),) = names["lm"].score(["Paris is in"], [[" France", " Peru"]])
    assert france > peru


@pytest.mark.slow
def test_the_attention_page_runs_as_a_notebook(load_once):
    names = {}
    for block in blocks("docs/attention.md", "python"):
        exec(block, names)
    assert names["weights"][-1, :, -1, 0].mean() > 0.3  # the sink


@pytest.mark.slow
def test_the_readme_s_python_prints_what_its_comment_says(load_once, capsys):
    (code,) = blocks("README.md", "python")
    exec(code, {})
    assert code.endswith(f"  # {capsys.readouterr().out}")


@pytest.mark.slow
def test_the_tutorial_runs(tare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = []
    for block in blocks("docs/tutorial.md", "sh"):
        before, *commands = re.split(r"^tare ", block.replace("\\\n", ""), flags=re.MULTILINE)
        subprocess.run(["bash", "-ec", before], check=True)
        outputs += [tare(*shlex.split(command)) for command in commands]
    assert [status for status, _, _ in outputs] == [0] * 4
    assert "text in 'message', labels in 'topic'" in outputs[0][2]
    assert (tmp_path / "runs/mine/report/index.html").exists()
    header, *rows = read_back(tmp_path / "labelled-now.csv")
    assert header == ["id", "message", "prediction", "confidence", "p_billing", "p_delivery"]
    assert [row[2] for row in rows] == ["billing", "delivery"]
    assert (
        "use the default of tare predict" in (tmp_path / "runs/mine/report/index.html").read_text()
    )
    assert len(read_back(tmp_path / "later.xlsx")) == 2
    names = {}
    exec(*blocks("docs/tutorial.md", "python"), names)
    assert names["result"].labels == [row[2] for row in rows]


def test_the_sweep_files_are_valid(run, tmp_path):
    (tmp_path / "sweep.yaml").write_text(blocks("docs/experiments.md", "yaml")[0])
    assert "Sport'" in str(run("demo", config=tmp_path / "sweep.yaml", dry_run=True, limit=2))
    assert "nearest, channel" in str(run(config=ROOT / "docs/prompting.yaml", dry_run=True))


def test_the_example_task_file_runs(run, tmp_path):
    (tmp_path / "moods.yaml").write_text(blocks("docs/tasks.md", "yaml")[0])
    (tmp_path / "labelled.csv").write_text("title,body,mood\na,b,pos\n")
    (tmp_path / "check.csv").write_text("title,body,mood\nc,d,neg\n")
    (cell,) = run(tmp_path / "moods.yaml", shots=1, seeds=0).cells
    assert (
        cell.info["first_prompt"] == "Review: a: b\nSentiment: Positive\n\nReview: c: d\nSentiment:"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_page_and_table_can_be_reached():
    def linked_from(pages):
        texts = {page: page.read_text() for page in pages}
        return {p.parent / path for p in texts for path in re.findall(r"\]\(([^)#]+)", texts[p])}

    assert set(PAGES[1:]) <= linked_from(PAGES[:1])
    assert set(ROOT.glob("docs/tables/*")) <= linked_from(PAGES)


def test_the_pages_that_the_source_names_exist():
    for package in ("gpt", "calib", "data", "experiments", "benchmarks"):
        for source in (ROOT / package).rglob("*.py"):
            for page in re.findall(r"docs/[\w-]+\.md", source.read_text()):
                assert (ROOT / page).exists(), (source, page)
