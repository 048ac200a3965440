"""The bounds of a group of linked targets, in the columns' units: limits on rows, and linear inequalities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.bounds import convert_to_linear_bounds
from pohlang.data import Dataset
from pohlang.data.bound_expansion import ExpandedBound, expand_bound
from pohlang.numerics.types import Floats, Ints
from pohlang.rounding.lattice import TargetLattice

# Relative to the sum of an inequality's absolute terms: the floating-point error of evaluating it.
_ROW_TOLERANCE, _TOTAL_TOLERANCE = 1e-15, 1e-13


@dataclass(frozen=True, eq=False)
class RoundingConstraints:
    """Each inequality is `constant + sum(coefficient * value) <= 0`.

    The variables are the targets' values, concatenated. The nonzero coefficients are sorted by variable.
    """

    variables: Ints
    inequalities: Ints
    coefficients: Floats
    constants: Floats  # one per inequality, like `relative_tolerances`
    relative_tolerances: Floats
    bounds: Sequence[ExpandedBound]  # the sources of the inequalities, in order

    def sum_by_inequality(self, entries: Floats) -> Floats:
        return np.bincount(self.inequalities, entries, len(self.constants)).astype(float)

    def compute_excess(self, values: Floats) -> Floats:
        """Return each inequality's left side, less the floating-point error. It is violated if that is positive."""
        terms = self.coefficients * values[self.variables]
        errors = self.relative_tolerances * (abs(self.constants) + self.sum_by_inequality(abs(terms)))
        return self.constants + self.sum_by_inequality(terms) - errors

    def compute_unavoidable_excess(self, lattices: Sequence[TargetLattice]) -> Floats:
        """Return the least excess of each inequality on its own, or 0 if some values of `lattices` satisfy it."""
        lowest, highest = np.ravel([part.lowest for part in lattices]), np.ravel([part.highest for part in lattices])
        terms = self.coefficients * np.where(self.coefficients > 0, lowest[self.variables], highest[self.variables])
        min_excess = self.constants + self.sum_by_inequality(terms)
        return np.where(min_excess > 1e-10 * abs(self.constants) + 1e-12, min_excess, 0.0)

    def merge_variables(self, representatives: Ints) -> RoundingConstraints:
        """Return the system in which each variable's coefficients are added to those of its representative."""
        inequality_count = len(self.constants)
        keys = representatives[self.variables] * inequality_count + self.inequalities
        keys, key_indices = np.unique(keys, return_inverse=True)
        coefficients = np.bincount(key_indices, self.coefficients).astype(float)
        is_nonzero = abs(coefficients) > _TOTAL_TOLERANCE * np.bincount(key_indices, abs(self.coefficients))
        variables, inequalities = np.divmod(keys[is_nonzero], inequality_count)
        return replace(self, variables=variables, inequalities=inequalities, coefficients=coefficients[is_nonzero])

    def locate_inequality(self, index: int) -> tuple[ExpandedBound, int]:
        """Return the bound of the inequality `index`, and the index of its group."""
        for bound in self.bounds:
            if index < len(bound.first_rows):
                return bound, index
            index -= len(bound.first_rows)
        raise IndexError(index)


class GroupBounds(NamedTuple):
    lower: Floats  # targets × rows
    upper: Floats
    system: RoundingConstraints


def expand_group_bounds(targets: Sequence[typed_ast.TargetDefinition], dataset: Dataset) -> GroupBounds:
    names, row_count = [target.name for target in targets], len(dataset)
    lower, upper = np.full((len(names), row_count), -np.inf), np.full((len(names), row_count), np.inf)
    statements = dict.fromkeys(
        linear_bound
        for target in targets
        for bound in target.bounds
        for linear_bound in convert_to_linear_bounds(bound, target.name)
    )
    bounds, tolerances = [], [np.empty(0)]
    constants: list[Floats] = [np.empty(0)]
    entries: list[tuple[Ints, Ints, Floats]] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for statement in statements:
        expanded = expand_bound(statement, dataset)
        form, first_index = expanded.compute_excess(), sum(map(len, constants))
        is_row_limit = not statement.is_total and len(statement.targets) == 1
        for name, coefficients in form.coefficients.items():
            index, rows = names.index(name), np.flatnonzero(coefficients)
            if is_row_limit:
                limits, is_upper = -form.constants[expanded.groups[rows]] / coefficients[rows], coefficients[rows] > 0
                upper[index, rows] = np.minimum(upper[index, rows], np.where(is_upper, limits, np.inf))
                lower[index, rows] = np.maximum(lower[index, rows], np.where(is_upper, -np.inf, limits))
            else:
                entries.append((index * row_count + rows, first_index + expanded.groups[rows], coefficients[rows]))
        if not is_row_limit:
            bounds.append(expanded)
            constants.append(form.constants)
            tolerances.append(np.full(len(form.constants), _TOTAL_TOLERANCE if statement.is_total else _ROW_TOLERANCE))
    variables, inequalities, coefficients = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(variables, kind="stable")
    system = RoundingConstraints(
        variables[order],
        inequalities[order],
        coefficients[order],
        np.concatenate(constants),
        np.concatenate(tolerances),
        bounds,
    )
    return GroupBounds(lower, upper, system)
