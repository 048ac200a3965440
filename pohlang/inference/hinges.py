"""Sums of hinge losses in one scalar for each row, with exact minimization by a search over breakpoints."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pohlang.numerics.csr import gather_segments, group_indices_by_key, sizes_to_indptr
from pohlang.numerics.segmented_sort import split_by_nnz
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map

_CHUNK_ENTRY_COUNT = 1 << 16
_MAX_INTERPOLATION_STEPS = 7
_INVERSE_GOLDEN_RATIO = 0.6180339887498949


class Hinges(NamedTuple):
    """Entry k penalizes row `rows[k]` for violating each of `breakpoints[begins[k]:ends[k]] + shifts[k]`.

    Each such range is sorted, and entries share ranges, so no pair of rows is enumerated. A violation, or its square,
    costs `weights[k]`. The entry also has the linear term −`slope_offsets[k]` · `weights[k]` · x. Only the sum of a
    row's entries has to be convex.
    """

    breakpoints: Floats
    rows: Ints
    begins: Ints
    ends: Ints
    slope_offsets: Ints
    shifts: Floats
    is_lower_limit: Bools
    weights: Floats
    is_squared: Bools


def build_absolute_error_hinges(labels: Floats, weights: Floats) -> Hinges:
    """Express `weights` · |x − `labels`| as two hinges for each row with a positive weight."""
    rows = np.tile(np.flatnonzero(weights), 2)
    is_lower_limit, shifts = np.arange(len(rows)) < len(rows) // 2, np.zeros(len(rows))
    return Hinges(labels, rows, rows, rows + 1, 0 * rows, shifts, is_lower_limit, weights[rows], shifts > 0)


@dataclass(frozen=True, eq=False)
class HingeSums:
    """Row r's cost is the sum of the entries `entry_indices[indptr[r]:indptr[r + 1]]` of `hinges`."""

    indptr: Ints
    entry_indices: Ints
    hinges: Hinges
    prefix_sums: Floats  # of the breakpoints, if any entry is squared

    @classmethod
    def from_hinges(cls, parts: Iterable[Hinges], row_count: int) -> HingeSums:
        all_parts = [build_absolute_error_hinges(np.zeros(0), np.zeros(0)), *parts]  # `parts` may be empty
        offsets = sizes_to_indptr(np.array([len(part.breakpoints) for part in all_parts]))[:-1]
        shifted_parts = [
            part._replace(begins=part.begins + offset, ends=part.ends + offset)
            for part, offset in zip(all_parts, offsets, strict=True)
        ]
        hinges = Hinges(*map(np.concatenate, zip(*shifted_parts, strict=True)))
        prefix_sums = np.append(0.0, np.cumsum(hinges.breakpoints if hinges.is_squared.any() else []))
        indptr, entry_indices = group_indices_by_key(hinges.rows.astype(np.int32), row_count)
        return cls(indptr, entry_indices, hinges, prefix_sums)

    @cached_property
    def entry_counts(self) -> Ints:
        return np.diff(self.indptr)

    @cached_property
    def total_weights(self) -> Floats:
        """For each row, the sum of the absolute weights of its breakpoints."""
        hinges, row_count = self.hinges, len(self.entry_counts)
        weights = (abs(hinges.weights) * (hinges.ends - hinges.begins))[self.entry_indices]
        return np.bincount(np.repeat(np.arange(row_count), self.entry_counts), weights, row_count).astype(float)

    def select_rows(self, rows: Ints) -> HingeSums:
        entry_indices = gather_segments(self.indptr, self.entry_indices, rows.astype(np.int64))
        return HingeSums(sizes_to_indptr(self.entry_counts[rows]), entry_indices, self.hinges, self.prefix_sums)

    def compute_cost_changes(self, start_values: Floats, values: Floats) -> Floats:
        """Return each row's cost at `values` minus its cost at `start_values`."""
        hinges = self.hinges
        arrays = self.indptr, self.entry_indices, self._prefix_moments, hinges.breakpoints, *hinges[2:]
        return _compute_costs(np.ascontiguousarray(values), *arrays) - _compute_costs(start_values, *arrays)

    @cached_property
    def _prefix_moments(self) -> Floats:
        """The prefix sums of the breakpoints and of their squares."""
        breakpoints = np.append(0.0, self.hinges.breakpoints)
        return np.cumsum([breakpoints, breakpoints**2], axis=1)

    def compute_argmin(
        self,
        rows: Ints,
        quadratic: Floats,
        linear: Floats,
        logistic_weights: Floats | None = None,
        log_normalizers: Floats | None = None,
    ) -> Floats:
        """Minimize quadratic · x² − 2 · linear · x + hinges + a logistic term. All arguments are parallel to `rows`.

        The logistic term's derivative is `logistic_weights` times sigmoid(x), or times exp(x − `log_normalizers`).
        """
        weights = np.zeros(len(rows)) if logistic_weights is None else logistic_weights
        normalizers = np.full(len(rows), np.nan) if log_normalizers is None else log_normalizers
        minimizers, entry_counts = linear / quadratic, self.entry_counts[rows]
        searched = np.flatnonzero((entry_counts > 0) | (weights > 0))
        if len(self.entry_indices):  # rows that share breakpoints become adjacent, for cache locality
            searched = searched[np.argsort(self.entry_indices.take(self.indptr[rows[searched]], mode="clip"))]
        shared_arrays = self.indptr, self.entry_indices, self.prefix_sums, self.hinges.breakpoints, *self.hinges[2:]

        def search_chunk(bounds: tuple[int, int]) -> None:
            chunk = searched[slice(*bounds)]
            row_arrays = (array[chunk] for array in (rows, quadratic, linear, weights, normalizers))
            minimizers[chunk] = _search_breakpoints(*row_arrays, *shared_arrays)

        if len(searched):
            parallel_map(search_chunk, split_by_nnz(sizes_to_indptr(entry_counts[searched] + 1), _CHUNK_ENTRY_COUNT))
        return minimizers


