"""Compare the bichromatic neighbor search with a full distance matrix."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pohlang.inference.neighbor_search import BichromaticSearch


@pytest.fixture(params=[(5_000, 2, 30), (5_000, 3, 10**6), (400, 12, 2)], ids=["tied tree", "tree", "scan"])
def search_case(request):
    (point_count, dimension, grid_size), rng = request.param, np.random.default_rng(0)
    points, groups = rng.integers(grid_size, size=(point_count, dimension)) / 2**20, rng.integers(-1, 3, point_count)
    is_query = (rng.random(point_count) < 0.2) | (groups == 2)  # group 2 has no reference points
    distances = np.where((groups[:, None] == groups) & (groups >= 0) & ~is_query, cdist(points, points), np.inf)
    return BichromaticSearch(points, groups), is_query, distances


def group_by_query(neighbor_lists):
    lists = np.split(neighbor_lists.neighbors, np.cumsum(neighbor_lists.counts)[:-1])
    return {query: sorted(actual) for query, actual in zip(neighbor_lists.queries, lists, strict=True) if len(actual)}


def test_each_query_has_its_own_radius(search_case):
    search, is_query, distances = search_case
    radii = np.random.default_rng(1).exponential(np.quantile(distances[np.isfinite(distances)], 0.01), len(is_query))
    radii[::7], radii[::501] = 0, np.inf
    is_within = (distances <= radii[:, None]) & np.isfinite(distances)
    queries = np.flatnonzero(is_query & is_within.any(axis=1))
    expected = {query: list(np.flatnonzero(is_within[query])) for query in queries}
    assert group_by_query(search.find_within(~is_query, is_query, radii, 3)) == expected


@pytest.mark.parametrize("count", [1, 6])
def test_the_lower_index_wins_a_tie(search_case, count):
    search, is_query, distances = search_case
    queries = np.flatnonzero(is_query & np.isfinite(distances).any(axis=1))
    expected = {query: sorted(np.argsort(distances[query], kind="stable")[:count]) for query in queries}
    assert group_by_query(search.find_nearest(~is_query, is_query, count)) == expected
