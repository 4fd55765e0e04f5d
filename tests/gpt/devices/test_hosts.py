"""Several hosts, with JAX's exchanges replaced by those of hosts that a TPU slice has reordered."""

import jax
import numpy as np
import pytest
from jax._src import distributed
from jax.experimental import multihost_utils

import gpt
from gpt.devices import hosts
from gpt.inference import dispatch


@pytest.fixture
def on_each_host(monkeypatch):
    """Calls `function(rank)` as each of four hosts. JAX numbers them in the opposite order."""
    monkeypatch.setattr(hosts, "are_several", lambda: True)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)

    def call(function):
        sent = {}

        def as_host(rank, gather):
            monkeypatch.setattr(distributed.global_state, "process_id", rank)
            monkeypatch.setattr(jax, "process_index", lambda: 3 - rank)
            monkeypatch.setattr(multihost_utils, "process_allgather", gather)
            return function(rank)

        for rank in range(4):
            as_host(rank, lambda own, rank=rank: np.array([sent.setdefault(rank, own)] * 4))
        every = np.array([sent.get(rank, []) for rank in reversed(range(4))])
        return [as_host(rank, lambda _: every) for rank in range(4)]

    return call


def test_the_first_host_is_rank_0_whatever_jax_calls_it(on_each_host, monkeypatch):
    assert on_each_host(lambda _: hosts.is_first()) == [True, False, False, False]
    sources = []
    monkeypatch.setattr(
        multihost_utils, "broadcast_one_to_all", lambda a, source: sources.append(source) or a
    )
    on_each_host(lambda _: hosts.from_first(b""))
    assert sources[:4] == [True, False, False, False]
    with pytest.raises(gpt.ModelError, match="Hosts 0 and 1 differ"):
        on_each_host(lambda rank: hosts.check_same("model", rank == 1))


def test_hosts_with_the_same_files_check_each_once(on_each_host):
    parts = on_each_host(lambda rank: hosts.share_among_equals("own" if rank == 1 else "shared"))
    assert [list(range(5))[part] for part in parts] == [[0, 3], [0, 1, 2, 3, 4], [1, 4], [2]]
    assert on_each_host(lambda rank: hosts.on_any(rank == 2)) == [True] * 4
    assert on_each_host(lambda _: hosts.on_any(False)) == [False] * 4


@pytest.mark.parametrize(("count", "is_cached"), [(1, True), (2, False)])
def test_several_hosts_get_no_local_compilation_cache(monkeypatch, count, is_cached):
    changed = {}
    monkeypatch.setattr(jax, "process_count", lambda: count)
    monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": None})
    monkeypatch.setattr(jax.config, "update", changed.__setitem__)
    dispatch.enable_compilation_cache()
    assert ("jax_compilation_cache_dir" in changed) == is_cached
