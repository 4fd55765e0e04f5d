"""The four steps of a cell for each kind of task, and step 4 itself: grading and recording."""

from data.schema.task import Kind
from experiments.evaluate.evaluators import classification, documents, generation, options
from experiments.evaluate.evaluators.evaluator import Evaluator

EVALUATORS: dict[Kind, Evaluator] = {
    "classes": classification.EVALUATOR,
    "options": options.EVALUATOR,
    "greedy_match": options.GREEDY_MATCH_EVALUATOR,
    "generation": generation.EVALUATOR,
    "documents": documents.EVALUATOR,
}
