import numpy as np
import pytest

from pohlang.errors import LimitError
from pohlang.neighbors import brute_force, kd_tree
from pohlang.neighbors.knn_search import build_knn_hypergraph, split_into_pair_edges
from pohlang.neighbors.radius_search import build_radius_hypergraph
from pohlang.runtime.parallel import limit_threads


def list_hyperedges(graph):
    return [sorted(edge.tolist()) for edge in np.split(graph.indices, graph.indptr[1:-1])]


def compute_squared_distances(points, row):
    return ((points - points[row]) ** 2).sum(axis=1)


def find_true_neighbors(points, neighbor_count, groups, row):
    if groups[row] < 0:
        return []
    order = np.argsort(compute_squared_distances(points, row), kind="stable")
    others = order[(groups[order] == groups[row]) & (order != row)]
    return sorted([row, *others[: neighbor_count - 1].tolist()])


def build_single_group(points):
    return np.zeros(len(points), int)


@pytest.fixture(params=["scan", "tree", "both"])
def any_index(request, monkeypatch):
    if request.param != "scan":
        monkeypatch.setattr(brute_force, "MAX_BRUTE_FORCE_POINTS", 0)
        monkeypatch.setattr(brute_force, "MIN_INDEXED_GROUP_SIZE", 10**9 if request.param == "tree" else 20)
    monkeypatch.setattr(brute_force, "TILE_POINT_COUNT", 50)


