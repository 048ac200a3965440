"""A one-hot design matrix in sparse form must behave as the dense one does."""

import numpy as np
import pytest

import pohlang
from pohlang.predictors import sparse_features
from pohlang.predictors.sparse_features import SparseFeatures, compress_features

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

MODELS = {
    "free part": "fit s to label\npredict s = linear(a, city) + free\na>(i,j) -> s>(i,j)",
    "shape": "fit s to label\npredict s = linear(a, b, city)\nshape s decreasing b\na>(i,j) -> s>(i,j) squared",
    "classes": "fit s to outcome as class\npredict s = linear(a, city)",
}


def generate_table(row_count=600):
    rng = np.random.default_rng(0)
    (a, b, noise), codes = rng.normal(size=(3, row_count)), rng.integers(40, size=row_count)
    label, cities = a + b + codes % 3 + noise, [f"c{code}" if code else None for code in codes]
    return {"a": a, "b": b, "city": cities, "label": label, "outcome": np.where(label > 1, "yes", "no")}


def test_products_match_the_dense_matrix():
    rng, row_count = np.random.default_rng(1), 12_000
    one_hot = (np.eye(100)[rng.integers(100, size=row_count)] - 0.01) * rng.uniform(1, 10, 100)
    dense = np.column_stack((rng.normal(size=row_count), one_hot, np.ones(row_count)))
    features, weights, row_values = compress_features(dense), rng.normal(size=(2, 102)), rng.random((2, row_count))
    assert features.deviations.nnz == 2 * row_count
    np.testing.assert_allclose(features.multiply(weights), weights @ dense.T, atol=1e-11)
    np.testing.assert_allclose(features.multiply_transposed(row_values), row_values @ dense, atol=1e-9)
    np.testing.assert_allclose(features.compute_gram(row_values[0]), dense.T * row_values[0] @ dense, atol=1e-8)
    np.testing.assert_allclose(features[np.array([5, 2])].to_dense(), dense[[5, 2]], atol=1e-14)


def test_dense_columns_are_not_compressed():
    dense = np.random.default_rng(2).normal(size=(12_000, 100))
    assert compress_features(dense) is dense


@pytest.mark.parametrize("name", MODELS)
def test_solution_matches_that_of_the_dense_matrix(name, monkeypatch):
    def solve_target():
        return pohlang.parse(MODELS[name]).compile(generate_table()).solve().targets["s"]

    expected = solve_target()
    monkeypatch.setattr(sparse_features, "_MIN_ENTRY_COUNT", 0)
    actual = solve_target()
    assert isinstance(actual.compiled.problem.features, SparseFeatures)
    np.testing.assert_allclose(actual.result.values, expected.result.values, atol=1e-4)
