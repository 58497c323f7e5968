"""GPU kernels generated on demand, for any array that supports DLPack.

`kiln.torch` has the same operators for PyTorch, with autograd.
"""

from kiln import _native
from kiln._command import get_prefix
from kiln._custom import custom
from kiln._errors import (
    ArgumentError,
    BadDataError,
    Error,
    NotCachedError,
    NotReadyError,
    TuningWarning,
)
from kiln._losses import cross_entropy, linear_cross_entropy, linear_divergence
from kiln._runtime import Counters, Runtime, get_runtime, set_runtime
from kiln._tuning import TuneResult, tune

__version__: str = _native.version()

__all__ = [
    "ArgumentError",
    "BadDataError",
    "Counters",
    "Error",
    "NotCachedError",
    "NotReadyError",
    "Runtime",
    "TuneResult",
    "TuningWarning",
    "cross_entropy",
    "custom",
    "get_prefix",
    "get_runtime",
    "linear_cross_entropy",
    "linear_divergence",
    "set_runtime",
    "tune",
]
