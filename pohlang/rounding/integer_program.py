"""Rounds a small problem by branch and bound, when the local search finds no feasible values."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pohlang.numerics.types import Floats
from pohlang.rounding.lattice import TargetLattice
from pohlang.rounding.linear_system import RoundingConstraints

MAX_VARIABLE_COUNT, _MAX_EDGE_COUNT = 5_000, 200_000
_SOLVER_OPTIONS = {"mip_max_nodes": 20_000, "time_limit": 30.0, "mip_rel_gap": 0.1}


class IntegerProgramResult(NamedTuple):
    values: Floats | None  # targets × rows; they satisfy the constraints only to the solver's tolerance
    is_infeasible: bool = False  # proven


def solve_integer_program(
    system: RoundingConstraints, lattices: Sequence[TargetLattice], origin: Floats
) -> IntegerProgramResult:
    """Minimize the number of steps from the grid vector `origin`, of shape targets × rows.

    The variables are each value's steps up, its steps down, and then the auxiliary nodes of the hard rules.
    """
    graphs = [(index, lattice.graph) for index, lattice in enumerate(lattices) if lattice.graph]
    if origin.size > MAX_VARIABLE_COUNT or sum(len(graph.heads) for _, graph in graphs) > _MAX_EDGE_COUNT:
        return IntegerProgramResult(None)
    import cvxpy as cp
    from scipy.sparse import coo_array, diags_array, hstack, vstack

    row_count, value_count = origin.shape[1], origin.size
    node_count = value_count + sum(graph.node_count - row_count for _, graph in graphs)
    max_step = max(lattice.grid.step for lattice in lattices if lattice.grid)
    steps = np.repeat([lattice.grid.step if lattice.grid else max_step for lattice in lattices], row_count)
    shape = len(system.constants), node_count
    matrices = [coo_array((system.coefficients, (system.inequalities, system.variables)), shape)]
    limits, next_node = [-system.constants], value_count
    for index, graph in graphs:
        auxiliary_count, edges = graph.node_count - row_count, np.arange(len(graph.heads))
        nodes = np.append(index * row_count + np.arange(row_count), next_node + np.arange(auxiliary_count))
        next_node += auxiliary_count
        # A difference of logarithms is a ratio of values, which is linear too.
        factors = np.exp(graph.min_differences) if graph.is_logarithmic else np.ones(len(edges))
        positions = np.tile(edges, 2), nodes[np.append(graph.tails, graph.heads)]
        matrices.append(coo_array((np.append(factors, -np.ones(len(edges))), positions), (len(edges), node_count)))
        limits.append(np.zeros(len(edges)) if graph.is_logarithmic else -graph.min_differences)
    matrix = vstack(matrices, format="csc")
    slacks = np.concatenate(limits) - matrix[:, :value_count] @ origin.ravel()
    step_matrix = matrix[:, :value_count] @ diags_array(steps)
    matrix = hstack([step_matrix, -step_matrix, max_step * matrix[:, value_count:]], format="csr")
    row_scales = abs(matrix).max(axis=1).toarray().ravel()
    row_scales[row_scales == 0] = 1
    is_rounded = np.repeat([lattice.grid is not None for lattice in lattices], row_count)
    room = np.ravel(
        [[lattice.highest for lattice in lattices] - origin, origin - [lattice.lowest for lattice in lattices]]
    )
    room = np.maximum(room / np.tile(steps, 2), 0)
    integer_indices = np.flatnonzero(np.tile(is_rounded, 2))
    room[integer_indices] = room[integer_indices].round()
    counts = cp.Variable(2 * value_count, integer=(integer_indices,), bounds=[np.zeros(len(room)), room])
    variables = cp.hstack([counts, cp.Variable(node_count - value_count)]) if node_count > value_count else counts
    constraint = (diags_array(1 / row_scales) @ matrix) @ variables <= slacks / row_scales
    problem = cp.Problem(cp.Minimize(cp.sum(counts)), [constraint])
    # SciPy's `milp` is not used: its copy of HiGHS prints debug lines on standard output, where the table goes.
    with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
        problem.solve(cp.HIGHS, **_SOLVER_OPTIONS)
    if counts.value is None:
        return IntegerProgramResult(None, problem.status == cp.INFEASIBLE)
    moves = steps * (counts.value[:value_count] - counts.value[value_count:])
    return IntegerProgramResult(origin + moves.reshape(origin.shape))
