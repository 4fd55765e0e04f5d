"""All that tare knows of its first two releases, whose run folders have format version 1.

Their files are never changed. Each entry is brought to today's form when it is read, and a rerun
redoes the results that one of their faults may have touched.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from data.prompting import answers
from experiments.evaluate.job import Job
from experiments.evaluate.labelled_rows import spare_rows
from experiments.evaluate.prompts.answer_ends import options_need_ends
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.files import digest, read_versioned
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellHeader, CellInfo
from experiments.spec.cell import CHANNEL
from experiments.spec.names import probe_set_name, verbalizer_name
from experiments.store.keys import fingerprint

DECIDING_FILES = ("superseded/*", "studies/*", "sweep*.yaml")
"""What this module reads besides `cells/`."""
MAX_ERROR = "--max-error"
"""Stands among the methods for a saved calibration's threshold, if that is asked for."""
_MOST_REPEATED_SHARE = 0.05
_USUAL_PROBES = ["N/A", "[MASK]", ""]
_ROW = re.compile(rb'"index": (\d+)')


def superseded_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("superseded/*.json"))


def study_facts(folder: Path) -> dict[str, dict[str, Any]]:
    files = sorted(folder.glob("studies/*.json"))
    return {file.stem: (read_versioned(file) or {}).get("facts", {}) for file in files}


def upgraded_entry(stored: CellInfo) -> CellInfo:
    """Adds the keys that were not recorded, and quotes the separators in names."""
    info, methods = stored.copy(), stored["consumes"]
    info["select"], info["scoring"] = info.get("select", "random"), info.get("scoring", "direct")
    info["corrections"] = dict.fromkeys(methods, 0) | info.get("corrections", {})
    info["method_versions"] = dict.fromkeys(methods, "1.1")
    if "probe_set" in info or info["probes"] != _USUAL_PROBES:
        info["probe_set"] = probe_set_name(info["probes"])
    # A name that is quoted already has no match, as its first quotation mark stops the pattern.
    first_words = info["labels"] or ()
    pattern = "/".join(re.escape(word) + r'((?:\|[^"]*?)?)' for word in first_words)
    if "verbalizer" in info and (found := re.fullmatch(pattern, info["verbalizer"])):
        synonyms = (text.split("|")[1:] for text in found.groups())
        words = zip(first_words, synonyms, strict=True)
        info["verbalizer"] = verbalizer_name([word, *others] for word, others in words)
    return info


def with_fingerprint(cell: CellResult) -> CellResult:
    """The fingerprint covers the evaluated rows, which only the records list."""
    rows = [int(_ROW.findall(line)[0]) for line in cell.lines()]
    return cell.with_info(cell.info | {"fingerprint": fingerprint(cell.info, rows)})


def named_ways(
    cells: Mapping[str, CellResult], job: Job, latest: Sequence[CellHeader]
) -> dict[str, dict[str, Any]]:
    """Finds what --balanced and --labels gave the first release's cells, which do not say.

    Their `data_digest` covers both, so a later command with the same flags shows it. They would
    otherwise stay beside the same cells under today's names.
    """
    if job.cell.selector.similarity or job.cell.scoring == CHANNEL:
        return {}
    ways = {
        (h["task"], h["format"], h["data_digest"]): {k: h.get(k) for k in ("select", "verbalizer")}
        for h in latest
    }
    return {
        name: ways[prompt]
        for name, info in ((name, cell.info) for name, cell in cells.items())
        if "template_digest" not in info and "verbalizer" not in info and info["select"] == "random"
        if (prompt := (info["task"], info["format"], info["data_digest"])) in ways
    }


def not_restored(unreadable: Sequence[Path], cells: Iterable[CellResult]) -> list[Path]:
    """Leaves out the damaged entries whose cells have run again. A file's name tells its cell."""

    def ending(info: Mapping[str, Any]) -> str:
        first = ("model", "task", "format", "attention", "shots", "seed", "variant")
        later = ("select", "scoring", "verbalizer", "probe_set", "chat", "endpoint")
        unsaid = (None, "random", "first", "others", "direct")
        said = [(key, info[key]) for key in later if info.get(key) not in unsaid]
        return digest([*map(info.get, first), *said])[:10]

    restored = {ending(cell.info) for cell in cells} if unreadable else set()
    return [file for file in unreadable if file.stem[-10:] not in restored]


class ReleasedSources:
    """Entries did not record the user's files, but a folder's sweep files name them."""

    def __init__(self, folder: Path) -> None:
        self._paths: set[str] = set()
        for file in folder.glob("sweep*.yaml"):
            with contextlib.suppress(yaml.YAMLError, AttributeError):  # a user may have edited it
                flags = yaml.load(file.read_bytes(), yaml.BaseLoader)
                for value in filter(None, map(flags.get, ("task", "train", "test"))):
                    self._paths |= self._whole([value] if isinstance(value, str) else value)

    def may_include(self, files: Sequence[str]) -> bool:
        return not self._paths or self._whole(files) <= self._paths

    @staticmethod
    def _whole(names: Iterable[str]) -> set[str]:
        return {os.path.abspath(os.path.expanduser(name.partition("#")[0])) for name in names}


def incomplete_methods(info: CellInfo) -> list[str]:
    """The first release kept neither fits nor balanced accuracy. Stored scores give both."""
    by_method = info["metrics"] if info["kind"] == "classes" else {}
    return [name for name, found in by_method.items() if "balanced_accuracy" not in found]


