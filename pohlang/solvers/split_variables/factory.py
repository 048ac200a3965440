"""Choose the split variables for a proximal term."""

from functools import singledispatch

from pohlang.ir.order import PairwiseHingeLoss
from pohlang.ir.separable import RowwiseTerm
from pohlang.ir.simplex import SimplexConstraint
from pohlang.ir.term import ProximalTerm
from pohlang.solvers.settings import DEFAULT_SETTINGS, SolverSettings
from pohlang.solvers.split_variables.base import SplitVariables
from pohlang.solvers.split_variables.blocks import BlockSplitVariables
from pohlang.solvers.split_variables.rowwise import RowSplitVariables, SeparableRowSplitVariables, SimplexSplitVariables


@singledispatch
def create_split_variables(
    term: ProximalTerm, row_count: int, settings: SolverSettings = DEFAULT_SETTINGS
) -> SplitVariables:
    """Return z = u = 0 for `term`. Each surrogate term registers its own class."""
    match term:
        case PairwiseHingeLoss():
            return BlockSplitVariables(term, row_count, settings)
        case RowwiseTerm():
            return SeparableRowSplitVariables(term) if term.is_separable else RowSplitVariables(term)
        case SimplexConstraint():
            return SimplexSplitVariables(term, row_count)
    raise TypeError(f"no proximal operator exists for the term {term.name!r} ({type(term).__name__})")
