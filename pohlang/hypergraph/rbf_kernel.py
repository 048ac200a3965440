"""The `kernel` option: weights pairs of rows by the Gaussian (RBF) similarity of their points."""

import numpy as np

from pohlang.neighbors.brute_force import compute_squared_distances
from pohlang.neighbors.chunked_work import parallel_map_with_progress
from pohlang.neighbors.distances import get_power_of_two_scale
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import split_into_ranges

BANDWIDTH_SAMPLE_SIZE = 2000
CHUNK_PAIR_COUNT = 250_000


def estimate_bandwidth(points: Floats, seed: int) -> float:
    """Return σ, the median nonzero distance between sampled rows, or 1 if all rows are identical."""
    scale, row_count = get_power_of_two_scale(points), len(points)
    rng = np.random.default_rng(seed)
    sample = (
        points
        if row_count <= BANDWIDTH_SAMPLE_SIZE
        else points[rng.choice(row_count, BANDWIDTH_SAMPLE_SIZE, replace=False)]
    )
    if row_count > BANDWIDTH_SAMPLE_SIZE and (sample == sample[0]).all():
        # Nearly all rows are this point, so nearly all nonzero distances are from it to the others.
        other_rows = rng.permutation(np.flatnonzero((points != sample[0]).any(axis=1)))[:BANDWIDTH_SAMPLE_SIZE]
        sample = np.vstack([sample[:1], points[other_rows]])
        first, second = np.zeros(len(other_rows), np.int64), np.arange(1, len(sample))
    else:
        first, second = map(np.ascontiguousarray, np.triu_indices(len(sample), 1))
    pair_distances_squared = compute_squared_distances(sample / scale, first, second)
    return (
        scale * float(np.median(np.sqrt(pair_distances_squared[pair_distances_squared > 0])))
        if pair_distances_squared.any()
        else 1.0
    )


def multiply_by_similarity(
    weights: Floats, points: Floats, sigma: float, centers: Ints, indptr: Ints, indices: Ints
) -> None:
    """Multiply the CSR `weights` in place by the similarity of `indices` to their `centers`."""
    scale = get_power_of_two_scale(points)
    scaled, exponent_factor = points / scale, -0.5 * (scale / sigma) ** 2

    def process_chunk(chunk: tuple[int, int]) -> None:
        start, stop = chunk
        first_segment, last_segment = np.searchsorted(indptr, chunk, side="right") - 1
        segment_sizes: Ints = np.diff(indptr[first_segment : last_segment + 2].clip(start, stop))
        entry_centers = np.repeat(centers[first_segment : last_segment + 1].astype(np.int64), segment_sizes)
        with np.errstate(under="ignore"):
            weights[start:stop] *= np.exp(
                exponent_factor * compute_squared_distances(scaled, entry_centers, indices[start:stop].astype(np.int64))
            )

    parallel_map_with_progress("Weighing pairs", process_chunk, split_into_ranges(len(weights), CHUNK_PAIR_COUNT))
