"""Loads what `--task harness:NAME` names, and explains whatever goes wrong."""

import collections
import contextlib
import logging
from collections.abc import Iterator

from data.errors import DataError
from data.loaders.harness.converting import FIELDS_NEEDED, convert
from data.loaders.harness.definitions import find_definitions
from data.loaders.harness.refusals import refusal, why_refused
from data.loaders.user_data import UserData
from data.schema.dataset import Dataset
from data.schema.task import HARNESS_PREFIX

_PROMPT_FLAGS = {"--text-column", "--label-column", "--labels", "--instruction", "--template"}


def load(name: str, user_data: UserData) -> list[Dataset]:
    """Every member of a group is checked before any of them is downloaded."""
    if flags := sorted({*_PROMPT_FLAGS, "--balanced"}.intersection(user_data.flags)):
        remedy = "Give --select balanced" if "--balanced" in flags else "Change the task's YAML"
        raise DataError(f"{flags[0]} does not apply to {name}. {remedy} instead.")
    with _explained(name):
        found = find_definitions(name.removeprefix(HARNESS_PREFIX))
        members = {each.config(runs_python=False)["task"]: each for each in found}
        if len(members) > 1 and user_data.files:
            raise DataError(
                f"--train and --test replace one task's rows, but {name} is a group. Name a "
                f"member, such as {HARNESS_PREFIX}{next(iter(members))}."
            )
        for member, definition in members.items():
            if reason := why_refused(definition.config(runs_python=False)):
                raise refusal(member, reason)
    sizes, datasets = collections.Counter(each.group for each in members.values()), []
    for member, definition in members.items():
        with _explained(HARNESS_PREFIX + member):
            size = sizes[definition.group] if definition.group else 1
            datasets.append(convert(definition, size, user_data))
    return datasets


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """A task's own Python may raise anything. The harness's advice on its own flags is hidden."""
    harness_log = logging.getLogger("lm_eval")
    level = harness_log.level
    harness_log.setLevel(logging.ERROR)
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"The harness cannot load {name}: {type(error).__name__}: {error}. Check the task's "
            f"file, and that the rows have {FIELDS_NEEDED}."
        ) from error
    finally:
        harness_log.setLevel(level)
