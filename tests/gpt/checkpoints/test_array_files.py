"""Weights are read straight into their shards."""

import jax
import ml_dtypes
import numpy as np
import pytest

from gpt.checkpoints import array_files
from gpt.devices.sharding import make_mesh


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    random = np.random.default_rng(0)
    arrays = {
        "a.weight": random.normal(size=(5, 12)).astype(np.float32),
        "a.bias": random.normal(size=(3, 2, 4)).astype(np.float16),
        "b": random.normal(size=(9, 6)).astype(ml_dtypes.bfloat16),
        "c": random.integers(-128, 128, size=(8, 2), dtype=np.int8),
    }
    path = tmp_path_factory.mktemp("50% of [a] #?") / "layer"
    array_files.save(path, arrays)
    return path, arrays


def abstract(shape, dtype, mesh=(1, 1), spec=()):
    sharding = jax.NamedSharding(make_mesh(*mesh), jax.P(*spec))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("mesh", [(1, 1), (2, 4), (1, 8)])
def test_each_shard_holds_its_part_cast_and_padded(saved, mesh, dtype):
    """On 1x8, some shards hold nothing but padding."""
    path, arrays = saved
    expected = {
        name: np.pad(
            array.astype(dtype), [(0, -len(array) % mesh[1])] + [(0, 0)] * (array.ndim - 1)
        )
        for name, array in arrays.items()
    }
    like = {name: abstract(a.shape, dtype, mesh, ["model", "data"]) for name, a in expected.items()}
    for name, array in array_files.restore(path, like, jax.tree.map(np.shape, arrays)).items():
        assert (array.dtype, array.sharding) == (dtype, like[name].sharding)
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, expected[name][shard.index])


@pytest.mark.parametrize(("stored", "rows"), [(6, 6), (4, 4), (3, 4), (7, 8)])
def test_weights_are_never_cut_or_padded_unasked(saved, stored, rows):
    like = {name: abstract(array.shape, np.float32) for name, array in saved[1].items()}
    like["a.weight"] = abstract((rows, 12), np.float32)
    with pytest.raises(ValueError, match=r"shape:? \(5, 12\)"):
        array_files.restore(
            saved[0], like, jax.tree.map(np.shape, saved[1]) | {"a.weight": (stored, 12)}
        )


def test_a_chunk_of_zeros_is_read_as_zeros(tmp_path):
    """A reader that refuses missing chunks relies on the writer to store the empty ones too."""
    array_files.save(tmp_path / "layer", {"bias": np.zeros(7, np.float32)})
    found = array_files.restore(tmp_path / "layer", {"bias": abstract((7,), "f4")}, {"bias": (7,)})
    assert found["bias"].tolist() == [0] * 7
