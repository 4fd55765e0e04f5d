"""The benchmark's arithmetic and its checks. Nothing here is timed."""

import pytest

from benchmarks.speed.figures import DisagreementError, Figure
from benchmarks.speed.peers import agreement
from benchmarks.speed.prompts import distinct_tokens


def test_distinct_tokens_share_only_what_all_prompts_share():
    assert distinct_tokens([(1, 2, 3, 4), (1, 2, 9), (1, 2, 3, 5)]) == 2 + (2 + 1 + 2)


@pytest.mark.parametrize(
    ("ours", "near", "far"),
    [
        ([[-1.0, -2.0]], [[-1.0, -2.0001]], [[-1.0, -2.01]]),
        ([[-1.0]], [[-1.0]], [[float("nan")]]),
        ([" a", " b"], [" a", " b"], [" a", " c"]),
    ],
)
def test_a_peer_that_computes_something_else_is_refused(ours, near, far):
    agreement(ours, near)
    with pytest.raises(DisagreementError):
        agreement(ours, far)


def test_a_figure_is_judged_only_if_it_was_measured():
    lines = [str(Figure("speed", value, ">=", 0.75, "{:.0%}")) for value in (0.8, 0.7, None)]
    assert [line.rpartition("  ")[2].strip() for line in lines] == ["met", "MISSED", "not judged"]
