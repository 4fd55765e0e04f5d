"""The studies of Zhao et al. 2021, and one that compares attention layouts."""

from experiments.errors import RunError
from experiments.studies import attention, bias, content_free, formats, oracle, order, paper
from experiments.studies.study import Study

STUDIES = {
    "paper": paper.STUDY,
    "order": order.STUDY,
    "format": formats.STUDY,
    "bias": bias.STUDY,
    "content-free": content_free.STUDY,
    "oracle": oracle.STUDY,
    "attention": attention.STUDY,
}


def find(name: str) -> Study:
    if name not in STUDIES:
        raise RunError(f"Unknown study {name!r}; choose from {', '.join(STUDIES)}.")
    return STUDIES[name]
