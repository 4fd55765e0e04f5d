"""Which methods calibrate the scores, and what they learn from."""

from typing import Any, Literal

from experiments.spec import parsers
from experiments.spec.declaring import (
    AXIS,
    PREDICTORS,
    SETTING,
    SWEEPS,
    Form,
    Options,
    Usage,
    option,
)
from experiments.spec.parsers import PATH, TEXT

USUAL_LABELLED_ROWS, MOST_LABELLED_ROWS = 1000, 5000
ONLY_SOME_USE_A_PRIOR = "only the methods auto, batch, cluster and hidden use it"


def _without_probes(run: Usage) -> str | None:
    if any(method.traits.reads_probes for method in run.methods):
        return None
    return "no method here uses content-free inputs, as contextual does"


def _without_prior(run: Usage) -> str | None:
    is_used = any(method.traits.reads_prior for method in run.methods)
    return None if is_used else ONLY_SOME_USE_A_PRIOR


def _without_labelled_rows(run: Usage) -> str | None:
    compares_states = any(cell.selector.name == "nearest-states" for cell in run.cells)
    fits_a_temperature = not run.cells[0].is_graded
    if run.fits_on_labelled_rows or compares_states or fits_a_temperature:
        return None
    return "of the built-in methods, only hidden and recommended use it"


class CalibrationOptions(Options):
    """The calibration"""

    methods: tuple[Any, ...] | None = option(
        "Apply these calibration methods, or all. The uncalibrated baseline, none, always runs. "
        "The default is contextual and batch, and on your own tables also recommended. Options "
        "that differ by item get contextual, per-character, per-token and pmi.",
        parsers.name_or_object("a method's name, or a function", "MethodLike"),
        form=Form.LIST,
        singular="method",
        help_in={"study": "Apply these calibration methods, or all. The study sets the default."}
        | dict.fromkeys(
            PREDICTORS,
            "Calibrate with this method. The default, recommended, chooses one by the number of "
            "rows and by the results on labelled rows.",
        ),
    )
    probes: tuple[str, ...] | None = option(
        "Estimate the prompt's bias from these content-free inputs, instead of N/A, [MASK] and the "
        "empty string.",
        TEXT,
        SETTING,
        form=Form.REPEATED,
        flag_name="probe",
        may_be_empty=True,
        why_unused=_without_probes,
    )
    probe_set: tuple[tuple[str, ...], ...] | None = option(
        "Compare sets of content-free inputs, each of them comma-separated.",
        parsers.PROBE_SET,
        AXIS,
        form=Form.REPEATED,
        commands=SWEEPS,
        excludes=("probes",),
        may_be_empty=True,
        why_unused=_without_probes,
    )
    prior: tuple[float, ...] | Literal["train"] | None = option(
        "Tell the methods auto, batch, cluster and hidden the class proportions, in the task's "
        "order of classes, as in 0.8,0.2. With train, they are counted in the training rows.",
        parsers.PRIOR,
        SETTING,
        why_unused=_without_prior,
    )
    labelled: int | Literal["all"] | None = option(
        "Fit the method hidden, and predict's confidences, on this many training rows, or all. The "
        f"default is all, up to {USUAL_LABELLED_ROWS:,}.",
        parsers.count_or_all(f"0 to {MOST_LABELLED_ROWS:,} rows", 0, MOST_LABELLED_ROWS),
        SETTING,
        why_unused=_without_labelled_rows,
    )
    ensemble: tuple[str, ...] = option(
        "Also average the probabilities over seeds, over formats, or over each.",
        parsers.one_of("seeds", "formats"),
        default=(),
        form=Form.LIST,
        commands=SWEEPS,
    )
    max_error: float | None = option(
        "Mark the most confident rows as accepted, as many as keep their error rate under this "
        "share, such as 0.1.",
        parsers.SHARE,
        commands=PREDICTORS,
    )
    save_calibration: str | None = option(
        "Save the prompt and the fitted calibration in this .json file.",
        PATH,
        commands=("predict",),
    )
    calibration: str | None = option(
        "Apply a file from --save-calibration, instead of using --train.",
        PATH,
        commands=("predict",),
    )

    @property
    def most_labelled_rows(self) -> int:
        if self.labelled is None:
            return USUAL_LABELLED_ROWS
        return MOST_LABELLED_ROWS if self.labelled == "all" else self.labelled

    @property
    def probe_texts(self) -> tuple[str, ...]:
        from calib.content_free import PROBES  # loads NumPy

        return self.probes or PROBES
