import numpy as np
import pytest

from pohlang.factors.observations import Observations


@pytest.fixture
def make_observations():
    """A factory of seeded observations with a rank-2 pattern and integer values below `levels`."""

    def make(
        layout="bipartite", is_implicit_feedback=False, size=14, levels=3, side=0, pair_side=0, density=0.5, seed=0
    ):
        rng = np.random.default_rng(seed)
        shape = (size, size * 2 // 3 if layout == "bipartite" else size)
        left, right = rng.normal(size=(shape[0], 2)), rng.normal(size=(shape[1], 2))
        pattern = left @ (left if layout == "undirected" else right).T + 0.3 * rng.normal(size=shape)
        is_observed = (
            pattern > np.quantile(pattern, 1 - density) if is_implicit_feedback else rng.random(shape) < density
        )
        if layout != "bipartite":
            is_observed = np.triu(is_observed, 1) if layout == "undirected" else is_observed & ~np.eye(size, dtype=bool)
        first, second = (indices.astype(np.int32) for indices in np.nonzero(is_observed))
        values = np.clip(np.rint(pattern[is_observed] + (levels - 1) / 2), int(is_implicit_feedback), levels - 1)
        sides = [rng.normal(size=side_shape).astype(np.float32) for side_shape in ((shape[0], side), (shape[1], side))]
        sides[1] = sides[1] if layout == "bipartite" else sides[0]
        pair_side_values = rng.normal(size=(len(first), pair_side)).astype(np.float32)
        return Observations(shape, first, second, values, layout, is_implicit_feedback, *sides, pair_side_values)

    return make


@pytest.fixture
def build_dense_matrix():
    """A function that returns the transformed matrix of some observations as a dense array."""

    def build(observations, transform):
        matrix = np.full(observations.shape, 0.0 if observations.is_implicit_feedback else np.nan)
        matrix[observations.first, observations.second] = observations.values
        if observations.layout == "undirected":
            matrix[observations.second, observations.first] = observations.values
        fill = np.nanmean(matrix) if observations.is_graph else np.nanmean(matrix, axis=0)
        matrix = np.where(np.isnan(matrix), fill, matrix)
        degrees = np.outer(matrix.sum(axis=1), matrix.sum(axis=0))
        if transform == "laplacian":
            return matrix / np.sqrt(np.where(degrees > 0, degrees, 1))
        return matrix - degrees / matrix.sum() if transform == "modularity" else matrix

    return build


@pytest.fixture
def check_gradient():
    def check(objective, point):
        """Compare the gradient with central differences in every coordinate."""
        gradient = objective(point)[1]
        numerical_gradient = [
            (objective(point + step)[0] - objective(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(point))
        ]
        assert np.abs(gradient).max() > 0.1
        np.testing.assert_allclose(gradient, numerical_gradient, rtol=2e-4, atol=2e-4)

    return check
