"""`model=` with a model that is already in memory."""

import numpy as np


def test_a_loaded_model_has_the_cells_of_its_path(run, lm, tiny):
    stored, again = run(), run(model=lm)
    assert [cell.info for cell in again.cells] == [cell.info for cell in stored.cells]
    frame = again.to_pandas()
    assert set(frame.parameters) == {sum(map(np.size, tiny.tensors.values()))}
    assert frame.step.isna().all()
