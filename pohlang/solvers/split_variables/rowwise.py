"""Split variables with one entry for each value that a term covers."""

import numpy as np

from pohlang.ir.separable import RowwiseTerm
from pohlang.ir.simplex import SimplexConstraint, project_onto_simplex
from pohlang.ir.term import ZERO_NODE, ActiveEqualities
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.split_variables.base import SeparableSplitVariables, SplitVariables


class RowSplitVariables(SplitVariables):
    term: RowwiseTerm

    def __init__(self, term: RowwiseTerm) -> None:
        self.term = term
        self.row_weights = term.get_row_mask().astype(float)
        self._rows = np.flatnonzero(self.row_weights)
        self.prox_input, self.z = np.zeros((2, len(self._rows)))

    def _scatter_to_rows(self, entries: Floats) -> Floats:
        by_row = np.zeros(len(self.row_weights))
        by_row[self._rows] = entries
        return by_row

    def _compute_weighted_u(self) -> Floats:
        return self.get_penalty_weights() * self.u

    def update_z_and_u(self, x: Floats, alpha: float) -> float:
        residual, weights = x[self._rows] - self.z, self.get_penalty_weights()
        self.prox_input += alpha * residual
        self.z = self.term.apply_prox(self.prox_input, self._rows, self.rho * weights)
        self.x_update_rhs = self._scatter_to_rows(weights * (2 * self.z - self.prox_input))
        return dot(residual, weights * residual)

    def compute_duals(self) -> Floats:
        return self._scatter_to_rows(self.rho * self._compute_weighted_u())

    def compute_conjugate(self) -> float:
        values = np.broadcast_to(self._scatter_to_rows(self.z), (self.term.output_index + 1, len(self.row_weights)))
        return self.rho * dot(self._compute_weighted_u(), self.z) - self.term.compute_cost(values)

    def find_active_equalities(self, tolerance: float) -> list[ActiveEqualities]:
        rows, targets = self._rows, np.full(len(self._rows), np.nan)
        for breakpoints in self.term.get_breakpoints():
            targets = np.where(abs(self.z - breakpoints[rows]) <= tolerance, breakpoints[rows], targets)
        is_active = ~np.isnan(targets)
        return [
            ActiveEqualities(
                rows[is_active].astype(np.int32), np.full(is_active.sum(), ZERO_NODE, np.int32), targets[is_active]
            )
        ]


class SeparableRowSplitVariables(RowSplitVariables, SeparableSplitVariables):
    """For a term whose proximal operator is elementwise."""

    def __init__(self, term: RowwiseTerm) -> None:
        super().__init__(term)
        self.rho_factors = np.ones(len(self._rows))
        self.weight_fractions = self.rho_factors / len(self._rows)
        self._previous_iterate: Floats | float = 0.0

    def get_penalty_weights(self) -> Floats:
        return self.rho_factors

    def set_rho_factors(self, rho_factors: Floats) -> None:
        self.x_update_rhs += self._scatter_to_rows((rho_factors - self.rho_factors) * self.z)
        self.prox_input = self.z + self._compute_weighted_u() / rho_factors
        self.rho_factors, self.row_weights = rho_factors, self._scatter_to_rows(rho_factors)

    def measure_iterate_change(self) -> Floats:
        previous, self._previous_iterate = self._previous_iterate, np.stack((self._compute_weighted_u(), self.z))
        return (self._previous_iterate - previous) ** 2


class SimplexSplitVariables(SplitVariables):
    """Here x and the duals have the shape outputs × rows, and z and u are flattened from it."""

    term: SimplexConstraint

    def __init__(self, term: SimplexConstraint, row_count: int) -> None:
        self.term = term
        self.row_weights = np.ones((len(term.lower_bounds), row_count))
        self.prox_input, self.z = np.zeros((2, self.row_weights.size))

    def update_z_and_u(self, x: Floats, alpha: float) -> float:
        residual = x.ravel() - self.z
        self.prox_input += alpha * residual
        self.z = project_onto_simplex(self.prox_input.reshape(x.shape), self.term.lower_bounds).ravel()
        self.x_update_rhs = (2 * self.z - self.prox_input).reshape(x.shape)
        return dot(residual, residual)

    def compute_duals(self) -> Floats:
        return self.rho * self.u.reshape(self.row_weights.shape)

    def compute_conjugate(self) -> float:
        return dot(self.compute_duals(), self.z)

    def find_active_equalities(self, tolerance: float) -> list[ActiveEqualities]:
        bounds = np.broadcast_to(self.term.lower_bounds, self.row_weights.shape).ravel()
        active = np.flatnonzero(self.z - bounds <= tolerance).astype(np.int32)
        return [ActiveEqualities(active, np.full(len(active), ZERO_NODE, np.int32), bounds[active])]
