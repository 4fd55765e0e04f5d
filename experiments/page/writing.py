"""Writes a report: one self-contained page, and each table and figure as files."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from experiments.errors import RunError
from experiments.files import digest, read_versioned, write_atomically, write_versioned
from experiments.page.sections import cell_table, report_sections
from experiments.reporting.plots import wrap_titles
from experiments.reporting.section import Plot
from experiments.results.run import FinishedRun
from experiments.running.provenance import software
from experiments.table import Table
from gpt.paths import checksum

_PAGE = "index.html"
_LIST = ".files.json"
_DOTS_PER_INCH = 130
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def check_report_folder(folder: Path) -> None:
    if folder.is_file() or ((folder / _PAGE).exists() and not (folder / _LIST).exists()):
        raise RunError(f"{folder} holds something that is not a report. Choose another --out.")


def update_report(results: FinishedRun, folder: Path) -> Path:
    """As `write_report`, unless the folder has the whole report of these very results."""
    listed = _listed(folder)
    is_current = listed.get("of") == _subject(results, ()) and "checksums" in listed
    is_current = is_current and listed["checksums"] == _checksums(folder, listed["files"])
    return folder / _PAGE if is_current else write_report(results, folder)


def write_report(
    results: FinishedRun, folder: Path, compare: Sequence[tuple[str, str]] = ()
) -> Path:
    """Replaces the files of an earlier report in `folder`, and no others."""
    import jinja2  # a run that finds its report current need not wait for it

    sections = report_sections(results, compare)
    check_report_folder(folder)
    files = _Files()
    files.add_table(cell_table(results.cells))
    template = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    files.contents[_PAGE] = environment.from_string(template).render(
        sections=sections,
        models=list(dict.fromkeys(cell.info["model"] for cell in results.cells)),
        cells=len(results.cells),
        add_table=files.add_table,
        add_plot=files.add_plot,
    )
    written = {path.relative_to(folder).as_posix(): path for path in folder.glob("*/*")}
    for name in written.keys() & set(_listed(folder).get("files", ())) - files.contents.keys():
        written[name].unlink()
    write_versioned(folder / _LIST, {"files": list(files.contents)})
    for name, content in files.contents.items():
        write_atomically(folder / name, content)
    listed = {"files": [*files.contents], "checksums": _checksums(folder, files.contents)}
    write_versioned(folder / _LIST, listed | {"of": _subject(results, compare)})
    return folder / _PAGE


def _checksums(folder: Path, names: Iterable[str]) -> list[int | None]:
    return [checksum(folder / name) if (folder / name).exists() else None for name in names]


def _listed(folder: Path) -> dict[str, Any]:
    return (read_versioned(folder / _LIST) or {}) if (folder / _LIST).exists() else {}


def _subject(results: FinishedRun, compare: Sequence[tuple[str, str]]) -> str:
    return digest([cell.info for cell in results.cells], results.studies, compare, software())


class _Files:
    """Collects the files of the tables and figures that the page shows."""

    def __init__(self) -> None:
        self.contents: dict[str, str | bytes] = {}
        self._stems: set[str] = set()

    def add_table(self, table: Table) -> str:
        """Returns the files' path without a suffix."""
        stem = self._new_stem("tables", table.title)
        text = table.csv()
        # Without the byte-order mark, Excel misreads what is not ASCII.
        self.contents[f"{stem}.csv"] = text.encode("ascii" if text.isascii() else "utf-8-sig")
        self.contents[f"{stem}.md"] = table.markdown()
        self.contents[f"{stem}.tex"] = table.latex()
        return stem

    def add_plot(self, plot: Plot) -> dict[str, Any]:
        """Returns what the page needs to embed the figure."""
        import matplotlib  # takes half a second, which `tare --help` should not pay
        from matplotlib.figure import Figure

        stem = self._new_stem("figures", plot.title)
        png, pdf = io.BytesIO(), io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(layout="constrained")
            plot.draw(figure)
            wrap_titles(figure)
            figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
            figure.set_layout_engine("none")
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        self.contents |= {f"{stem}.png": png.getvalue(), f"{stem}.pdf": pdf.getvalue()}
        data = base64.b64encode(png.getvalue()).decode()
        return {"stem": stem, "data": data, "width": round(96 * figure.get_figwidth())}

    def _new_stem(self, kind: str, title: str) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[-100:]
        stem, copies = f"{kind}/{words}", 1
        while stem in self._stems:
            copies += 1
            stem = f"{kind}/{words}-{copies}"
        self._stems.add(stem)
        return stem
