"""Evaluates a cell whose answers are generated.

A method only picks the answer's first token, and the rest follows from that. So calibration takes
place while generating, and there is no separate step for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from data.prompting import answers
from data.schema.dataset import Example, Graded
from data.schema.task_parts import Generation
from experiments.evaluate.evaluators.evaluator import (
    Evaluator,
    Outcome,
    Plan,
    blank_records,
    start_outcome,
)
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.fitting import Shots
from experiments.evaluate.prompts.glm_fitting import answer_ids, as_text
from experiments.evaluate.prompts.items import ItemPrompts, truncated_probes_notes
from experiments.evaluate.scoring.generating import Candidates, FirstTokenChoice, generate
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.task_digests import keyed_fields
from experiments.files import digest
from gpt.text.contexts import Context
from gpt.text.prompts import Prompt, Text

Generated = dict[int, list[Candidates]]
"""For each item's index, the tokens under each of the plan's methods."""


@dataclass(frozen=True, kw_only=True)
class GenerationPlan(Plan):
    rules: Generation
    items: ItemPrompts[Context]
    choices: dict[Shots, list[FirstTokenChoice]]
    truncated_probes: int


def plan(job: Job, methods: Sequence[Method]) -> GenerationPlan:
    rules, truncated = job.task.generation or Generation(), set[str]()

    def tokenise(prompt: Prompt, options: Sequence[Text]) -> tuple[Context, int]:
        context = job.backend.prepare_context(prompt, job.layout)
        return context, len(context.tokens) + rules.max_tokens - 1

    def choice(method: Method, shots: Shots) -> FirstTokenChoice:
        rule = method.traits.first_token
        assert rule is not None
        texts = rule.probes(job.settings.probes or (), rules)
        fitted = [items.fitter.truncate_input(job.prompter.probe(text), shots) for text in texts]
        truncated.update(text for text, fit in zip(texts, fitted, strict=True) if fit.cut)
        probes = tuple(fit.tokenised for fit in fitted)
        banned = job.model.never_generated if rules.beams else ()
        facts = [probe.digest() for probe in probes], keyed_fields(rules), method.traits.version
        key = digest(method.name, *facts, *banned, *job.model.added_end_tokens)
        return FirstTokenChoice(key, probes, rule.choose)

    items = ItemPrompts(job, tokenise)
    choices = {shots: [choice(method, shots) for method in methods] for shots in items.by_shots()}
    return GenerationPlan(
        job=job,
        methods=methods,
        rules=rules,
        items=items,
        choices=choices,
        truncated_probes=len(truncated),
    )


def score(plan: GenerationPlan, scorer: Scorer) -> Generated:
    generated: Generated = {}
    for shots, indices in plan.items.by_shots().items():
        contexts = [plan.items.fitted[index].tokenised for index in indices]
        by_item = generate(scorer, contexts, plan.choices[shots], plan.rules)
        generated.update(zip(indices, by_item, strict=True))
    return generated


def record(plan: GenerationPlan, generated: Generated) -> Outcome:
    job, records = plan.job, list(blank_records(plan.items))
    outcome = start_outcome(plan.items, records)
    for number, name in enumerate(method.name for method in plan.methods):
        grades = []
        for index, record in enumerate(records):
            candidates = generated[index][number]
            texts = [as_text(job.backend, tokens) for tokens in candidates]
            if grader := job.dataset.grader:
                text = answers.cut_at_stops(texts[0], plan.rules)
                answer, scores = grader(record["index"], text)
                record.setdefault("generated", {})[name] = text
                record.setdefault("harness_scores", {})[name] = scores
                grade = scores | {"accuracy": next(iter(scores.values()))}
            else:
                answer, grade = _graded(plan, job.dataset.test[record["index"]], texts)
            grades.append(grade)
            record["predictions"][name] = answer
            record.setdefault("first_token", {})[name] = next(iter(candidates[0]), None)
            record.setdefault("credit", {})[name] = grade["accuracy"]
            if "f1" in grade:
                record.setdefault("f1", {})[name] = grade["f1"]
        # A task of the harness may give some of its metrics to only some items.
        metrics = dict.fromkeys(metric for grade in grades for metric in grade)
        outcome.metrics[name] = {m: fmean(g[m] for g in grades if m in g) for m in metrics}
    outcome.notes += truncated_probes_notes(plan.truncated_probes)
    return outcome


def _graded(plan: GenerationPlan, example: Example, texts: Sequence[str]) -> Graded:
    job, rules, published = plan.job, plan.rules, plan.job.task.has_published_rules
    # Under infill the text after the answer is in the prompt, so the model does not write it.
    ending = "" if job.layout.shows_text_after_blank else job.prompter.ending
    answer = answers.before_ending(answers.extract(texts, rules, published), ending)
    answer = _comparable(plan, answer)
    return Graded(answer, answers.grade(answer, _accepted_answers(plan, example), rules, published))


def _accepted_answers(plan: GenerationPlan, example: Example) -> list[str]:
    backend = plan.job.backend
    if plan.job.task.glm:  # GLM-130B's code compares with the targets as its tokenizer writes them
        return [as_text(backend, ids) for ids in answer_ids(backend, example)]
    return [_comparable(plan, text) for text in example.accepted or (str(example.answer),)]


def _comparable(plan: GenerationPlan, text: str) -> str:
    """First words are compared after a round trip through the tokenizer, which may respell them."""
    backend = plan.job.backend
    if plan.rules.extract != "first-word" or not backend.model.has_tokenizer:
        return text
    return as_text(backend, backend.tokenizer.encode(text)).strip()


EVALUATOR = Evaluator(plan=plan, score=score, record=record)
