"""Additive models with pairwise surfaces, shape constraints and learned penalties. Arrays in, arrays out.

Evaluating an `AdditiveModel` needs numpy alone. Fitting imports scipy, and numba only for large inputs.
"""

from typing import TYPE_CHECKING, Any

from pohlang.additive.encoding import AdditiveInput
from pohlang.additive.model import AdditiveModel

if TYPE_CHECKING:
    from pohlang.additive.fitting import AdditiveFit, fit_additive

__all__ = ["AdditiveFit", "AdditiveInput", "AdditiveModel", "fit_additive"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pohlang.additive import fitting

    return getattr(fitting, name)
