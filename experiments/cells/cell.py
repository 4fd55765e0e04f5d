"""A cell is the unit of work: one task, prompt format, attention layout and list of shots."""

from dataclasses import dataclass

from data.prompting.sampling import draw_items, draw_shots, spare_shot
from data.schema.dataset import Dataset
from gpt.text.layouts import Layout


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
    """The training rows that are the shots, in the prompt's order."""
    test_indices: tuple[int, ...]
    variant: str = ""
    """Names a study's own choice of shots or items, such as one order of the seed's shots."""
    inspected_items: int = 0
    """On how many items to record what the last token attends to."""
    is_graded: bool = True
    """Whether the items' answers are compared with predictions, so that no fit may see them."""

    def spare_shot_for(self, test_row: int) -> int | None:
        """The training row that replaces this test row among the shots, if it is one of them."""
        if self.dataset.shares_rows and test_row in self.demo_indices:
            return spare_shot(self.dataset, self.demo_indices, self.seed)
        return None

    def shot_rows_for(self, test_row: int) -> tuple[int, ...]:
        """The training rows that are shown before this test row."""
        spare = self.spare_shot_for(test_row)
        if spare is None:
            return self.demo_indices
        return tuple(spare if row == test_row else row for row in self.demo_indices)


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
