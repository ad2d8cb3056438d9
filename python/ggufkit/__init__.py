"""Read, quantize, check and release GGUF models.

Arrays are in NumPy's order, so a row is the last axis. Every call into the library releases the GIL, and Ctrl-C stops a
long one. A failure raises `Error`, and a warning goes through `warnings` as a `ModelWarning`.
"""

from ._blocks import decode, encode
from ._check import Finding, check
from ._library import Error, ModelWarning, Progress, version
from ._measure import Evaluation, calibrate, evaluate
from ._model import Model, Tensor, open
from ._quantize import Output, quantize
from ._release import ReleasedModel, release

__version__ = version()
__all__ = [
    "Error",
    "Evaluation",
    "Finding",
    "Model",
    "ModelWarning",
    "Output",
    "Progress",
    "ReleasedModel",
    "Tensor",
    "calibrate",
    "check",
    "decode",
    "encode",
    "evaluate",
    "open",
    "quantize",
    "release",
]