@kernel
def _compute_probability(x: float, log_normalizer: float) -> tuple[float, float]:
    """Return the probability and its derivative: of a sigmoid if `log_normalizer` is NaN."""
    if np.isnan(log_normalizer):
        probability = 1 / (1 + np.exp(-x))
        return probability, probability * (1 - probability)
    probability = min(np.exp(x - log_normalizer), 1.0)
    return probability, probability * (probability < 1)


@kernel
def _find_root(slope: float, intercept: float, logistic_weight: float, log_normalizer: float) -> float:
    """Solve slope · x + intercept + logistic_weight · probability(x) = 0 by safeguarded Newton iteration."""
    low, high = -(intercept + logistic_weight) / slope, -intercept / slope
    x = min(max(0.0, low), high)
    for _ in range(200 if low < high else 0):
        probability, derivative = _compute_probability(x, log_normalizer)
        residual = slope * x + intercept + logistic_weight * probability
        low, high = (x, high) if residual < 0 else (low, x)
        step = residual / (slope + logistic_weight * derivative)
        if min(abs(step), high - low) <= 1e-14 * (1 + abs(x)):
            break
        x = x - step if low < x - step < high else (low + high) / 2
    return x


@kernel
def _bisect_breakpoints(breakpoints: Floats, begin: int, end: int, shift: float, x: float, skips_ties: bool) -> int:
    while begin < end:
        middle = (begin + end) >> 1
        shifted = breakpoints[np.uint64(middle)] + shift
        is_below = (shifted < x) | (skips_ties & (shifted == x))
        begin, end = (middle + 1, end) if is_below else (begin, middle)
    return begin


@kernel
def _compute_costs(
    values: Floats,
    indptr: Ints,
    entry_indices: Ints,
    prefix_moments: Floats,
    breakpoints: Floats,
    begins: Ints,
    ends: Ints,
    slope_offsets: Ints,
    shifts: Floats,
    is_lower_limit: Bools,
    weights: Floats,
    is_squared: Bools,
) -> Floats:
    costs = np.zeros(len(values))
    for row, x in enumerate(values):
        for entry in entry_indices[indptr[row] : indptr[row + 1]]:
            split = _bisect_breakpoints(breakpoints, begins[entry], ends[entry], shifts[entry], x, False)
            begin, end = (split, ends[entry]) if is_lower_limit[entry] else (begins[entry], split)
            unshifted, first_moment = x - shifts[entry], prefix_moments[0, end] - prefix_moments[0, begin]
            if is_squared[entry]:
                second_moment = prefix_moments[1, end] - prefix_moments[1, begin]
                cost = ((end - begin) * unshifted - 2 * first_moment) * unshifted + second_moment
            else:
                cost = abs((end - begin) * unshifted - first_moment) - slope_offsets[entry] * x
            costs[row] += weights[entry] * cost
    return costs


