"""A method's fit as a method of its own, which learns nothing more from the rows that it labels."""

import logging
from collections.abc import Mapping

from numpy.typing import ArrayLike

from calib.readout import Readout
from calib.weights import ClassWeights
from experiments.evaluate.methods.builtin import BUILT_IN, built_in
from experiments.evaluate.methods.evidence import Evidence
from experiments.evaluate.methods.method import Fit, Method
from experiments.evaluate.prompts.classes import ItemGroup
from experiments.results.consumes import NOTHING

KeptFit = Readout | Mapping[int, ClassWeights]
"""One read-out, or the class weights for each number of shots kept."""
_log = logging.getLogger("tare")


def as_method(name: str, fit: KeptFit, warn: bool = True) -> Method:
    if isinstance(fit, Readout):
        prefetch = (ItemGroup.with_states,)
        return built_in(name, NOTHING, lambda _: fit, prefetch=prefetch, fits_whole_cell=True)

    def weights_for(evidence: Evidence) -> ArrayLike | Fit:
        if (kept := len(evidence.shots)) in fit:
            return fit[kept]
        if name == "none":
            return evidence.logprobs
        if warn:
            _log.warning(
                "%d of the rows leave room for only %d shots, for which no weights were saved. "
                "They were calibrated by contextual.",
                *(len(evidence.inputs), kept),
            )
        return BUILT_IN["contextual"].function(evidence)

    return built_in(name, NOTHING, weights_for)
