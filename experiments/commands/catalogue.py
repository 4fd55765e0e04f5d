"""The table of `tare tasks`."""

from data.loaders.catalog import find_tasks, task_names
from experiments.reporting.table import Table, Value

_ANSWERS = {
    "options": "options",
    "generation": "generated",
    "greedy_match": "given",
    "documents": "none",
}


def task_table() -> Table:
    rows: list[list[Value]] = []
    for name in task_names():
        members = find_tasks(name)
        task, formats = members[0], max(len(member.formats) for member in members)
        kinds = {f"{len(t.classes)} classes" if t.classes else _ANSWERS[t.kind] for t in members}
        answers = kinds.pop() if len(kinds) == 1 and task.reader != "bigbench" else "mixed"
        rows.append([name, answers, formats, task.group_description or task.description])
    note = "For a task of lm-evaluation-harness, give harness:NAME, as in harness:arc_easy."
    return Table("Built-in tasks", ["name", "answers", "formats", "description"], rows, [note])
