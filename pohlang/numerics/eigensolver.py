"""The leading eigenvectors of a large symmetric operator, by Chebyshev-filtered subspace iteration.

ARPACK handles one vector at a time on one thread, and can miss the repeated eigenvalues of a disconnected graph.
A block method has neither problem, and reads the matrix once per block.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pohlang.numerics.dense import add_product, allocate_aligned, compute_column_dots, compute_gram, multiply_tall
from pohlang.numerics.lbfgs import build_divergence_error
from pohlang.numerics.sparse_low_rank import SparsePlusLowRank
from pohlang.numerics.types import Floats
from pohlang.runtime.parallel import split_into_slices
from pohlang.runtime.progress import track_progress

RESIDUAL_TOLERANCE = 1e-3  # on each residual ‖Av − λv‖, relative to λ
MAX_DENSE_ROW_COUNT = 500  # up to this size, the matrix is formed explicitly
FILTER_DEGREE = 12
MAX_ITERATIONS = 100
MAX_MULTIPLICATIONS = 3e10  # after this, vectors of clustered eigenvalues are returned unconverged
MIN_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class GramOperator:
    """The sum of M·Mᵀ over the (M, Mᵀ) pairs in `matrices`. Its eigenvectors are singular vectors."""

    matrices: Sequence[tuple[SparsePlusLowRank, SparsePlusLowRank]]

    def accumulate(
        self, target: Floats, target_scale: float, product_scale: float, block: Floats, shift: float = 0.0
    ) -> None:
        for matrix, transpose in self.matrices:
            matrix.accumulate(target, target_scale, product_scale, transpose @ block)
            target_scale = 1.0
        if shift:
            add_product(target, block, -product_scale * shift * np.eye(block.shape[1]))


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: Floats  # descending
    vectors: Floats
    residual: float  # the maximum, relative to its eigenvalue
    product_count: int


def compute_leading_eigenpairs(
    operator: SparsePlusLowRank | GramOperator, rank: int, rng: np.random.Generator
) -> Eigenpairs:
    """Return the `rank` largest eigenpairs, each vector signed so that the sum of its cubes is non-negative."""
    matrices = (
        [operator]
        if isinstance(operator, SparsePlusLowRank)
        else [matrix for pair in operator.matrices for matrix in pair]
    )
    row_count, dtype = matrices[0].shape[0], matrices[0].values.dtype
    block_width = 8 * math.ceil((rank + max(rank // 6, 6)) / 8)
    if row_count <= max(MAX_DENSE_ROW_COUNT, 2 * block_width):
        identity = np.eye(row_count, dtype=dtype)
        values, vectors = _eigh_descending(
            np.hstack([_apply(operator, identity[:, chunk]) for chunk in split_into_slices(row_count, 32)])
        )
        eigenpairs = Eigenpairs(values[:rank], vectors[:, :rank].astype(dtype), 0.0, 1)
    else:
        block = rng.random((row_count, block_width), dtype) - 0.5
        spectrum_lower_bound = (
            _estimate_spectrum_lower_bound(operator, block[:, :1]) if isinstance(operator, SparsePlusLowRank) else 0.0
        )
        iteration_cost = FILTER_DEGREE * block_width * sum(len(matrix.values) + row_count for matrix in matrices)
        eigenpairs = _run_subspace_iteration(
            operator,
            block,
            rank,
            spectrum_lower_bound,
            int(np.clip(MAX_MULTIPLICATIONS / iteration_cost, MIN_ITERATIONS, MAX_ITERATIONS)),
        )
    eigenpairs.vectors[:] *= np.where(
        compute_column_dots(np.square(eigenpairs.vectors), eigenpairs.vectors) < 0, -1, 1
    ).astype(dtype)
    return eigenpairs


def _run_subspace_iteration(
    operator: SparsePlusLowRank | GramOperator,
    block: Floats,
    rank: int,
    spectrum_lower_bound: float,
    max_iterations: int,
) -> Eigenpairs:
    product_count, epsilon = 0, float(np.finfo(block.dtype).eps)
    # one power step finds a dominant eigenvalue before the filter amplifies it
    if isinstance(operator, GramOperator):
        block = _orthonormalize(_apply(operator, block) * (1 / epsilon**0.5) + block)
    with track_progress("Finding eigenvectors") as report_progress:
        while True:
            block = _orthonormalize(block)
            image = _apply(operator, block)
            values, rotation = _eigh_descending(compute_gram(block, image))
            block, image = multiply_tall(block, rotation), multiply_tall(image, rotation)
            residuals = multiply_tall(block, -np.diag(values))
            add_product(residuals, image, np.eye(len(values)))
            scale = max(values[0], -spectrum_lower_bound, 1e-30)
            magnitudes = np.maximum(np.abs(values[:rank]), 30 * epsilon / RESIDUAL_TOLERANCE * scale)
            residual = float((np.sqrt(compute_column_dots(residuals, residuals)[:rank]) / magnitudes).max())
            del residuals
            if residual <= RESIDUAL_TOLERANCE or product_count >= max_iterations * FILTER_DEGREE:
                return Eigenpairs(values[:rank], np.ascontiguousarray(block[:, :rank]), residual, product_count)
            report_progress(product_count / (max_iterations * FILTER_DEGREE))
            # Damp the spectrum below the smallest Ritz value; limit the degree so that weaker vectors keep precision.
            radius = max((values[-1] - spectrum_lower_bound) / 2, scale * epsilon * 100)
            growth = math.acosh(max((values[0] - spectrum_lower_bound - radius) / radius, 1.0001))
            degree = int(np.clip(-math.log(epsilon * 10) / growth, 1, FILTER_DEGREE if product_count else 3))
            block = _apply_chebyshev_filter(operator, block, image, spectrum_lower_bound + radius, radius, degree)
            product_count += degree


def _apply_chebyshev_filter(
    operator: SparsePlusLowRank | GramOperator, block: Floats, image: Floats, center: float, radius: float, degree: int
) -> Floats:
    """Apply the Chebyshev polynomial bounded by ±1 on `center` ± `radius`. Overwrites `block` and `image`."""
    add_product(image, block, -center * np.eye(block.shape[1]))
    image *= 1 / radius
    previous, current = block, image
    for _ in range(degree - 1):
        operator.accumulate(previous, -1.0, 2 / radius, current, center)
        previous, current = current, previous
    return current


def _orthonormalize(block: Floats) -> Floats:
    """Run Cholesky QR until the columns are nearly orthogonal. A shift handles nearly dependent columns."""
    for _ in range(5):
        gram_matrix = compute_gram(block, block)
        if not np.isfinite(gram_matrix).all():  # the squares of a filtered block can overflow float32
            block = block / np.abs(block).max(axis=0)
            gram_matrix = compute_gram(block, block)
        norms = np.sqrt(np.maximum(np.diag(gram_matrix), 1e-60))
        cosines = gram_matrix / np.outer(norms, norms)
        min_eigenvalue = _eigh_descending(cosines)[0][-1]
        shift = max(10 * len(cosines) * float(np.finfo(block.dtype).eps) - min_eigenvalue, 0)
        factor = np.linalg.cholesky(cosines + shift * np.eye(len(cosines)))
        block = multiply_tall(block, np.linalg.inv(factor).T / norms[:, None])
        if min_eigenvalue > 0.02:
            break
    return block


def _estimate_spectrum_lower_bound(operator: SparsePlusLowRank, start: Floats) -> float:
    """Estimate a lower bound on the spectrum from a short Lanczos run and its residual."""
    current, previous = start / np.linalg.norm(start), np.zeros_like(start)
    diagonal: list[float] = []
    off_diagonal = [0.0]
    for _ in range(16):
        operator.accumulate(previous, -off_diagonal[-1], 1.0, current)
        diagonal.append(float(compute_column_dots(previous, current)[0]))
        previous -= diagonal[-1] * current
        off_diagonal.append(float(np.linalg.norm(previous)))
        if off_diagonal[-1] <= 1e-6 * max(off_diagonal):
            break
        current, previous = previous / off_diagonal[-1], current
    values, vectors = _eigh_descending(
        np.diag(diagonal) + np.diag(off_diagonal[1:-1], 1) + np.diag(off_diagonal[1:-1], -1)
    )
    return float(values[-1] - abs(off_diagonal[-1] * vectors[-1, -1]) - 0.03 * abs(values[-1]))


def _apply(operator: SparsePlusLowRank | GramOperator, block: Floats) -> Floats:
    image = allocate_aligned(len(block), block.shape[1], block.dtype)
    operator.accumulate(image, 0.0, 1.0, block)
    return image


def _eigh_descending(symmetric: Floats) -> tuple[Floats, Floats]:
    if not np.isfinite(symmetric).all():
        raise build_divergence_error()
    values, vectors = np.linalg.eigh(symmetric.astype(np.float64))
    return values[::-1], vectors[:, ::-1]
