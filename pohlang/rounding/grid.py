"""The values that a `round` statement allows."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from pohlang.check.typed_ast import RoundStatement
from pohlang.errors import LimitError
from pohlang.numerics.types import Floats
from pohlang.runtime.formatting import format_number

# In steps. A limit this near a grid value is that value plus floating-point error, as 1.1 * 100 is for 110.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-11, 2e-15
_MAX_INDEX = 1e13
_MAX_DECIMALS = 22  # higher powers of 10 are inexact in double precision


@dataclass(frozen=True)
class Grid:
    """The values `offset + index * step` for integer indices."""

    step: float
    offset: float
    decimals: int  # of the grid values

    @classmethod
    def from_statement(cls, statement: RoundStatement) -> Self:
        exponents = (
            Decimal(f"{number:.15g}").normalize().as_tuple().exponent for number in (statement.step, statement.offset)
        )
        return cls(statement.step, statement.offset, max(0, *(-int(exponent) for exponent in exponents)))

    def compute_indices(self, values: Floats) -> Floats:
        return (values - self.offset) / self.step

    def compute_values(self, indices: Floats) -> Floats:
        """Return the doubles nearest to the decimal grid values, such as 19.99 and not 19.990000000000002."""
        values = self.offset + indices * self.step
        return (np.round(values, self.decimals) if self.decimals <= _MAX_DECIMALS else values) + 0.0  # no "-0"

    def round_to_nearest(self, values: Floats) -> Floats:
        """Round halves away from zero, as a spreadsheet does."""
        signs = np.where(values < 0, -1.0, 1.0)
        return self.compute_values(-signs * round_up_indices(-signs * self.compute_indices(values) - 0.5))

    def round_toward(self, values: Floats, direction: int) -> Floats:
        """Round up if `direction` is 1, and down if it is -1."""
        return self.compute_values(direction * round_up_indices(direction * self.compute_indices(values)))

    @property
    def min_positive_value(self) -> float:
        return float(self.compute_values(1 - round_up_indices(np.array([self.offset / self.step])))[0])

    def require_resolution(self, values: Floats, statement: RoundStatement) -> None:
        """Raise `LimitError` if double precision cannot distinguish the grid values near `values`."""
        largest = max(float(abs(values[np.isfinite(values)]).max(initial=0)), abs(self.offset))
        if largest > _MAX_INDEX * self.step:
            message = f"a step of {self.step:g} is too small for values as large as {largest:g}"
            raise LimitError(message, statement.span, f"use a step of at least {largest / _MAX_INDEX:.1g}")

    def describe(self) -> str:
        offset = f"{format_number(self.offset, 15)} plus " if self.offset else ""
        return f"{offset}a multiple of {format_number(self.step, 15)}"


def round_up_indices(indices: Floats) -> Floats:
    """Return the ceiling of `indices`, ignoring floating-point error."""
    return np.ceil(indices * (1 - RELATIVE_TOLERANCE * np.sign(indices)) - ABSOLUTE_TOLERANCE)
