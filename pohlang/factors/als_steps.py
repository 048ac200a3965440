"""The ALS half-step of `mf`: each row's ridge regression on the column parameters."""

import numpy as np

from pohlang.factors.observations import Observations
from pohlang.factors.transforms import MatrixTransform
from pohlang.numerics.dense import compute_gram, compute_pseudo_inverse, multiply_tall
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.sparse_low_rank import split_rows_by_work
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import fastmath_kernel
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.row_prefetch import ROW_PREFETCH_DISTANCE, prefetch_row

GATHER_BATCH_SIZE = 224  # observations


class ExplicitAlsStep:
    """Each row's ridge regression on the columns that it observes."""

    def __init__(self, observations: Observations, transform: MatrixTransform | None) -> None:
        order = argsort_int32(observations.first)
        self.indptr, self.second, self.side = (
            observations.compute_row_indptr(),
            observations.second[order],
            observations.pair_side[order],
        )
        self.values = compute_transformed_values(observations, transform)[order].astype(np.float32)

    def solve(self, columns: Floats, prior_mean: Floats, penalties: Floats) -> tuple[Floats, float]:
        """Return the optimal row parameters for the parameters `columns`, and their squared error."""
        rows = np.empty_like(prior_mean)
        kernel_arguments = self.indptr, self.second, self.values, self.side, columns, prior_mean, penalties / 2, rows
        chunks = split_rows_by_work(self.indptr, max(20_000_000 // prior_mean.shape[1] ** 2, 100))
        return rows, sum(parallel_map(lambda chunk: _regress_rows(*chunk, *kernel_arguments), chunks))


class ImplicitAlsStep:
    """The half-step when every entry counts, so that all rows share one normal matrix."""

    def __init__(self, observations: Observations, transform: MatrixTransform) -> None:
        self.matrix = transform.build_operator(observations.average_duplicates(), np.float32)
        self.squared_norm = self.matrix.compute_squared_frobenius_norm()
        self.column_totals = (self.matrix.T @ np.ones((observations.shape[0], 1), np.float32))[:, 0]

    def solve(self, columns: Floats, prior_mean: Floats, penalties: Floats) -> tuple[Floats, float]:
        design, biases = columns.copy(), columns[:, -1:]
        design[:, -1] = 1
        normal_matrix = compute_gram(design, design)
        moments = self.matrix @ design - compute_gram(biases, design).astype(np.float32)
        rows = multiply_tall(
            moments + prior_mean * (penalties / 2).astype(np.float32),
            compute_pseudo_inverse(normal_matrix + np.diag(penalties / 2)),
        )
        shift = biases[:, 0].astype(np.float64)
        squared_norm = self.squared_norm - 2 * self.column_totals @ shift + len(rows) * shift @ shift
        return rows, float(
            squared_norm - 2 * np.trace(compute_gram(rows, moments)) + (compute_gram(rows, rows) * normal_matrix).sum()
        )


def build_als_step(observations: Observations, transform: MatrixTransform | None) -> ExplicitAlsStep | ImplicitAlsStep:
    return (
        ImplicitAlsStep(observations, transform)
        if observations.is_implicit_feedback and transform
        else ExplicitAlsStep(observations, transform)
    )


def compute_transformed_values(observations: Observations, transform: MatrixTransform | None) -> Floats:
    return (
        transform.apply(observations.values, observations.first, observations.second)
        if transform
        else observations.values
    )


@fastmath_kernel
def _regress_rows(
    start_row: int,
    stop_row: int,
    indptr: Ints,
    second: Ints,
    values: Floats,
    side: Floats,
    columns: Floats,
    prior_mean: Floats,
    ridge: Floats,
    rows: Floats,
) -> float:
    """Overwrite `rows[start_row:stop_row]` with their ridge solutions; return the squared error.

    `indptr`, `second`, `values` and `side` are the observations in CSR form. `prior_mean` and `rows` have shape
    (row_count, parameter_count), and `ridge` has one entry per parameter.
    """
    parameter_count, slope_count = prior_mean.shape[1], side.shape[1]
    rank = parameter_count - 1 - slope_count
    # The target is appended as one more regressor, so that one Gram triangle holds all the sums.
    padded_width = (parameter_count + 4) // 4 * 4
    design, normal_matrix = (
        np.zeros((padded_width, GATHER_BATCH_SIZE), np.float32),
        np.empty((padded_width, padded_width)),
    )
    moments, solution = np.empty(parameter_count), np.empty(parameter_count)
    error = 0.0
    for row in range(start_row, stop_row):
        normal_matrix[:] = 0
        for start in range(indptr[row], indptr[row + 1], GATHER_BATCH_SIZE):
            count = min(GATHER_BATCH_SIZE, indptr[row + 1] - start)
            for position in range(count):
                prefetch_row(columns, second[min(start + position + ROW_PREFETCH_DISTANCE, len(second) - 1)])
                column = np.uint32(second[start + position])
                target = values[start + position] - columns[column, rank]
                for k in range(rank):
                    design[k, position] = columns[column, k]
                design[rank, position] = 1
                for k in range(slope_count):
                    design[rank + 1 + k, position] = side[start + position, k]
                    target -= side[start + position, k] * columns[column, rank + 1 + k]
                design[parameter_count, position] = target
            padded_count = (count + 31) // 32 * 32  # zero-pad to the vector width
            design[:, count:padded_count] = 0
            _add_gram(design, padded_count, normal_matrix)
        for a in range(parameter_count):
            moments[a] = normal_matrix[parameter_count, a]
            solution[a] = moments[a] + ridge[a] * prior_mean[row, a]
            normal_matrix[a, a] += ridge[a]
        _solve_cholesky(normal_matrix, solution)
        error += normal_matrix[parameter_count, parameter_count]
        for a in range(parameter_count):
            rows[row, a] = solution[a]
            error += solution[a] * (ridge[a] * (prior_mean[row, a] - solution[a]) - moments[a])
    return error


@fastmath_kernel
def _add_gram(design: Floats, count: int, normal_matrix: Floats) -> None:
    """Add the lower triangle of design·designᵀ to `normal_matrix`, in 2 by 4 register tiles."""
    for a in range(0, len(design), 2):
        for b in range(0, a + 2, 4):
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = np.float32(0)
            for position in range(count):
                x, y = design[a, position], design[a + 1, position]
                b0, b1, b2, b3 = (
                    design[b, position],
                    design[b + 1, position],
                    design[b + 2, position],
                    design[b + 3, position],
                )
                p0, p1, p2, p3 = p0 + x * b0, p1 + x * b1, p2 + x * b2, p3 + x * b3
                q0, q1, q2, q3 = q0 + y * b0, q1 + y * b1, q2 + y * b2, q3 + y * b3
            for k, (p, q) in enumerate(((p0, q0), (p1, q1), (p2, q2), (p3, q3))):
                normal_matrix[a, b + k] += p
                normal_matrix[a + 1, b + k] += q


@fastmath_kernel
def _solve_cholesky(lower: Floats, vector: Floats) -> None:
    """Overwrite `vector` with the solution, and `lower` with its Cholesky factor (diagonal inverted).

    A pivot lost to rounding, as with no penalty and few observations, gives a solution entry of 0.
    """
    size = len(vector)
    for a in range(size):
        for b in range(a + 1):
            total = lower[a, b]
            for k in range(b):
                total -= lower[a, k] * lower[b, k]
            if b < a:
                lower[a, b] = total * lower[b, b]
            else:
                lower[a, a] = 1 / np.sqrt(total) if total > 1e-5 * lower[a, a] else 0.0
        for k in range(a):
            vector[a] -= lower[a, k] * vector[k]
        vector[a] *= lower[a, a]
    for a in range(size - 1, -1, -1):
        vector[a] *= lower[a, a]
        for k in range(a):
            vector[k] -= lower[a, k] * vector[a]
