"""Writes a report: one self-contained page, and each table and figure as files."""

import base64
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from experiments.errors import RunError
from experiments.files import check_writable, read_versioned, write_atomically, write_versioned
from experiments.reporting.advice import advice
from experiments.reporting.columns import HARMS
from experiments.reporting.curves import at_last_checkpoints
from experiments.reporting.options import ReportOptions, Run
from experiments.reporting.plots import Plot
from experiments.reporting.section import Section
from experiments.reporting.sections import cell_table, report_sections
from experiments.reporting.table import Table, is_best

_PAGE = "index.html"
_MANIFEST = ".files.json"
_DOTS_PER_INCH = 130
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # so that its text can be edited
    "svg.hashsalt": "tare",
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


def check_report_folder(folder: Path) -> None:
    if folder.is_file() or ((folder / _PAGE).exists() and not (folder / _MANIFEST).exists()):
        raise RunError(f"{folder} holds something that is not a report. Choose another --out.")


def current_page(folder: Path, inputs: str) -> Path | None:
    """Returns the page, if the folder has an undamaged report that was made from these inputs."""
    manifest = _read_manifest(folder)
    if manifest.get("of") != inputs:
        return None
    return (
        folder / _PAGE if manifest["checksums"] == _checksums(folder, manifest["files"]) else None
    )


def write_page(
    results: Run,
    folder: Path,
    options: ReportOptions,
    study_sections: Callable[[Run], list[Section]],
    inputs: str,
) -> Path:
    """Writes the report and returns its page. Only files of an earlier report are replaced.

    `inputs` is a digest of all that the report depends on, for `current_page`.
    """
    import jinja2  # imported late, because a run whose report is up to date never needs it

    check_report_folder(folder)
    check_writable(folder)
    shown = options.shown(results)
    sections = study_sections(shown) + report_sections(shown, options.compare)
    files = _Files(options)
    files.add_table(cell_table(results.cells_and_ensembles))
    template = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    files.contents[_PAGE] = environment.from_string(template).render(
        sections=sections,
        answer=advice(at_last_checkpoints(shown).scores),
        harms=HARMS,
        is_best=is_best,
        formats=options.figure_formats,
        models=list(dict.fromkeys(cell.info["model"] for cell in results.cells)),
        cells=len(results.cells),
        add_table=files.add_table,
        add_plot=files.add_plot,
    )
    earlier = set(_read_manifest(folder).get("files", ()))
    for path in list(folder.glob("*/*")):
        name = path.relative_to(folder).as_posix()
        if name in earlier and name not in files.contents:
            path.unlink()
    # The manifest comes first, so that an interrupted report is still recognised as a report.
    write_versioned(folder / _MANIFEST, {"files": list(files.contents)})
    for name, content in files.contents.items():
        write_atomically(folder / name, content)
    manifest = {"files": list(files.contents), "checksums": _checksums(folder, files.contents)}
    write_versioned(folder / _MANIFEST, manifest | {"of": inputs})
    return folder / _PAGE


def _checksums(folder: Path, names: Iterable[str]) -> list[int | None]:
    paths = (folder / name for name in names)
    return [zlib.crc32(path.read_bytes()) if path.exists() else None for path in paths]


def _read_manifest(folder: Path) -> dict[str, Any]:
    return (read_versioned(folder / _MANIFEST) or {}) if (folder / _MANIFEST).exists() else {}


class _Files:
    """Collects the files of the tables and figures that the page shows."""

    def __init__(self, options: ReportOptions) -> None:
        self._options = options
        self.contents: dict[str, str | bytes] = {}
        self._stems: set[str] = set()

    def add_table(self, table: Table) -> str:
        """Adds the table in each format, and returns the files' path without a suffix."""
        stem = self._unused_stem("tables", table.title)
        text = table.csv()
        # Without the byte-order mark, Excel misreads text that is not ASCII.
        self.contents[f"{stem}.csv"] = text.encode("ascii" if text.isascii() else "utf-8-sig")
        self.contents[f"{stem}.md"] = table.markdown()
        self.contents[f"{stem}.tex"] = table.latex(label=stem.replace("tables/", "tab:"))
        return stem

    def add_plot(self, plot: Plot) -> dict[str, Any]:
        """Draws the figure, and returns what the page needs to embed it."""
        import matplotlib  # imported late, because it would slow `tare --help` by half a second
        from matplotlib.figure import Figure

        stem = self._unused_stem("figures", plot.title)
        images = {kind: io.BytesIO() for kind in ("png", *self._options.figure_formats)}
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(layout="constrained")
            plot.draw(figure, self._options.figure_size)
            for kind, image in images.items():
                figure.savefig(image, format=kind, dpi=_DOTS_PER_INCH, metadata=_UNDATED[kind])
                figure.set_layout_engine("none")  # laying out once is enough
        for kind in self._options.figure_formats:
            self.contents[f"{stem}.{kind}"] = images[kind].getvalue()
        data = base64.b64encode(images["png"].getvalue()).decode()
        return {"stem": stem, "data": data, "width": round(96 * figure.get_figwidth())}

    def _unused_stem(self, subfolder: str, title: str) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[-100:]
        stem, copies = f"{subfolder}/{words}", 1
        while stem in self._stems:
            copies += 1
            stem = f"{subfolder}/{words}-{copies}"
        self._stems.add(stem)
        return stem
