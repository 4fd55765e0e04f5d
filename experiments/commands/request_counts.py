"""`--dry-run` with `--endpoint`: how many requests and tokens a run would send to the server."""

from collections.abc import Iterator, Sequence

from experiments.backends.backend import Backend, ServedBackend
from experiments.backends.endpoint import check_supported
from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.evaluators.generation import GenerationPlan
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.reporting.table import Table, Value
from experiments.results.grouping import grouped
from experiments.spec.cell import Cell
from experiments.spec.options import Spec

_NOTES = (
    "These bounds cover every seed and the probes, but not what a method of your own asks for. A "
    "prompt takes at least one request, and each request sends the whole prompt.",
    "A run also sends at most 12 short requests to find out what the server can do. No completion "
    "was requested.",
)
_DOCUMENTS_NOTE = (
    "Documents are not counted. They take one request for each window, or on llama.cpp one for "
    "each token."
)


def request_counts(
    backend: Backend, cells: Sequence[Cell], methods: Sequence[Method], settings: Spec
) -> Table:
    """Plans each cell as a run does, so the bounds hold whatever the server can do."""
    rows: list[list[Value]] = []
    counted = [cell for cell in cells if not cell.dataset.task.documents]
    by_setting = grouped(counted, lambda cell: (cell.dataset.task.name, len(cell.demo_indices)))
    for setting, its_cells in by_setting.items():
        jobs = (Job(cell, settings, backend) for cell in its_cells)
        costs = [cost for job in jobs for cost in _costs(job, methods)]
        rows.append([*setting, len(costs), *map(sum, zip(*costs, strict=True))])
    columns = ["task", "shots", "prompts", "most requests", "most tokens sent"]
    notes = [*_NOTES, _DOCUMENTS_NOTE] if len(counted) < len(cells) else [*_NOTES]
    return Table(f"Requests for {backend.model.name}", columns, rows, notes)


def _costs(job: Job, methods: Sequence[Method]) -> Iterator[tuple[int, int]]:
    """Yields the most requests and the most tokens sent, for each prompt of a cell."""
    assert isinstance(job.backend, ServedBackend)
    if rules := job.task.generation:
        check_supported(beams=rules.beams is not None)
    suited = [method for method in methods if not (rules or method.why_unsuited(job.task))]
    plan = EVALUATORS[job.task.kind].plan(job, suited)
    if isinstance(plan, GenerationPlan):
        steps = plan.rules.max_tokens
        for item in plan.items.fitted:
            yield steps, steps * (len(item.tokenised.tokens) + steps)
    for prompt in {prompt.key: prompt for prompt in plan.to_score}.values():
        requests = prompt.requests()
        count = job.backend.most_requests([request.answer for request in requests])
        longest = max(len(request.context.tokens) + len(request.answer) for request in requests)
        # A server that echoes is sent the prompt once for a list, and once more for each answer.
        yield count, (count + 1) * longest
