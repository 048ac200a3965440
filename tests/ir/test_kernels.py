"""The SIMD kernels, tested against NumPy, scipy and dense matrices."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

from pohlang.ir import laplacian_sell
from pohlang.ir.kernels import isotonic
from pohlang.ir.laplacian import LaplacianGraph
from pohlang.numerics import chunking
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.solvers.admm.deduplication import find_duplicate_sets

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "few values": lambda rng, size: rng.integers(3, size=size) / 10,
    "all magnitudes": lambda rng, size: rng.choice([-1, 1], size) * 10.0 ** rng.uniform(-200, 3, size),
    "rising": lambda rng, size: np.arange(size) + rng.normal(0, 2, size),
    "ascending with a final outlier": lambda rng, size: np.append(np.arange(size - 1.0), -(size**2)),
}
SIZES = [1, 2, 3, 12, 13, 14, 16, 17, 25, 33, 500, 70_000]


def build_workspace(values, start):
    workspace = isotonic.allocate_sort_workspace(start + len(values) + 1)
    workspace[0][:], workspace[1][: len(workspace[0])] = (
        np.r_[np.full(start, 7.0), values, -7.0],
        np.arange(len(workspace[0])),
    )
    return workspace


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_sort_is_stable_and_modifies_only_its_range(distribution):
    for size in SIZES:
        workspace = build_workspace(DISTRIBUTIONS[distribution](np.random.default_rng(size), size), 3)
        original_keys = workspace[0].copy()
        isotonic.sort_keys(workspace, 3, 3 + size)
        permutation = np.r_[0:3, 3 + np.argsort(original_keys[3:-1], kind="stable"), 3 + size]
        assert np.array_equal(workspace[1][: len(permutation)], permutation)
        assert np.array_equal(workspace[0], original_keys[permutation])


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_pooling_is_isotonic_regression(distribution):
    for size in SIZES:
        values = DISTRIBUTIONS[distribution](np.random.default_rng(size), size)
        workspace = build_workspace(values, 3)
        isotonic.pool_adjacent_violators(workspace, 3, 3 + size)
        np.testing.assert_allclose(workspace[0], np.r_[7, 7, 7, isotonic_regression(values).x, -7], 1e-10, 1e-10)


@pytest.mark.parametrize("middle", [1, 20, 49])
def test_merging_two_sorted_runs(middle):
    values = np.random.default_rng(middle).normal(size=50).round(1)
    values = np.r_[np.sort(values[:middle]), np.sort(values[middle:])]
    workspace = build_workspace(values, 0)
    isotonic.merge_sorted_runs(workspace, middle, 50)
    assert np.array_equal(workspace[1][:50], np.argsort(values, kind="stable"))
    assert np.array_equal(workspace[0][:50], np.sort(values))


@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
def test_keys_that_are_not_finite_stay_in_their_range(non_finite):
    values = np.random.default_rng(0).normal(size=300)
    values[::7] = non_finite
    workspace = build_workspace(values, 3)
    isotonic.sort_keys(workspace, 3, 303)
    isotonic.pool_adjacent_violators(workspace, 3, 303)
    assert workspace[0][[0, 1, 2, -1]].tolist() == [7, 7, 7, -7]
    assert set(workspace[1][3:303]) <= set(range(3, 303))


@pytest.mark.parametrize(
    ("set_count", "max_set_size", "has_set_matrix"), [(1001, 12, True), (1008, 3, True), (45, 300, False)]
)
def test_sell_laplacian_matches_the_dense_one(set_count, max_set_size, has_set_matrix, monkeypatch):
    monkeypatch.setattr(laplacian_sell, "_MIN_NNZ", 0)
    monkeypatch.setattr(laplacian_sell, "_WINDOWS_PER_CHUNK", 1)
    monkeypatch.setattr(chunking, "_PARALLEL_NNZ_THRESHOLD", 0)
    rng, row_count = np.random.default_rng(set_count), 1_111
    sizes = rng.integers(max_set_size + 1, size=set_count)
    members = rng.integers(row_count - 5, size=sizes.sum(), dtype=np.int32)  # some twice in a set, and some in none
    incidence = np.zeros((set_count, row_count))
    np.add.at(incidence, (np.repeat(np.arange(set_count), sizes), members), 1)
    graph, values = (
        LaplacianGraph(sizes_to_indptr(sizes), members, np.ones(set_count), np.zeros(row_count), False),
        rng.normal(size=row_count),
    )
    for weights in (rng.random(set_count), rng.random(set_count)):
        graph = graph.with_weights(weights, graph.degrees)
        dense = np.diag((weights * sizes) @ incidence) - incidence.T @ (weights[:, None] * incidence)
        assert bool(graph.sell_laplacian._set_matrix) == has_set_matrix
        for exact in (False, True):
            assert graph.apply_scaled_laplacian(values, 3.0, exact) == pytest.approx(3 * dense @ values, abs=1e-9)
        float32_product = graph.sell_laplacian.to_float32(3.0, np.full(row_count, 0.5)).apply(
            values.astype(np.float32), 1.0
        )
        assert float32_product.dtype == np.float32 and float32_product == pytest.approx(
            3 * dense @ values + values / 2, rel=1e-5, abs=1e-3
        )


@pytest.mark.parametrize("set_count", [50, 120_000])
def test_duplicate_sets_map_to_their_first_occurrence(set_count):
    members = np.random.default_rng(0).integers(int(set_count ** (1 / 3)) + 2, size=(set_count, 3), dtype=np.int32)
    _, first, inverse = np.unique(np.sort(members), axis=0, return_index=True, return_inverse=True)
    halves = [(np.arange(0, half.size + 1, 3), half.ravel()) for half in np.split(members, 2)]
    assert np.array_equal(find_duplicate_sets(halves), first[inverse.ravel()])
