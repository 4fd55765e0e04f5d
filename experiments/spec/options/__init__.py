"""The options of `run`, `study`, `predict` and `Classifier`, each declared once in its group.

Flags, keywords, the keys of sweep files, the identity of cells and `docs/reference.md` all derive
from these fields. The code reads a new setting as `job.settings.NAME`, and a new axis as
`job.cell.axes["NAME"]`. To keep `--help` fast, these modules import nothing heavy.
"""

from experiments.spec.options.calibration import CalibrationOptions
from experiments.spec.options.data import DataOptions
from experiments.spec.options.model import ModelOptions
from experiments.spec.options.precision import PrecisionOptions
from experiments.spec.options.prompt import PromptOptions
from experiments.spec.options.run import RunOptions


class Spec(
    ModelOptions, DataOptions, PromptOptions, CalibrationOptions, PrecisionOptions, RunOptions
):
    """An experiment as its user described it: `Spec.of("run", task="sst2", shots=[0, 4])`.

    None stands for the default of the task or the model, which cells and jobs fill in.
    """
