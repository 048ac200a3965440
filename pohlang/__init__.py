"""A rule language for scoring, ranking and labelling the rows of a table."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pohlang.errors import (
    ConvergenceError,
    DataError,
    InfeasibleError,
    LimitError,
    ModelError,
    ParseError,
    PohError,
    PohWarning,
    UsageError,
)

if TYPE_CHECKING:
    from pohlang.api.audit import Audit
    from pohlang.api.comparison import compare
    from pohlang.api.fit import Fit, Prediction, load_fit
    from pohlang.api.model import Model, load, parse
    from pohlang.api.program import Program
    from pohlang.api.solution import Solution

# Imported on first use, so that `poh --help` starts quickly.
_MODULE_BY_NAME = {
    "Audit": "audit",
    "Model": "model",
    "load": "model",
    "compare": "comparison",
    "parse": "model",
    "Program": "program",
    "Solution": "solution",
    "Fit": "fit",
    "Prediction": "fit",
    "load_fit": "fit",
}

__all__ = [
    "Audit",
    "ConvergenceError",
    "DataError",
    "Fit",
    "InfeasibleError",
    "LimitError",
    "Model",
    "ModelError",
    "ParseError",
    "PohError",
    "PohWarning",
    "Prediction",
    "Program",
    "Solution",
    "UsageError",
    "compare",
    "load",
    "load_fit",
    "parse",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'pohlang' has no attribute {name!r}")
    return getattr(import_module(f"pohlang.api.{_MODULE_BY_NAME[name]}"), name)
