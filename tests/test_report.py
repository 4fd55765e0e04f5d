import csv
import os
import shutil

import numpy as np
import pytest
from tiny import Tiny

import experiments
from experiments import RunError
from experiments.reporting.plots import plotted_methods
from experiments.reporting.table import Number, Table
from experiments.series import series_of


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_folders_merge_and_models_are_paired(run, tare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        Tiny(seed).save(tmp_path / name)
    first = run(model="a", out="one", methods="batch", seeds=range(3))
    second = run(model="b", out="two", methods="batch", seeds=range(1, 4))
    run(model="a", out="three", methods="contextual", seeds=range(3))
    status, output, _ = tare("report", "one", "two", "three", "--out", "joint")
    assert status == 0 and "b minus a" in output
    after, before = (
        [c.correct("batch") for c in cells] for cells in (second.cells[:2], first.cells[1:])
    )
    rows = {row["method"]: row for row in read_csv(tmp_path / "joint/tables/b-minus-a.csv")}
    assert float(rows["batch"]["difference"]) == pytest.approx(
        100 * (np.mean(after) - np.mean(before))
    )
    merged = read_csv(tmp_path / "joint/tables/moods-on-a.csv")
    assert [row["method"] for row in merged] == ["none", "batch", "contextual"]


def test_layouts_and_methods_are_paired_on_request(run, tmp_path):
    cells = run(attention=["causal", "block"], methods=["contextual", "batch"]).cells
    pairs = [("block", "causal"), ("contextual", "batch")]
    tables = experiments.report(tmp_path / "run", compare=pairs).parent / "tables"

    def mean(method, part):
        return 100 * np.mean([cell.correct(method) for cell in part])

    layouts = read_csv(tables / "causal-minus-block.csv")[0]
    assert float(layouts["difference"]) == pytest.approx(
        mean("none", cells[:2]) - mean("none", cells[2:])
    )
    methods = read_csv(tables / "batch-minus-contextual.csv")[1]
    expected = mean("batch", cells[2:]) - mean("contextual", cells[2:])
    assert (methods["attention"], float(methods["difference"])) == (
        "block",
        pytest.approx(expected),
    )
    with pytest.raises(RunError, match="two of one kind"):
        experiments.report(tmp_path / "run", compare=[("block", "batch")])
    experiments.report(tmp_path / "run")
    assert not (tables / "batch-minus-contextual.csv").exists()


def test_conflicts_are_refused(run, tmp_path):
    def constant(first):
        return experiments.Method("mine", lambda e: np.tile([first, 0], (len(e.inputs), 1)))

    run(out=tmp_path / "a", methods=constant(1))
    run(out=tmp_path / "b", methods=constant(-1))
    run(out=tmp_path / "c", limit=5)
    with pytest.raises(RunError, match="predictions for mine differ"):
        experiments.load(tmp_path / "a", tmp_path / "b")
    with pytest.raises(RunError, match=r"conflict on .*seed 0: they differ in limit"):
        experiments.load(tmp_path / "a", tmp_path / "c")
    with pytest.raises(RunError, match="no finished cell"):
        experiments.load(tmp_path)


def test_seeds_with_other_settings_are_not_pooled(run, tmp_path):
    run(seeds=0, limit=5)
    run(seeds=1, limit=7)
    text = str(experiments.load(tmp_path / "run"))
    assert "5 items, 1 seed." in text and "7 items, 1 seed." in text


def test_figures_keep_a_users_method_among_many(run):
    mine = experiments.Method("mine", lambda evidence: evidence.logprobs)
    others = ["batch", "domain", "pmi", "leave-one-out", "contextual-released"]
    series = series_of(run(methods=[*others, mine]).cells)
    assert list(plotted_methods(series)) == ["none", *others[:4], "mine"]


def test_someone_elses_page_is_not_overwritten(run, tmp_path):
    run()
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(RunError, match="not a report"):
        experiments.report(tmp_path / "run", out=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_text_stays_text_in_every_table_format():
    table = Table("t", ["name", "gain"], [["=A1|<b>_5% & \\x\n", Number(-1.25, "+.2f")]])
    assert table.csv() == 'name,gain\r\n"\'=A1|<b>_5% & \\x\n",-1.25\r\n'
    assert r"| =A1\|\<b\>\_5% \& \\x\\n | -1.25 |" in table.markdown()
    escaped = r"=A1\textbar{}\textless{}b\textgreater{}\_5\% \& \textbackslash{}x\textbackslash{}n"
    assert f"{escaped} & -1.25" in table.latex()


@pytest.fixture
def page():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if chromium is None:
        (pytest.fail if os.environ.get("TARE_REQUIRE_ALL") else pytest.skip)(
            "needs Chromium on PATH"
        )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page(viewport={"width": 420, "height": 800})
        browser.close()


def test_the_page_in_a_browser(run, make_task, tmp_path, page):
    hostile = "\n</pre><script>document.title='x'</script> $a^$ &amp;"
    task = make_task(
        verbatim=True, classes=["<i>$\\no$", "=1+1"], test_rows=[(hostile, "=1+1"), ("b", "=1+1")]
    )
    (cell,) = run(task, shots=0, seeds=0, report=True).cells
    report = tmp_path / "run/report"
    alone = shutil.copy(report / "index.html", tmp_path / "alone.html")
    asked, problems = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.goto(alone.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [alone.as_uri()]
    assert not problems and page.locator("script, i").count() == 0
    widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
    assert len(widths) == 3 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    page.locator(".prompt summary").click()
    assert page.locator("pre").is_visible()
    assert page.locator("pre").text_content() == cell.info["first_prompt"] == hostile + "\nMood:"
    shown = page.locator("tbody tr").first.locator("td").all_text_contents()
    assert shown[1:4] == ["none", "nothing", f"{100 * cell.correct('none').mean():.1f}"]
    links = page.eval_on_selector_all(
        "a:not([href^='#'])", "a => a.map(x => x.getAttribute('href'))"
    )
    assert {link.rpartition(".")[2] for link in links} == {"csv", "md", "tex", "png", "pdf"}
    assert all((report / link).stat().st_size for link in links)
