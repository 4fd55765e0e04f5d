"""The studies of Zhao et al. 2021, and two that look into attention."""

from experiments.errors import RunError
from experiments.studies import attention, bias, content_free, formats, heads, oracle, order, paper
from experiments.studies.study import Study

STUDIES = {
    "paper": paper.STUDY,
    "order": order.STUDY,
    "format": formats.STUDY,
    "bias": bias.STUDY,
    "content-free": content_free.STUDY,
    "oracle": oracle.STUDY,
    "attention": attention.STUDY,
    "heads": heads.STUDY,
}


def find(name: str) -> Study:
    if name not in STUDIES:
        raise RunError(f"Unknown study {name!r}; choose from {', '.join(STUDIES)}.")
    return STUDIES[name]
