from .commands.adaptation import adapt
from .commands.api import contamination, report, run, study
from .commands.device_check import check
from .commands.loading import Results, load
from .commands.planning import plan
from .errors import NotApplicable, RunError
from .evaluate.methods.evidence import Evidence
from .evaluate.methods.method import Method
from .predicting.classifier import Classifier
from .predicting.prediction import predict
from .results.cell_result import CellResult

__all__ = [
    "CellResult",
    "Classifier",
    "Evidence",
    "Method",
    "NotApplicable",
    "Results",
    "RunError",
    "adapt",
    "check",
    "contamination",
    "load",
    "plan",
    "predict",
    "report",
    "run",
    "study",
]
