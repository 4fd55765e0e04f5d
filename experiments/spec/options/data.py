"""Which task and rows to use, and how to read the user's files."""

from typing import Literal

from experiments.spec import parsers
from experiments.spec.declaring import AXIS, ON_FILES, SETTING, SWEEPS, Form, Options, Usage, option
from experiments.spec.parsers import PATH, TEXT


def _with_single_documents(run: Usage) -> str | None:
    """WikiText is a single document too, but there the limit counts its articles."""
    for cell in run.cells:
        task, documents = cell.dataset.task, len(cell.dataset.test)
        if not (cell.limit and task.documents and documents == 1 and task.reader != "wikitext"):
            return None
    return "it counts documents, and the file is a single one"


class DataOptions(Options):
    """The data"""

    task: tuple[str, ...] | None = option(
        "The task: a name from `tare tasks`, a group's member such as lama/P19, a task file, or "
        "harness:NAME or harness:FILE.yaml for lm-evaluation-harness's, which can run Python. By "
        "default, one is inferred from --train and --test.",
        PATH,
        AXIS,
        help_in={
            "study": "Use these built-in tasks or task files in place of the study's own.",
            "predict": "Take the prompt, and without --train the shots, from this task.",
            "Classifier": "Take the prompt from this task.",
        },
    )
    limit: int | Literal["all"] | None = option(
        "Evaluate this many random test rows, or all. The task sets the default.",
        parsers.count_or_all("a positive whole number", least=1),
        SETTING,
        commands=SWEEPS,
        why_unused=_with_single_documents,
    )
    data_dir: str | None = option(
        "Read data sets from this folder (or TARE_DATA_DIR) instead of downloading them.",
        PATH,
        commands=ON_FILES,
    )
    train: str | None = option(
        "Draw the shots from this labelled table, or from tfds:NAME:SPLIT.", PATH, commands=ON_FILES
    )
    test: str | None = option(
        "Evaluate the rows of this table. The default is --train.",
        PATH,
        commands=ON_FILES,
        help_in={"predict": "Label the rows of this table. The default is --train."},
    )
    text_column: str | list[str] | None = option(
        "Name the text column, or two for a pair. By default it is inferred.",
        parsers.COLUMNS,
        form=Form.PARTS,
        commands=ON_FILES,
    )
    label_column: str | None = option(
        "Name the label column. By default it is inferred.", TEXT, commands=ON_FILES
    )
    train_columns: str | list[str] | None = option(
        "Name the columns of a --train file with no header, as in label,text.",
        parsers.COLUMNS,
        commands=ON_FILES,
    )
    test_columns: str | list[str] | None = option(
        "Name the columns of a --test file with no header.", parsers.COLUMNS, commands=ON_FILES
    )
    file_type: str | None = option(
        "Read the files as csv, quoted-csv, tsv, txt, json, jsonl and so on.",
        TEXT,
        commands=ON_FILES,
    )
    encoding: str | None = option(
        "Read files that are not Unicode in this encoding, such as cp1250.", TEXT, commands=ON_FILES
    )
