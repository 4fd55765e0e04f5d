import csv
import functools
import os
import re
import shutil

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from tiny import Tiny

import experiments
from experiments import RunError
from experiments.reporting import plots, writing
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.table import Number, Table
from experiments.results.series import series_of


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"labels": "sad=glad,glad=sad"}, "their prompt"),
        ({"template": "{input}! {answer}"}, "their prompt"),
        ({"instruction": "Say"}, "their prompt"),
        ({"balanced": True}, "their shots"),
        ({"limit": 5}, "limit"),
    ],
)
def test_runs_that_differ_in_more_than_the_model_are_not_paired(
    run, tiny_folder, tmp_path, flags, reason
):
    (tmp_path / "b").symlink_to(tiny_folder)
    run(methods="none")
    run(model=tmp_path / "b", methods="none", out=tmp_path / "other", **flags)
    series = experiments.load(tmp_path / "run", tmp_path / "other").series
    for pairs in ([], [(str(tiny_folder), str(tmp_path / "b"))]):
        (table,) = comparison_tables(series, pairs)
        assert not table.rows and len(table.notes) == 1
        assert table.notes[0].startswith(f"Not paired, because the runs differ in {reason}")


@pytest.mark.parametrize(
    ("edit", "mark"),
    [
        ({"test_rows": 19}, "STALE (earlier data)"),
        ({"formats": {"default": {"template": "{input}: {answer}"}}}, "STALE (earlier prompt)"),
    ],
)
def test_cells_from_before_an_edit_are_marked_and_come_last(
    run, make_task, tmp_path, caplog, edit, mark
):
    def marks():
        lines = str(experiments.load(tmp_path / "run")).splitlines()
        return [line.partition(", ")[2] for line in lines if line.startswith("moods on")]

    run(make_task(), shots=[0, 1], seeds=0, methods="none")
    run(make_task(**edit), shots=1, seeds=0, methods="none")
    assert marks() == ["", mark] and "holds 1 cell from before" in caplog.text
    run(make_task(), shots=0, seeds=0, methods="none")
    assert marks() == ["", mark]
    assert ["stale" in c.info for c in experiments.load(tmp_path / "run").cells] == [False, True]
    run(make_task(), shots=1, seeds=0, methods="none")
    assert marks() == [""]


def test_an_edited_format_is_stale_even_if_another_one_runs(run, make_task, tmp_path):
    def task(mark):
        templates = {"default": "{input} {answer}", "other": f"{{input}}{mark} {{answer}}"}
        return make_task(formats={name: {"template": own} for name, own in templates.items()})

    run(task(":"), format="all", seeds=0, methods="none")
    run(task("?"), seeds=0, methods="none")
    cells = experiments.load(tmp_path / "run").cells
    assert [cell.info.get("stale") for cell in cells] == [None, ["prompt"]]


def test_one_item_settles_nothing(run, make_task):
    right = experiments.Method("right", lambda evidence: -evidence.logprobs)
    for answer in ("sad", "glad"):
        text = str(run(make_task(test_rows=[("a", answer)]), methods=right, seeds=0))
        assert re.search(r"may (help|hurt)", text) and not re.search("helps|HURTS", text)


@pytest.mark.slow
def test_dollar_signs_draw_and_a_cut_off_page_is_rebuilt(run, make_task, tmp_path):
    task = make_task(name="price_$5_to_$10")
    run(task, probes="$_$", seeds=0, report=True)
    whole = (page := tmp_path / "run/report/index.html").read_bytes()
    page.write_bytes(whole[:500])
    run(task, probes="$_$", seeds=0, report=True)
    assert page.read_bytes() == whole


def test_titles_stay_inside_the_figure(run):
    (series,) = run(methods=["batch", "oracle"], seeds=0).series
    figure = Figure(layout="constrained")
    with matplotlib.rc_context(writing._STYLE):
        plots.confusion_plot(series).draw(figure)
        figure.draw_without_rendering()
    assert all(axes.title.get_window_extent().x1 <= figure.bbox.x1 for axes in figure.axes)


