"""What a pod's hosts hold once they have sent each other their new files."""

import numpy as np

from experiments.evaluate.scoring.store import ScoreStore


def test_hosts_agree_on_what_both_computed_and_keep_the_rest(tmp_path):
    stores = [ScoreStore(tmp_path / f"host{rank}", "model") for rank in range(2)]
    for rank, store in enumerate(stores):
        with store.writing():
            for key in ("both", f"only {rank}"):
                store.add(key, [rank])
                store.states.add(key, np.full((1, 1), rank))
    files = {path.name: path.read_bytes() for store in stores for path in store.written}
    for store in stores:
        store.take_in(files)
        assert [store[key] for key in ("only 0", "only 1", "both")] == [[0], [1], [1]]
        assert store.states.read(["only 0", "only 1", "both"]).ravel().tolist() == [0, 1, 1]
    reopened = ScoreStore(tmp_path / "host0", "model")
    assert "only 1" in reopened and "only 1" in reopened.states
