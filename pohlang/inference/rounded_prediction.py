"""Rounds the values of query rows, keeping their hard rules and row bounds."""

import numpy as np

from pohlang.inference.fitted_target import FittedTarget
from pohlang.inference.free_part import FreePartSolution
from pohlang.inference.joint_problem import JointProblem
from pohlang.numerics.types import Floats
from pohlang.rounding.grid import Grid
from pohlang.rounding.lattice import DivergentClosure, TargetLattice, round_limits_inward

_MAX_SINGLE_EXCLUSIONS = 50  # after as many divergent cycles, each further one excludes half of the rows


def round_trend(target: FittedTarget, values: Floats) -> Floats:
    """Round the `values` of a target without a free part, which has no constraints."""
    assert target.statement.rounding
    grid = Grid.from_statement(target.statement.rounding)
    grid.require_resolution(values, target.statement.rounding)
    rounded = grid.round_to_nearest(values)
    return np.maximum(rounded, grid.min_positive_value) if target.scaler.kind == "log" else rounded


def round_free_part(target: FittedTarget, solution: FreePartSolution, problem: JointProblem) -> FreePartSolution:
    """Return `solution` on the grid. A row that no grid value fits becomes infeasible."""
    assert target.statement.rounding
    grid, is_logarithmic = Grid.from_statement(target.statement.rounding), target.scaler.kind == "log"
    grid.require_resolution(solution.values, target.statement.rounding)
    limits = solution.intervals.resolve_limits()
    lower, upper = round_limits_inward(limits.lower[0], limits.upper[0], grid, is_logarithmic)
    rows = np.flatnonzero(~solution.is_infeasible & (lower <= upper) & np.isfinite(solution.values[0]))
    values, cycle_count = np.full(solution.values.shape, np.nan), 0
    while len(rows):
        try:
            lattice = TargetLattice(problem.lower_hard_rules(rows), lower[rows], upper[rows], grid, is_logarithmic)
            if not (has_conflict := lattice.find_conflicts()).any():
                values[0, rows] = lattice.round_values(solution.values[0, rows])
                break
            rows = rows[:1] if has_conflict.all() else rows[~has_conflict]
        except DivergentClosure as error:
            cycle_count += 1
            rows = np.delete(rows, error.row) if cycle_count <= _MAX_SINGLE_EXCLUSIONS else rows[: len(rows) // 2]
    is_infeasible = solution.is_infeasible | (np.isnan(values[0]) & np.isfinite(solution.values[0]))
    return solution._replace(values=values, is_infeasible=is_infeasible)


def explain_rounding_infeasibility(target: FittedTarget, solution: FreePartSolution, row: int) -> str | None:
    """Describe the interval of `row` if it is not empty, but has no grid value."""
    if not target.statement.rounding:
        return None
    grid, limits = Grid.from_statement(target.statement.rounding), solution.intervals.resolve_limits()
    low, high = limits.lower[0, row : row + 1], limits.upper[0, row : row + 1]
    grid_low, grid_high = round_limits_inward(low, high, grid, target.scaler.kind == "log")
    if limits.is_empty[row] or grid_low[0] <= grid_high[0]:
        return None
    return f"it must be between {low[0]:,.10g} and {high[0]:,.10g}, and no value there is {grid.describe()}"
