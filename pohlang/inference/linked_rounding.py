"""Rounds linked targets together on the query rows. Arrays of values have the shape targets × query rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.inference.context import PredictionContext
from pohlang.inference.fitted_target import FittedTarget
from pohlang.inference.free_part import FreePartSolution
from pohlang.inference.joint_problem import JointProblem
from pohlang.numerics.types import Floats, Ints
from pohlang.rounding.grid import Grid
from pohlang.rounding.integer_program import solve_integer_program
from pohlang.rounding.lattice import DivergentClosure, TargetLattice
from pohlang.rounding.linear_system import RoundingConstraints, expand_group_bounds
from pohlang.rounding.local_search import repair_inequalities

_MAX_SEARCH_COUNT = 200  # the rows that are undecided after as many searches count as infeasible


class LinkedRounder:
    def __init__(
        self,
        targets: Sequence[FittedTarget],
        problems: Sequence[JointProblem],
        solutions: Sequence[FreePartSolution],
        links: Sequence[typed_ast.LinearBound],
        context: PredictionContext,
    ) -> None:
        self._targets, self._problems, self._row_count = targets, problems, len(context.query)
        self._limits = [solution.intervals.resolve_limits() for solution in solutions]
        statements = [replace(target.statement, bounds=tuple(links)) for target in targets]
        self._system = expand_group_bounds(statements, context.query).system

    def round_values(self, optimum: Floats) -> Floats:
        """Return values near `optimum` that satisfy the grids and the links, with NaN in the rows that have none."""
        values, accepted_rows = np.full(optimum.shape, np.nan), np.zeros(0, np.int64)
        pending = [self._drop_unattainable_rows(np.flatnonzero(~np.isnan(optimum[0])))]
        for _ in range(_MAX_SEARCH_COUNT):
            if not pending or not len(candidates := pending.pop(0)):
                break
            rows = np.union1d(accepted_rows, candidates).astype(np.int64)
            if (rounded := self._search_values(rows, optimum[:, rows])) is not None:
                values[:, rows], accepted_rows = rounded, rows
            elif len(candidates) > 1:
                pending += np.array_split(candidates, 2)
        return values

    def _drop_unattainable_rows(self, rows: Ints) -> Ints:
        """Return `rows` without those in which one link fails even at the extreme grid values."""
        lattices, system = self._build_lattices(rows, includes_orders=False), self._restrict_system(rows)
        is_unattainable = system.compute_unavoidable_excess(lattices) > 0
        return np.delete(rows, system.variables[is_unattainable[system.inequalities]] % max(len(rows), 1))

    def _build_lattices(self, rows: Ints, includes_orders: bool) -> list[TargetLattice]:
        return [
            TargetLattice(
                problem.lower_hard_rules(rows) if includes_orders else [],
                limits.lower[0, rows],
                limits.upper[0, rows],
                Grid.from_statement(target.statement.rounding) if target.statement.rounding else None,
                target.scaler.kind == "log",
            )
            for target, problem, limits in zip(self._targets, self._problems, self._limits, strict=True)
        ]

    def _restrict_system(self, rows: Ints) -> RoundingConstraints:
        system, positions = self._system, np.full(self._row_count, -1)
        positions[rows] = np.arange(len(rows))
        target_indices, entry_rows = np.divmod(system.variables, self._row_count)
        entries = np.flatnonzero(positions[entry_rows] >= 0)
        kept, inequalities = np.unique(system.inequalities[entries], return_inverse=True)
        variables = (target_indices * len(rows) + positions[entry_rows])[entries]
        return RoundingConstraints(
            variables,
            inequalities,
            system.coefficients[entries],
            system.constants[kept],
            system.relative_tolerances[kept],
            (),
        )

    def _search_values(self, rows: Ints, optimum: Floats) -> Floats | None:
        """Return feasible values for all of `rows`, or None if neither search finds any."""
        system = self._restrict_system(rows)
        units = [
            target.scaler.scale * (row if target.scaler.kind == "log" else np.ones(len(row)))
            for target, row in zip(self._targets, optimum, strict=True)
        ]
        weights = 1 / np.square(units)
        try:
            lattices = self._build_lattices(rows, includes_orders=True)
            start = np.stack([lattice.round_values(row) for lattice, row in zip(lattices, optimum, strict=True)])
            if (values := repair_inequalities(system, lattices, start, optimum, weights)) is not None:
                return values
            if (values := solve_integer_program(system, lattices, start).values) is None:
                return None
            snapped = [
                lattice.round_values(row) if lattice.grid else lattice.compute_closure(row, 1)
                for lattice, row in zip(lattices, values, strict=True)
            ]
            return repair_inequalities(system, lattices, np.stack(snapped), optimum, weights)
        except DivergentClosure:
            return None
