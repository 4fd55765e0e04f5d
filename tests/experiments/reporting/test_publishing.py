"""The table for a paper, the choices about figures, and the sentences that open a report."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from refusals import assert_refused

import experiments
from experiments.reporting.advice import advice
from experiments.reporting.pivot import pivot_tables


def reading_the_answer(evidence):
    """The small task's inputs end in an odd digit exactly if their class is the second."""
    return np.eye(2)[[int(text[-1]) % 2 for text in evidence.inputs]]


def test_the_table_has_methods_by_shots_with_the_best_in_bold(run):
    results = run(shots=[1, 2], select=["random", "balanced"], methods=["batch", "oracle"])
    (table,) = pivot_tables(results.series)
    assert table.columns == ["select", "method", "1-shot", "2-shot"]
    accuracy = results.to_pandas().groupby(["shots", "select", "method"]).accuracy
    means, spreads = 100 * accuracy.mean(), 100 * accuracy.std(ddof=0)
    for select, method, *values in table.rows:
        for shots, value in zip([1, 2], values, strict=True):
            key, best = (shots, select, method), means[shots].drop("oracle", level=1).max()
            assert (value.mean, value.sd or 0) == pytest.approx((means[key], spreads[key]))
            assert value.is_best == (method != "oracle" and np.isclose(means[key], best))
    assert re.search(r"\*\*\d+\.\d ± \d+\.\d\*\*", table.markdown())
    assert r"\label{tab:x}" in table.latex("tab:x") and r"\textbf{" in table.latex()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_every_latex_table_compiles(run, make_task, tmp_path):
    task = make_task("a_b&c", classes=["5%", "#{x}"])
    run(task, shots=[0, 2], scoring=["direct", "channel"], ensemble="seeds", report=True)
    tables = [path.read_text() for path in (tmp_path / "run/report/tables").glob("*.tex")]
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(opening + r"\clearpage".join(tables) + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    assert "multiply defined" not in (tmp_path / "paper.log").read_text()


def test_the_user_chooses_methods_size_and_format(run, tare, tmp_path):
    run(methods=["contextual", "batch"])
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
        ("--figure-format eps", "takes png, pdf and svg"),
    ]:
        assert_refused(tare("report", tmp_path / "run", *flags.split()), message)


def test_the_advice_names_the_best_usable_method_and_its_certainty(run, make_task):
    task = make_task(test_rows=60)
    results = run(task, methods=[reading_the_answer, "contextual", "oracle"], report=False)
    text, _ = advice(results.series)
    assert "use reading_the_answer (2 shots), which gets 100.0% right" in text
    assert "the gain is real" in text and "contextual, gets" in text and "clearly behind" in text
    assert "only 60 items" in text and "oracle" not in text


def test_the_advice_admits_when_nothing_is_known(run, make_task, tmp_path):
    def constant(evidence):
        return np.tile([1.0, 0.0], (len(evidence.inputs), 1))

    rows = [(f"t{n}", "sad") for n in range(3)]
    run([make_task(test_rows=rows), make_task("other")], methods=constant, seeds=0)
    page = experiments.report(tmp_path / "run").read_text()
    assert page.index("Over the 2 settings") < page.index("<nav>")
    assert "commonest class would do as well" in page and "Only one set of shots" in page
