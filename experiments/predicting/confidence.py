"""What labelled rows say about a classifier's confidence, and which predictions to accept."""

import logging
from typing import Annotated, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

import calib
from calib.confidence import ASSURANCE, acceptance_threshold, fewest_rows
from data.schema.task_parts import Strict
from data.values import counted

_log = logging.getLogger("tare")


class HeldOut(Strict):
    """The results on labelled rows whose answers the class weights or read-out did not see."""

    temperature: Annotated[FiniteFloat, Field(gt=0)]
    """Divides the method's scores. `confidence` already includes it."""
    confidence: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    correct: tuple[bool, ...]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not 0 < len(self.confidence) == len(self.correct):
            raise ValueError("confidence and correct need an entry for each labelled row")
        return self

    @classmethod
    def of(cls, logprobs: np.ndarray, answers: np.ndarray, temperature: float = 1.0) -> Self:
        confidence = np.exp(calib.normalise(logprobs / temperature).max(-1))
        correct = calib.predict(logprobs) == answers
        return cls(
            temperature=temperature, confidence=confidence.tolist(), correct=correct.tolist()
        )

    def __str__(self) -> str:
        return (
            f"On {counted(len(self.correct), 'labelled row')}, held out, the accuracy is "
            f"{100 * np.mean(self.correct):.1f}% at a mean confidence of "
            f"{np.mean(self.confidence):.2f}."
        )


def with_temperature(logprobs: np.ndarray, held_out: HeldOut | None) -> np.ndarray:
    return logprobs if held_out is None else calib.normalise(logprobs / held_out.temperature)


def accept(
    confidence: np.ndarray, held_out: HeldOut | None, max_error: float
) -> tuple[np.ndarray, str]:
    """Marks the rows to accept. The sentence states the guarantee, or why there is none."""
    rows, needed = len(held_out.correct) if held_out else 0, fewest_rows(max_error)
    if held_out is None or rows < needed:
        reason = (
            f"{counted(rows, 'labelled row')} besides the shots are too few for a guarantee, which "
            f"takes at least {needed:,}. Label more rows, or raise --max-error"
        )
    elif (least := acceptance_threshold(held_out.confidence, held_out.correct, max_error)) is None:
        reason = (
            f"the {rows:,} labelled rows show no confidence above which the error is surely that "
            "low. Label more rows, use a larger model, or raise --max-error"
        )
    else:
        accepted = confidence >= least
        return accepted, (
            f"Accepted {counted(int(accepted.sum()), 'row')} with a confidence of {least:.4f} or "
            f"more. With probability {100 * ASSURANCE:g}%, such rows have an error rate of at most "
            f"{100 * max_error:g}%, if the labelled rows are a random sample of the same data."
        )
    sentence = f"--max-error {max_error:g} accepts no row: {reason}."
    _log.warning("%s", sentence)
    return np.zeros(len(confidence), bool), sentence
