"""A cell is the unit of work: one task, prompt format, attention layout and list of shots."""

from dataclasses import dataclass

from data.prompting.sampling import draw_items, draw_shots, spare_shot
from data.schema.dataset import Dataset
from experiments.cells.selection import RANDOM, Selector
from gpt.text.layouts import Layout

DIRECT, CHANNEL = SCORINGS = ("direct", "channel")


@dataclass(frozen=True, kw_only=True)
class Cell:
    """Which rows to show and which to evaluate. A run evaluates it on each of its models."""

    dataset: Dataset
    format: str
    attention: Layout | None
    """None stands for the task's default, or else the model's."""
    seed: int
    limit: int | None
    demo_indices: tuple[int, ...]
    """The training rows that the seed drew as shots, in the prompt's order."""
    test_indices: tuple[int, ...]
    selector: Selector = RANDOM
    """If it has a similarity, each item gets as many shots of its own, not the drawn ones."""
    barred_shots: frozenset[int] = frozenset()
    """Training rows that the selector may not choose."""
    scoring: str = DIRECT
    verbalizer: str | None = None
    """Names the label words, if a flag gave them."""
    probes: tuple[str, ...] | None = None
    """The cell's own content-free inputs, where a run compares several sets."""
    variant: str = ""
    """Names a study's own choice of shots or items, such as one order of the seed's shots."""
    inspected_items: int = 0
    """On how many items to record what the last token attends to."""
    is_graded: bool = True
    """Whether the items' answers are compared with predictions, so that no fit may see them."""

    @property
    def has_own_shots(self) -> bool:
        """Whether each item has shots of its own."""
        return bool(self.selector.similarity and self.demo_indices)

    @property
    def select(self) -> str:
        """Names the way in which the shots are chosen."""
        rule, name = self.dataset.task.shots_from, self.selector.name
        if not self.selector.similarity:
            return rule
        return f"balanced {name}" if rule == "balanced" else name

    def spare_shot_for(self, test_row: int) -> int | None:
        """The training row that replaces this test row among the shots, if it is one of them."""
        if self.dataset.shares_rows and test_row in self.demo_indices and not self.has_own_shots:
            return spare_shot(self.dataset, self.demo_indices, self.seed)
        return None


def draw_cell(
    dataset: Dataset,
    *,
    shots: int,
    seed: int,
    limit: int | None,
    format: str = "default",
    attention: Layout | None = None,
) -> Cell:
    dataset.task.format(format)  # raises for an unknown name
    demo_indices = tuple(draw_shots(dataset, shots, seed, limit))
    return Cell(
        dataset=dataset,
        format=format,
        attention=attention,
        seed=seed,
        limit=limit,
        demo_indices=demo_indices,
        test_indices=draw_items(dataset, limit, demo_indices),
    )
