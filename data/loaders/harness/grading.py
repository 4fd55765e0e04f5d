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
from data.loaders.harness.refusals import mean_metrics
from data.loaders.harness.source import Doc, Source
from data.schema.dataset import Graded


class HarnessGrader:
    """A score is named as in the harness: by its metric and, after a comma, by its filter."""

    def __init__(self, source: Source, config: Config, docs: Sequence[Doc]) -> None:
        self._source, self._config, self._docs = source, config, docs

    def __call__(self, row: int, text: str) -> Graded:
        instance = Instance("generate_until", self._docs[row], (), 0, resps=[text])
        scores, answers = {}, instance.filtered_resps
        try:
            for pipeline in self._source._filters:
                pipeline.apply([instance])
            graded = {f: self._source.process_results(instance.doc, [answers[f]]) for f in answers}
        except Exception as error:
            raise DataError(
                f"{self._source.task_name} cannot grade {text[:60]!r} for test row {row} (from 0): "
                f"{type(error).__name__}: {error}. Correct the task's filters or metrics."
            ) from error
        for filter, results in graded.items():
            for metric in (name for name in mean_metrics(self._config) if name in results):
                name = metric if filter == "none" else f"{metric},{filter}"
                scores[name] = float(results[metric])
        if not 0 <= next(iter(scores.values()), -1) <= 1:
            raise DataError(
                f"tare cannot reproduce {self._source.task_name}: its first metric is not a score "
                "from 0 to 1 for each item. Run it with `python -m experiments.harness`."
            )
        return Graded(str(next(iter(answers.values()))), scores)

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