def test_single_probes_leave_the_overview_to_the_methods(run):
    study = functools.partial(experiments.study, "content-free")
    series = run(function=study, methods=["contextual", "batch"], shots=0, seeds=0).series
    assert list(plots.plotted_methods(series)) == ["none", "contextual", "batch"]


@given(st.lists(st.text(max_size=3), max_size=6, unique=True))
def test_the_methods_of_a_figure_differ_in_colour(methods):
    assert len(set(plots.colours(["none", *methods]).values())) == 1 + len(methods)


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
    assert ", limit 5\n" in text and ", limit 7\n" in text


def test_figures_show_every_method_in_one_colour_with_the_baselines(run):
    mine = experiments.Method("mine", lambda evidence: evidence.logprobs)
    others = ["batch", "domain", "pmi", "leave-one-out", "contextual-released"]
    series = series_of(run(methods=[*others, mine]).cells)
    plots.shots_plot([series]).draw(figure := Figure())
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    assert list(lines) == ["none", *others, "mine", "± 1 sd over seeds", "chance", "majority class"]
    assert lines["chance"].get_ydata()[0] == 50
    plots.reliability_plot(series[0]).draw(figure := Figure())
    ece = np.mean([cell.info["metrics"]["mine"]["ece"] for cell in series[0].cells])
    assert len(figure.axes) == 7 and figure.axes[-1].get_title() == f"mine\nECE {ece:.2f}"
    assert figure.axes[-1].lines[-1].get_color() == lines["mine"].get_color()


def test_someone_elses_page_is_not_overwritten(run, tmp_path):
    run()
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(RunError, match="not a report"):
        experiments.report(tmp_path / "run", out=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_text_stays_text_in_every_table_format():
    table = Table("t", ["name", "gain"], [["=A1|<b>_5% & \\x\n", Number(-1.25, "+.2f")]])
    assert table.csv() == 'name,gain\r\n"\'=A1|<b>_5% & \\x\n",-1.25\r\n'
    assert r"| =A1\|\<b\>\_5% \& \\x\\n | -1.25 |" in re.sub(" +", " ", table.markdown())
    escaped = r"=A1\textbar{}\textless{}b\textgreater{}\_5\% \& \textbackslash{}x\textbackslash{}n"
    assert f"{escaped} & -1.25" in table.latex()


def test_labels_that_look_like_numbers_are_shown_as_typed():
    rows = [["007", Number(50), None], ["1e5", Number(2.5, "+.2f"), 1000], [" 1.0", None, 7]]
    table = Table("t", ["label", "score", "n"], rows)
    assert table.text().splitlines()[2:] == [
        "label  score     n",
        "-----  -----  ----",
        "007     50.0",
        "1e5    +2.50  1000",
        " 1.0             7",
    ]
    assert table.markdown().splitlines()[4:] == [
        "| 007     |    50.0 |      |",
        "| 1e5     |   +2.50 | 1000 |",
        "|  1.0    |         |    7 |",
    ]


def test_chinese_labels_take_two_columns_a_character():
    table = Table("t", ["label", "n"], [["很不好", 1], ["good", 22]])
    assert table.text().splitlines()[2:] == ["label    n", "------  --", "很不好   1", "good    22"]
    assert table.markdown().splitlines()[4:] == ["| 很不好  |   1 |", "| good    |  22 |"]


def test_a_table_without_rows_keeps_its_header_and_notes():
    assert Table("t", ["a", "bb"], [], ["Why."]).text() == "t\n\na  bb\n-  --\nWhy.\n"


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


@pytest.mark.slow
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
    shown = page.locator("tbody tr", has_text="nothing").first.locator("td").all_text_contents()
    assert shown[1:4] == ["none", "nothing", f"{100 * cell.correct('none').mean():.1f}"]
    links = page.eval_on_selector_all(
        "a:not([href^='#'])", "a => a.map(x => x.getAttribute('href'))"
    )
    assert {link.rpartition(".")[2] for link in links} == {"csv", "md", "tex", "png", "pdf"}
    assert all((report / link).stat().st_size for link in links)
