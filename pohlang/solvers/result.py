"""The result type of every solver."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pohlang.numerics.types import Floats
from pohlang.solvers.settings import ActivationCounts


class ConstraintEdge(NamedTuple):
    """One edge of a path of hard rules: the named rule keeps the next edge's row at or above this `row`."""

    row: int
    term_name: str


@dataclass(frozen=True, eq=False)
class SolverResult:
    solver: str
    variables: Floats
    values: Floats  # outputs × rows
    objective: float
    lower_bound: float | None  # a lower bound on the optimum; None if the solver certifies none
    duals: tuple[Floats, ...]  # for each proximal term, a subgradient with the shape of the values that it covers
    converged: bool = True
    iteration_count: int = 0
    history: tuple[tuple[int, float], ...] = ()  # the iteration and the gap, or the objective where there is no gap
    tying_cycle: tuple[ConstraintEdge, ...] = ()  # a cycle of hard rules, which forces its rows to be equal
    cycle_row_count: int = 0
    network_parameters: tuple[
        Floats, ...
    ] = ()  # of a network: hidden weights and biases, then output weights and biases
    warm_start: Any = field(default=None, repr=False)  # a warm start for the same solver
    activations: ActivationCounts = field(default_factory=Counter)  # how often each heuristic took effect