def generate_grid(seed):
    """Return integer points, which have exact distances and many ties and duplicates, in uneven groups."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, 150))
    points = rng.integers(0, rng.choice([1, 2, 4, 30]), (row_count, rng.choice([1, 2, 3, 15])))
    groups = rng.geometric(0.4, row_count) - 2 if seed % 2 else build_single_group(points)
    return rng, points, groups


@pytest.mark.parametrize("seed", range(40))
def test_nearest_matches_brute_force(any_index, seed):
    rng, points, groups = generate_grid(seed)
    neighbor_count = int(rng.choice([1, 2, 3, 10, 200]))
    # After shifting and scaling, as in standardization, rounding must not decide the ties.
    graph = build_knn_hypergraph((points - 1.7) / 0.3, neighbor_count, groups)
    assert list_hyperedges(graph) == [
        find_true_neighbors(points, neighbor_count, groups, row) for row in range(len(points))
    ]
    assert graph.indices[graph.indptr[:-1][groups >= 0]].tolist() == np.flatnonzero(groups >= 0).tolist()
    assert sorted(graph.row_permutation) == list(range(len(points)))
    assert graph.recall is None


@pytest.mark.parametrize("seed", range(30))
def test_within_matches_brute_force_on_the_boundary_too(any_index, seed):
    rng, points, groups = generate_grid(seed)
    radius = int(rng.choice([0, 1, 2, 5, 1000]))
    graph = build_radius_hypergraph(points * 0.1 + 3, radius * 0.1, groups)
    assert list_hyperedges(graph) == [
        np.flatnonzero(
            (compute_squared_distances(points, row) <= radius**2) & (groups == groups[row]) & (groups >= 0)
        ).tolist()
        for row in range(len(points))
    ]
    assert sorted(graph.row_permutation) == list(range(len(points)))


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e12, 1e200])
def test_results_are_scale_invariant(any_index, scale):
    points = np.random.default_rng(0).normal(size=(80, 3))
    groups = np.arange(80) % 2
    assert list_hyperedges(build_knn_hypergraph(points * scale, 5, groups)) == list_hyperedges(
        build_knn_hypergraph(points, 5, groups)
    )
    assert list_hyperedges(build_radius_hypergraph(points * scale, scale, groups)) == list_hyperedges(
        build_radius_hypergraph(points, 1, groups)
    )


def test_many_columns_far_from_the_origin_do_not_cancel():
    points = np.random.default_rng(0).normal(size=(438, 110))
    points[::2] += 1e8  # centering cannot help two clusters
    graph = build_knn_hypergraph(points, 200, build_single_group(points))
    assert list_hyperedges(graph) == [
        find_true_neighbors(points, 200, build_single_group(points), row) for row in range(438)
    ]


def test_a_small_difference_beside_a_large_one_is_no_tie():
    points = np.array([[0, 0], [1e5, 2], [1e5, 1]])
    assert list_hyperedges(build_knn_hypergraph(points, 2, build_single_group(points)))[0] == [0, 2]


def test_no_rows_or_no_groups():
    for groups in (np.zeros(0, int), np.full(3, -1)):
        points = np.ones((len(groups), 2))
        for graph in (build_knn_hypergraph(points, 2, groups), build_radius_hypergraph(points, 1, groups)):
            assert (len(graph), len(graph.indices)) == (len(groups), 0)


@pytest.mark.parametrize("distribution", ["copies", "grid", "small groups", "normal"])
def test_large_tables_on_any_number_of_threads(distribution):
    rng, row_count = np.random.default_rng(1), 60_000
    points = {
        "copies": rng.integers(0, 100, (50, 3))[rng.integers(50, size=row_count)],
        "grid": rng.integers(0, 40, (row_count, 3)),
    }.get(distribution, rng.normal(size=(row_count, 4)))
    groups = (
        rng.integers(row_count // 8, size=row_count) if distribution == "small groups" else build_single_group(points)
    )
    with limit_threads(1):
        graph = build_knn_hypergraph(points.astype(float), 10, groups)
    with limit_threads(3):
        assert np.array_equal(build_knn_hypergraph(points.astype(float), 10, groups).indices, graph.indices)
    for row in rng.integers(row_count, size=25).tolist():
        neighbors = graph.indices[graph.indptr[row] : graph.indptr[row + 1]]
        assert sorted(neighbors) == find_true_neighbors(points, 10, groups, row)


def test_pairwise_joins_each_row_to_each_neighbor():
    points = np.array([[0.0], [1], [3], [7], [9]])
    graph = split_into_pair_edges(build_knn_hypergraph(points, 3, np.array([0, 0, 0, 1, -1])))
    assert graph.indices.reshape(-1, 2).tolist() == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 1], [2, 0]]
    assert graph.centers.tolist() == [0, 0, 1, 1, 2, 2]
    assert graph.edge_sizes.tolist() == [2] * 6


def test_too_many_memberships_raise_with_their_count():
    points = np.random.default_rng(0).random((100_000, 1))
    with pytest.raises(LimitError, match=r"5,000,000,000 memberships and 20\.0 GB"):
        build_knn_hypergraph(points, 50_000, build_single_group(points))
    with pytest.raises(LimitError, match="10,000,000,000 memberships"):
        build_radius_hypergraph(points, 2, build_single_group(points))
    assert build_radius_hypergraph(points, 1e-7, build_single_group(points)).edge_sizes.max() < 5


@pytest.mark.parametrize("neighbor_count", [1, 7, kd_tree.MAX_SIMD_NEIGHBORS + 1])
@pytest.mark.parametrize("distribution", ["normal", "all magnitudes", "copies"])
def test_kd_tree_respects_query_radii_and_reference_points(distribution, neighbor_count):
    rng = np.random.default_rng(2)
    points = {
        "normal": rng.normal(size=(700, 3)),
        # each split separates one or two points
        "all magnitudes": 0.7 ** rng.permutation(700)[:, None] * [1, 0.5],
        "copies": rng.integers(2, size=(700, 2)) / 3,
    }[distribution]
    tree = kd_tree.KDTreeIndex(points, np.arange(700), build_single_group(points))
    reference_rows, queries, radii = tree.restrict_to(rng.random(700) < 0.8), rng.permutation(700)[:99], rng.random(99)
    distances, neighbors = tree.query_nearest(queries, neighbor_count, radii)
    for row, radius, query_distances, positions in zip(
        tree.point_ids[queries], radii, distances, neighbors, strict=True
    ):
        true_distances = np.sqrt(compute_squared_distances(points, row)[reference_rows])
        expected = np.sort(true_distances[true_distances <= radius])[:neighbor_count]
        assert query_distances[query_distances <= radius] == pytest.approx(expected, rel=1e-12, abs=0)
        assert true_distances[positions[: len(expected)]] == pytest.approx(expected, rel=1e-12, abs=0)
        assert len(set(positions[: len(expected)])) == len(expected)