@kernel
def _search_breakpoints(
    rows: Ints,
    quadratic: Floats,
    linear: Floats,
    logistic_weights: Floats,
    log_normalizers: Floats,
    indptr: Ints,
    entry_indices: Ints,
    prefix_sums: Floats,
    breakpoints: Floats,
    begins: Ints,
    ends: Ints,
    slope_offsets: Ints,
    shifts: Floats,
    is_lower_limit: Bools,
    weights: Floats,
    is_squared: Bools,
) -> Floats:
    """Shrink a bracket until the derivative changes sign at a breakpoint, or the bracket contains no breakpoint.

    A function with many small breakpoints is nearly smooth, so the first trial points alternate between steps that
    overshoot the root and secant steps. Later ones are breakpoints, chosen like quickselect's pivots.
    """
    minimizers = np.empty(len(rows))
    for index in range(len(rows)):
        entries = entry_indices[indptr[rows[index]] : indptr[rows[index] + 1]]
        left, right = begins[entries], ends[entries]  # each entry's breakpoints inside the bracket
        tie_begins, tie_ends, remaining_count = left.copy(), left.copy(), int(right.sum() - left.sum())
        low, high, derivative_at_low, derivative_at_high = -np.inf, np.inf, 0.0, 0.0
        x, trial_count = linear[index] / quadratic[index], 0
        while True:
            # The right derivative at x is slope · x + intercept, and the left derivative is smaller by `jump`.
            slope, intercept, jump, count_below, count_above = 2 * quadratic[index], -2 * linear[index], 0.0, 0, 0
            hinge_derivative = hinge_magnitude = 0.0
            for k, entry in enumerate(entries):
                shift, weight = shifts[entry], weights[entry]
                tie_begins[k] = tie_ends[k] = _bisect_breakpoints(breakpoints, left[k], right[k], shift, x, False)
                if tie_begins[k] < right[k] and breakpoints[tie_begins[k]] + shift == x:
                    tie_ends[k] = _bisect_breakpoints(breakpoints, tie_begins[k], right[k], shift, x, True)
                count_below += tie_begins[k] - left[k]
                count_above += right[k] - tie_ends[k]
                begin, end = (tie_ends[k], ends[entry]) if is_lower_limit[entry] else (begins[entry], tie_ends[k])
                if is_squared[entry]:
                    slope += 2 * weight * (end - begin)
                    intercept -= 2 * weight * (prefix_sums[end] - prefix_sums[begin] + (end - begin) * shift)
                else:
                    signed_count = begin - end if is_lower_limit[entry] else end - begin
                    entry_derivative = weight * (signed_count - slope_offsets[entry])
                    hinge_derivative += entry_derivative
                    hinge_magnitude += abs(entry_derivative)
                    jump += weight * (tie_ends[k] - tie_begins[k])
            if abs(hinge_derivative) > 1e-14 * hinge_magnitude:  # a tiny `quadratic` would amplify cancellation error
                intercept += hinge_derivative
            if not remaining_count:
                x = min(max(_find_root(slope, intercept, logistic_weights[index], log_normalizers[index]), low), high)
                break
            derivative = slope * x + intercept
            if logistic_weights[index]:
                derivative += logistic_weights[index] * _compute_probability(x, log_normalizers[index])[0]
            if derivative < 0:
                low, derivative_at_low, remaining_count = x, derivative, count_above
                left, tie_ends = tie_ends, left
            elif derivative > jump:
                high, derivative_at_high, remaining_count = x, derivative - jump, count_below
                right, tie_begins = tie_begins, right
            else:
                break
            trial_count += 1
            if trial_count % 2:
                x -= derivative / (2 * quadratic[index]) + np.sign(derivative) * 1e-12
            else:
                x = low - derivative_at_low * (high - low) / (derivative_at_high - derivative_at_low)
            if trial_count > _MAX_INTERPOLATION_STEPS or remaining_count < 3 or not low < x < high:
                pivot_offset = int(remaining_count * (0.25 + trial_count * _INVERSE_GOLDEN_RATIO % 1 / 2))
                for k, entry in enumerate(entries):
                    if 0 <= pivot_offset < right[k] - left[k]:
                        x = breakpoints[left[k] + pivot_offset] + shifts[entry]
                    pivot_offset -= right[k] - left[k]
        minimizers[index] = x
    return minimizers
