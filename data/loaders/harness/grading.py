"""Grades generated text with a task's own filters and metrics."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from pathlib import Path

import lm_eval
from lm_eval.api.instance import Instance

from data.errors import DataError
from data.loaders.harness.definitions import Config
from data.loaders.harness.refusals import mean_metrics, refusal
from data.loaders.harness.source import Doc, Source
from data.schema.dataset import Graded


class HarnessGrader:
    """A score is named as in the harness: by its metric and, after a comma, by its filter."""

    def __init__(self, source: Source, config: Config, docs: Sequence[Doc], gold: str) -> None:
        """Grading `gold`, the first row's answer, shows a fault before anything is generated."""
        self._source, self._config, self._docs = source, config, docs
        self.accuracy_name = next(iter(self._grade(0, gold).scores), "")
        self(0, gold)

    def __call__(self, row: int, text: str) -> Graded:
        graded = self._grade(row, text)
        name, accuracy = next(iter(graded.scores.items()), (None, 0))
        if name != self.accuracy_name or not 0 <= accuracy <= 1:
            reason = "its first metric is not a score from 0 to 1 for every item"
            raise refusal(self._source.task_name, reason)
        return graded

    def _grade(self, row: int, text: str) -> Graded:
        source, doc = self._source, self._docs[row]
        instance = Instance("generate_until", doc, (), 0, resps=[text])
        scores: dict[str, float] = {}
        metrics = mean_metrics(self._config)
        try:
            for pipeline in source._filters:
                pipeline.apply([instance])
                results = source.process_results(doc, [instance.filtered_resps[pipeline.name]])
                suffix = "" if pipeline.name == "none" else f",{pipeline.name}"
                scores |= {m + suffix: float(results[m]) for m in metrics if m in results}
        except Exception as error:
            raise DataError(
                f"{source.task_name} cannot grade {text[:60]!r} for test row {row} (from 0): "
                f"{type(error).__name__}: {error}. Correct the task's filters or metrics."
            ) from error
        return Graded(str(next(iter(instance.filtered_resps.values()))), scores)

    def digest(self) -> str:
        """Covers the definition, its Python, the rows with all their fields, and the harness."""
        definition = json.dumps(self._config, default=_code_beside)
        content = json.dumps([definition, self._docs, lm_eval.__version__], default=str)
        return hashlib.sha256(content.encode()).hexdigest()


def _code_beside(value: object) -> object:
    """A function may call any module in its folder."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return type(value).__name__ if callable(value) else str(value)
    files = sorted(Path(inspect.getfile(value)).parent.glob("*.py"))
    return [value.__name__, *(file.read_bytes().hex() for file in files)]
