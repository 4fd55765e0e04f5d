"""The report as a whole: its files, the user's choices, and the page."""

import csv
import os
import shutil
import subprocess

import pytest
from hand_made import cell, results
from refusals import assert_refused

from experiments import RunError
from experiments.commands.loading import update_report, write_report
from experiments.reporting.options import ReportOptions
from experiments.reporting.sections import report_sections


def without_figures(**entry):
    """A benchmark's only method at one seed has tables, but no figure to wait for."""
    return cell("1110", benchmark=True, labels=None, **entry)


def test_a_folder_that_may_not_be_written_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # even for root
    with pytest.raises(RunError, match=f"{tmp_path} is not a folder that you may write to.*--out"):
        write_report(results(without_figures()), tmp_path / "report", ReportOptions())


def test_the_folder_holds_the_current_tables_and_is_repaired(tmp_path):
    run = results(without_figures(), without_figures(format="terse"))
    compared = tmp_path / "tables/terse-minus-default.csv"
    write_report(run, tmp_path, ReportOptions(compare=[("default", "terse")]))
    assert compared.exists()
    whole = (page := update_report(run, tmp_path, ())).read_text()
    assert not compared.exists() and whole.index("75.0%") < whole.index("<nav>")
    page.write_text(whole[:500])
    assert update_report(run, tmp_path, ()).read_text() == whole
    with (tmp_path / "tables/cells.csv").open(newline="") as file:
        found = [(row["format"], float(row["accuracy"])) for row in csv.DictReader(file)]
    assert found == [("default", 75), ("terse", 75)]


def test_someone_elses_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(RunError, match="not a report"):
        write_report(results(without_figures()), tmp_path, ReportOptions())
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.slow
def test_the_user_chooses_methods_size_and_format(run, make_task, tare, tmp_path):
    run(make_task(name="price_$5_to_$10"), methods=["contextual", "batch"], probes="$_$", seeds=0)
    choices = ["--methods", "batch", "--figure-size", "3.25x2", "--figure-format", "svg"]
    status, output, _ = tare("report", tmp_path / "run", *choices)
    figures = list((tmp_path / "run/report/figures").iterdir())
    assert status == 0 and "contextual" not in output and {f.suffix for f in figures} == {".svg"}
    for text in (figure.read_text() for figure in figures):
        assert 'width="234pt"' in text and ">batch<" in text and "contextual" not in text
    for flags, message in [
        ("--methods auto", "the runs have no auto"),
        ("--figure-size 3", "a width and a height"),
        ("--figure-size nanx2", "a width and a height"),
        ("--figure-format eps", "--figure-format"),
    ]:
        assert_refused(tare("report", tmp_path / "run", *flags.split()), message)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_every_latex_table_compiles(tmp_path):
    right, entry = {"none": "1000", "[5%]": "1110"}, {"task": "a_b&c #{x}", "ensemble": ["seeds"]}
    cells = [cell(right, seed=s, model=model, **entry) for s in (0, 1) for model in ("*a", "~b^")]
    sections = report_sections(results(*cells), [])
    tables = [table.latex() for each in sections for table in each.tables + each.details]
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(opening + r"\clearpage".join(tables) + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)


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
