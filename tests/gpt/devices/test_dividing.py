"""How hosts deal out work. `test_pods.py` has real hosts do it."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from gpt.devices.dividing import rounds, runs


@given(length=st.integers(0, 50), count=st.integers(1, 9))
def test_runs_cover_everything_once_and_differ_by_at_most_one(length, count):
    shares = runs(length, count)
    assert [index for share in shares for index in share] == list(range(length))
    assert len(shares) == count and max(map(len, shares)) - min(map(len, shares)) <= 1
    assert shares[0] or not length  # host 0 records the seconds


@given(
    weights=st.lists(st.integers(0, 30) | st.sampled_from([500, math.inf]), max_size=80),
    count=st.integers(1, 5),
)
def test_rounds_keep_the_order_and_no_host_does_twice_its_part(weights, count):
    dealt = list(rounds(range(len(weights)), weights.__getitem__, count, enough=20))
    in_order = [item for shares in dealt for item in sorted(itertools.chain(*shares))]
    assert in_order == list(range(len(weights)))
    for shares in dealt:
        loads = [sum(weights[item] for item in share) for share in shares]
        assert len(shares) == 1 or (len(shares) == count and max(loads) < 2 * sum(loads) / count)


def test_a_remainder_that_would_leave_hosts_idle_is_shared_by_all():
    assert list(rounds("abcdefghi", lambda _: 1, count=4, enough=2)) == [
        [["a", "e"], ["b", "f"], ["c", "g"], ["d", "h"]],
        [["i"]],
    ]
