"""Each seed's turn of one shuffle of the test rows."""

import numpy as np
import pytest

from data.prompting.sampling import rotation, turn


@pytest.mark.parametrize("seed", range(5))
def test_turns_use_every_row_equally_and_keep_the_classes_in_proportion(seed):
    random = np.random.default_rng(seed)
    size, limit = int(random.integers(50, 300)), int(random.integers(5, 50))
    classes = random.choice(4, size, p=random.dirichlet([2] * 4))
    turns = [turn(rotation(classes), limit, number) for number in range(40)]
    assert {len(set(rows)) for rows in turns} == {limit}
    for count in range(1, 41):
        assert np.ptp(np.bincount(np.ravel(turns[:count]), minlength=size)) <= 1
    counts = np.array([np.bincount(classes[rows], minlength=4) for rows in turns])
    assert np.abs(counts - limit * np.bincount(classes, minlength=4) / size).max() < 2


def test_the_shuffle_is_fixed_and_a_large_limit_gives_every_row_once():
    order = rotation([0, 0, 0, 1, 1, 1])
    assert turn(order, 9, seed=2**32 - 1) == turn(order, 6, seed=0) == order.tolist()
    assert order.tolist() == [3, 2, 5, 1, 4, 0]
