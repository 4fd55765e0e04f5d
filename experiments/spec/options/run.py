"""Where the results go, and the options of particular studies."""

from typing import Any

from experiments.spec import parsers
from experiments.spec.declaring import ON_FILES, SWEEPS, Form, Options, option
from experiments.spec.parsers import PATH, SWITCH


class RunOptions(Options):
    """The run"""

    out: str | None = option(
        "Store the results in this folder. The default is runs/default.",
        PATH,
        commands=ON_FILES,
        help_in={
            "study": "Store the results in this folder. The default is runs/NAME.",
            "predict": "Write this .csv, .tsv, .xlsx, .jsonl, .json or .parquet file. The command "
            "line requires it.",
        },
    )
    dry_run: bool = option(
        "Show the first prompt and the size of the run, and stop.",
        SWITCH,
        default=False,
        commands=ON_FILES,
    )
    report: bool = option(
        "Write the HTML report at the end.", SWITCH, default=True, commands=SWEEPS
    )
    config: str | None = option(
        "Take the options that are not given here from the keys of this YAML file.",
        PATH,
        commands=SWEEPS,
    )
    contamination: str | None = option(
        "Split the scores into clean and contaminated items, by this file from `tare "
        "contamination`.",
        PATH,
        commands=SWEEPS,
    )
    orders: int | None = option(
        "Try at most this many orders of the shots. The default is 24 in the order study, and only "
        "the drawn order in the attention study.",
        parsers.WHOLE,
        commands=("study",),
    )
    heads: int | None = option(
        "In the heads study, knock out this many heads for each bias. The default is 5.",
        parsers.POSITIVE,
        commands=("study",),
    )
    corpus: tuple[str, ...] | None = option(
        "In the bias study, count the answers' frequencies in these text files.",
        PATH,
        form=Form.LIST,
        commands=("study",),
    )
    on_cell: Any = option(
        "Call this function with each `CellResult`, as soon as it is finished and stored.",
        parsers.FUNCTION,
        commands=SWEEPS,
        is_python_only=True,
    )
