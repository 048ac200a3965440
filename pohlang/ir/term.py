"""The interface between terms and solvers.

`values` has shape (output_count, row_count). Only class and tag targets have several outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pohlang.ir.row_subset import RowSubset
from pohlang.numerics.types import Floats, Ints

# values = trend + free, and trend = weights @ features.T
type VariableName = Literal["values", "trend", "free", "weights"]
type TermArguments = dict[VariableName, Floats]
type CvxpyExpression = Any

ZERO_NODE = -1  # in `ActiveEqualities.second`, the constant 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    name: str
    argument: VariableName = "values"
    is_fit: bool = False  # if True, the nonzero `weights` mark the labels that it reads

    is_hard: ClassVar[bool] = False

    @abstractmethod
    def compute_cost(self, values: Floats) -> float:
        """The cost. A constraint costs nothing here: `solvers.feasibility` sees that it holds."""

    @abstractmethod
    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        """Return the cost and the constraints for the cvxpy expression `values`."""

    @abstractmethod
    def restrict_to_rows(self, subset: RowSubset) -> Self:
        """Return this term on the rows of `subset`, which it must not couple to any other row."""

    @property
    def is_empty(self) -> bool:
        """Whether the term covers no row."""
        return False

    @property
    def can_leave_label_range(self) -> bool:
        """Whether the term can move the optimum outside the range of the labels."""
        return False

    def get_coupled_rows(self) -> tuple[Ints, Ints] | None:
        """Return the sets of rows that this term couples, as CSR (indptr, indices), or None."""
        return None


class LocalQuadratic(NamedTuple):
    """The second-order expansion of a smooth term at a point."""

    value: float
    gradient: Floats
    hessian_diagonal: Floats  # of the Hessian
    apply_hessian: Callable[[Floats], Floats] | None = None  # None if the Hessian is diagonal
    minorant_offset: float = 0.0  # subtract from the linearization to get a global lower bound
    is_ill_conditioned: bool = False  # its curvature dominates the other terms' in all but a few directions


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothTerm(Term):
    is_quadratic: ClassVar[bool] = False

    @abstractmethod
    def compute_derivatives(self, values: Floats) -> LocalQuadratic: ...

    def compute_cost(self, values: Floats) -> float:
        return self.compute_derivatives(values).value


class ActiveEqualities(NamedTuple):
    """The equalities `values[first] = values[second] + offsets`."""

    first: Ints
    second: Ints
    offsets: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class ProximalTerm(Term):
    """A nonsmooth cost or a constraint on one output, accessed through its proximal operator."""

    output_index: int = 0
    weight_per_row: float = 0.0  # a soft rule's total pair weight divided by the row count

    @property
    def output_selector(self) -> int | slice:
        """The index that selects this term's outputs from an array of outputs × rows."""
        return self.output_index

    @property
    def dual_scale(self) -> float:
        """The approximate scale of the term's dual variables."""
        return 1.0