class Correction(NamedTuple):
    """A fault that has been fixed, and how to tell whether it touched a result."""

    fault: str
    affects: Callable[[Job], object] = lambda job: False
    methods: tuple[str, ...] = ()
    """Empty stands for every method."""
    shows_in: Callable[[CellInfo], object] | None = None
    """Tells it by the stored cell, where the job alone cannot."""


def _has_users_answer_rules(job: Job) -> bool:
    rules = None if job.task.has_published_rules else job.task.generation
    return rules is not None and (bool(rules.stop) or rules.match == "normalised")


def _beams_could_write_a_mask(job: Job) -> bool:
    return bool(job.task.generation and job.task.generation.beams and job.model.never_generated)


def _repeats_a_shot(job: Job) -> bool:
    """An item that is itself a shot was always swapped, and one that only repeats it was not."""
    cell, train, test = job.cell, job.dataset.train, job.dataset.test
    changed = (row for row in cell.test_indices if cell.drawn_shots_for(row) != cell.demo_indices)
    return not cell.has_own_shots and any(
        train[shot] is not test[row] and train[shot].question == test[row].question
        for row in changed
        for shot in cell.demo_indices
    )


def _training_rows_repeat_items(job: Job) -> bool:
    cell = job.cell
    others = len(job.dataset.train) - len(cell.unreadable_rows.union(cell.demo_indices))
    return len(list(spare_rows(cell))) < others


def _scores_the_answers_ends(job: Job) -> bool:
    options = (job.dataset.test[row].options for row in job.cell.test_indices)
    return LabelWords(job).have_ends or any(options_need_ends(job, each) for each in options)


def _has_many_repeats(job: Job) -> bool:
    rows = job.dataset.test
    return len({row.question for row in rows}) < (1 - _MOST_REPEATED_SHARE) * len(rows)


def _pattern_needs_regrading(job: Job) -> bool:
    """Whether grades change if the pattern's group is always taken, and only from the output."""
    rules = job.task.generation
    if rules is None or job.task.has_published_rules or not rules.pattern:
        return False
    may_skip_group = "|" in rules.pattern and re.compile(rules.pattern).groups > 0
    examples = (job.dataset.test[row] for row in job.cell.test_indices)
    golds = (gold for example in examples for gold in example.accepted or [str(example.answer)])
    return (
        may_skip_group
        or answers.has_optional_group(rules.pattern)
        or any(answers.gold_answer(gold, rules) != gold.removesuffix(rules.stop) for gold in golds)
    )


# Entries and saved calibrations store how many of these had been made, so the order is fixed. To
# fix stored results, raise a version instead; append only what also spoils saved calibrations.
CORRECTIONS = (
    Correction(
        "the tokenizer truncated or padded prompts",
        lambda job: job.model.has_tokenizer and job.backend.tokenizer.has_training_settings,
    ),
    Correction("batch ignored --prior", lambda job: job.settings.prior, ("batch",)),
    Correction(
        "auto took long labels for rare classes",
        lambda job: len(set(LabelWords(job).lengths)) > 1 and not job.settings.prior,
        ("auto",),
    ),
    Correction("a label that starts another was counted twice", lambda job: LabelWords(job).nested),
    Correction(
        "answers kept the stop string, or lost their numbers' marks", _has_users_answer_rules
    ),
    Correction("beams took GLM's mask token for text", _beams_could_write_a_mask),
    Correction(
        "the nearest shots of labelled rows depended on the test items",
        lambda job: job.cell.has_own_shots and job.cell.limit,
        ("hidden", "linear"),
    ),
    Correction("an item's own text could be among its shots", _repeats_a_shot),
    Correction(
        "linear was fitted on repeats of the items", _training_rows_repeat_items, ("linear",)
    ),
    Correction("--max-error counted a repeated text only once", _has_many_repeats, (MAX_ERROR,)),
    Correction(
        "items that kept few shots were left uncalibrated",
        shows_in=lambda info: any(" of the items uncalibrated: " in n for n in info["notes"]),
    ),
    Correction(
        "batch balanced a few items that kept the same shots",
        methods=("batch",),
        shows_in=lambda info: len(info.get("calibrations", {}).get("batch", ())) > 1,
    ),
    Correction(
        "a prediction was guessed where a server listed too few labels",
        shows_in=lambda info: any(found.get("undecided") for found in info["metrics"].values()),
    ),
    Correction(
        "a pattern gave its optional group, or skipped the gold answer", _pattern_needs_regrading
    ),
    Correction("a label or option that starts another always won", _scores_the_answers_ends),
    Correction(
        "generation ran past an end token",
        lambda job: job.task.generation and job.model.added_end_tokens,
    ),
    Correction("the text after a blank was left out", lambda job: job.scores_text_after_blank),
    Correction(
        "contextual did not apply to options",
        lambda job: job.task.options and not job.task.glm,
        ("contextual",),
    ),
)


def outdated(made: Mapping[str, int], job: Job, stored: CellInfo | None = None) -> dict[str, str]:
    """Returns the methods whose results a fault may have touched, each with that fault.

    `made` has, for each method, how many corrections had been made when it ran.
    """
    faults: dict[str, str] = {}
    for number, (fault, affects, only, shows_in) in enumerate(CORRECTIONS):
        earlier = (name for name, count in made.items() if count <= number)
        methods = [name for name in earlier if name in only or not only]
        if methods and (affects(job) or (stored and shows_in and shows_in(stored))):
            faults |= dict.fromkeys(methods, fault)
    return faults
