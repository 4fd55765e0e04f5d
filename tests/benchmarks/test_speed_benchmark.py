"""The benchmark's arithmetic and its checks. Nothing here is timed."""

import pytest

from benchmarks.speed.figures import DisagreementError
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
