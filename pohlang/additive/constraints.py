"""Shape constraints as a polyhedral cone of coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pohlang.additive.basis import AdditiveBasis
from pohlang.additive.column_basis import ColumnBasis
from pohlang.numerics.types import Floats, Ints

MIN_SLACK = 1e-10  # exceeds the rounding error of evaluating a model, so rounding cannot reverse a slope


@dataclass(frozen=True)
class ShapeCone:
    """The coefficients w with `rows`·w + `incidence`·a ≥ 0, where a[k] is the minimum of group k of `candidates`·w.

    A row is a curve's slope on one interval, or its change of slope at one knot. A group holds one surface's slopes
    on one coarse interval, at each node of the surface's other column.
    """

    rows: sparse.csr_array
    incidence: sparse.csr_array
    candidates: sparse.csr_array
    group_starts: Ints
    interior_point: Floats  # has positive slack in every row

    @classmethod
    def from_signs(cls, signs: Ints) -> ShapeCone:
        """The cone signs[j] · w[j] ≥ 0, for a linear predictor. A sign of 0 leaves w[j] unconstrained."""
        rows = sparse.diags_array(signs.astype(np.float64), format="csr")[np.flatnonzero(signs)]
        incidence, candidates = sparse.csr_array((rows.shape[0], 0)), sparse.csr_array((0, len(signs)))
        return cls(rows, incidence, candidates, np.empty(0, np.intp), signs.astype(np.float64))

    @cached_property
    def candidate_groups(self) -> Ints:
        return np.repeat(np.arange(len(self.group_starts)), np.diff(self.group_starts, append=self.candidates.shape[0]))

    def build_inequalities(self) -> sparse.csr_array:
        """Return G such that w is in the cone if and only if G·[w, a] ≥ 0 for some auxiliary variables a."""
        membership = sparse.eye_array(len(self.group_starts), format="csr")[self.candidate_groups]
        return sparse.block_array([[self.rows, self.incidence], [self.candidates, -membership]], format="csr")

    def compute_slack(self, coefficients: Floats) -> Floats:
        minima = np.minimum.reduceat(self.candidates @ coefficients, self.group_starts)
        return self.rows @ coefficients + self.incidence @ minima

    def restore_feasibility(self, coefficients: Floats) -> Floats:
        """Add the smallest multiple of `interior_point` that removes every violation. For small violations."""
        steps = (MIN_SLACK - self.compute_slack(coefficients)) / self.compute_slack(self.interior_point)
        return coefficients + steps.max(initial=0) * self.interior_point

    def compute_dual_vector(self, multipliers: Floats) -> Floats:
        """Return y with y·w ≥ 0 on the whole cone, from positive multipliers of `build_inequalities`.

        Each group's multipliers are rescaled so that its auxiliary variable cancels exactly.
        """
        row_multipliers, candidate_multipliers = np.split(multipliers, [self.rows.shape[0]])
        scales = (self.incidence.T @ row_multipliers) / np.add.reduceat(candidate_multipliers, self.group_starts)
        return self.rows.T @ row_multipliers + self.candidates.T @ (
            candidate_multipliers * scales[self.candidate_groups]
        )


def build_shape_cone(basis: AdditiveBasis) -> ShapeCone:
    """Build the necessary and sufficient conditions for every column's direction and curvature."""
    layout = basis.layout
    empty = sparse.csr_array((0, basis.coefficient_count))
    rows, candidates = [empty], [empty]
    group_sizes: list[int] = []
    incidence_entries: list[tuple[int, int]] = []
    interior_point = np.zeros(basis.coefficient_count)
    row_count = 0
    for index, column in enumerate(basis.columns):
        if not column.direction and not column.curvature:
            continue
        differences = _build_difference_matrix(column)
        knot_transform = basis.transform[layout.get_term_slice(index)][:-1]
        rows.append(sparse.csr_array(differences) @ knot_transform)
        _set_interior_coefficients(basis, index, knot_transform, interior_point)
        for term_index, pair in enumerate(layout.pairs, len(basis.columns)):
            if index not in pair:
                continue
            nodes = np.arange(*layout.offsets[term_index : term_index + 2]).reshape(layout.get_grid_shape(pair))
            nodes = (nodes if index == pair[0] else nodes.T)[:-1]
            if not basis.columns[pair[index == pair[0]]].encoding.is_categorical:
                nodes = nodes[:, :-1]  # the slope at the missing node is 0, the mean of the slopes at the knots
            positions = column.encoding.coarse_positions[:-1]
            coarse_widths = np.diff(np.interp(np.arange(len(nodes)), positions[1:-1], column.warp[1:-1]))
            scales = np.repeat(column.direction / coarse_widths, nodes.shape[1])
            changes = basis.transform[nodes[1:].ravel()] - basis.transform[nodes[:-1].ravel()]
            candidates.append(sparse.diags_array(scales) @ changes)
            incidence_entries += [
                (row_count + interval, len(group_sizes) + int(positions[interval]))
                for interval in np.flatnonzero(np.diff(positions)).tolist()
            ]
            group_sizes += [nodes.shape[1]] * len(coarse_widths)
        row_count += len(differences)
    coordinates = np.array(incidence_entries, dtype=np.intp).reshape(-1, 2).T
    incidence = sparse.csr_array((np.ones(coordinates.shape[1]), tuple(coordinates)), (row_count, len(group_sizes)))
    return ShapeCone(
        sparse.vstack(rows, format="csr"),
        incidence,
        sparse.vstack(candidates, format="csr"),
        np.cumsum([0, *group_sizes])[:-1],
        interior_point,
    )


def _build_difference_matrix(column: ColumnBasis) -> Floats:
    """Return the (constraints, knots) matrix whose product with the knot values must be nonnegative."""
    differences = np.diff(np.eye(len(column.warp)), axis=0)
    slopes = column.direction * differences / np.diff(column.warp)[:, None]
    if not column.curvature:
        return slopes
    slope_changes = column.curvature * np.diff(differences / np.diff(column.encoding.nodes)[:, None], axis=0)
    slope_changes /= abs(slope_changes).max(axis=1, keepdims=True)
    if not column.direction:
        return slope_changes
    # The slopes are ordered, so the direction needs to hold only on the interval where the curve is flattest.
    return np.vstack([slope_changes, slopes[0 if column.direction == column.curvature else -1]])


def _set_interior_coefficients(
    basis: AdditiveBasis, index: int, knot_transform: sparse.csr_array, interior_point: Floats
) -> None:
    """Overwrite column `index`'s entries of `interior_point` with a curve that has its shape strictly."""
    column = basis.columns[index]
    blocks = [block for block in basis.blocks if block.term_index == index and block.group != "missing"]
    coefficients = slice(blocks[0].coefficients.start, blocks[-1].coefficients.stop)
    if not column.curvature:
        interior_point[coefficients.start] = column.direction
        return
    # The curve spans all knot values up to a constant, so unit slack in every row is attainable.
    differences = _build_difference_matrix(column) @ knot_transform[:, coefficients].toarray()
    interior_point[coefficients] = np.linalg.lstsq(differences, np.ones(len(differences)), rcond=1e-15)[0]
