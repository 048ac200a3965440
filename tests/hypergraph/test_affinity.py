import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from pohlang.errors import LimitError
from pohlang.hypergraph import clique_expansion, rbf_kernel
from pohlang.hypergraph.affinity import IncidenceAffinity, build_affinity, build_edge_list_affinity
from pohlang.hypergraph.matrices import cooccurrence, incidence, laplacian
from pohlang.neighbors.hypergraph import build_partition, concatenate_hypergraphs
from pohlang.neighbors.knn_search import build_knn_hypergraph, split_into_pair_edges
from pohlang.neighbors.radius_search import build_radius_hypergraph


def build_single_edge(points):
    return replace(build_partition(np.zeros(len(points), int)), points=points)


def build_knn(points, neighbor_count):
    return build_knn_hypergraph(points, neighbor_count, np.zeros(len(points), int))


def compute_dense_incidence(graph):
    matrix = np.zeros((graph.row_count, len(graph)))
    for edge in range(len(graph)):
        matrix[graph.indices[graph.indptr[edge] : graph.indptr[edge + 1]], edge] = 1
    return matrix


def compute_dense_affinity(graph, kernel):
    incidence_matrix = compute_dense_incidence(graph)
    sizes, weights, similarities = np.maximum(incidence_matrix.sum(axis=0), 1), 1, 1
    if kernel:
        distances = pdist(graph.points)
        similarities = np.exp(-(squareform(distances) ** 2) / (2 * np.median(distances[distances > 0]) ** 2))
        if graph.centers is not None:
            weights = (similarities[:, graph.centers] * incidence_matrix).sum(axis=0) / sizes
    return (incidence_matrix * weights / sizes) @ incidence_matrix.T * similarities * (1 - np.eye(graph.row_count))


FAMILIES = {
    "same": lambda points, groups: build_partition(groups),
    "all": lambda points, groups: build_single_edge(points),
    "nearest": lambda points, groups: build_knn_hypergraph(points, 4, groups),
    "pairwise": lambda points, groups: split_into_pair_edges(build_knn_hypergraph(points, 4, groups)),
    "within": lambda points, groups: build_radius_hypergraph(points, 1.5, groups),
    "union": lambda points, groups: concatenate_hypergraphs(
        [build_partition(groups), build_knn(points, 3), build_partition(groups)]
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(5))
def test_matrices_match_dense_ones(family, seed, monkeypatch):
    monkeypatch.setattr(clique_expansion, "CHUNK_VISIT_COUNT", 50)
    monkeypatch.setattr(rbf_kernel, "CHUNK_PAIR_COUNT", 17)
    rng = np.random.default_rng(seed)
    graph = FAMILIES[family](rng.integers(5, size=(40, 2)).astype(float), rng.integers(-1, 4, 40))
    incidence_matrix, unweighted = compute_dense_incidence(graph), compute_dense_affinity(graph, False)
    assert np.array_equal(incidence(graph).toarray(), incidence_matrix)
    assert np.array_equal(cooccurrence(graph).toarray(), incidence_matrix @ incidence_matrix.T)
    np.testing.assert_allclose(laplacian(graph).toarray(), np.diag(unweighted.sum(axis=1)) - unweighted, atol=1e-13)
    for kernel in {False, graph.points is not None}:
        actual, expected = build_affinity(graph, kernel), compute_dense_affinity(graph, kernel)
        matrix = actual.to_sparse().toarray()
        assert np.array_equal(matrix, matrix.T)
        np.testing.assert_allclose(matrix, expected, rtol=1e-12)
        np.testing.assert_allclose(actual.degrees, expected.sum(axis=1), rtol=1e-12)


def test_edges_are_symmetrized_and_summed_without_loops_or_zeros():
    actual = build_edge_list_affinity(
        4, np.array([0, 1, 0, 2, 2]), np.array([1, 0, 1, 2, 3]), np.array([1, 2, 4, 8, 0.0])
    )
    assert actual.to_sparse().toarray().tolist() == [[0, 7, 0, 0], [7, 0, 0, 0], [0] * 4, [0] * 4]
    assert (actual.degrees.tolist(), len(actual.weights)) == ([7, 7, 0, 0], 2)


def test_a_row_whose_similarities_underflow_has_no_neighbors():
    points = np.array([[0.0], [1], [1e9], [2], [3], [4]])
    actual = build_affinity(build_single_edge(points), use_rbf_kernel=True)
    assert (actual.weights > 0).all() and 2 not in actual.neighbors
    np.testing.assert_allclose(actual.to_sparse().toarray(), compute_dense_affinity(build_single_edge(points), True))
    assert actual.degrees[2] == 0


@pytest.mark.parametrize("row_count", [1, 5, 3000])
def test_identical_rows_have_similarity_one(row_count):
    graph = build_knn(np.ones((row_count, 2)), 3)
    np.testing.assert_allclose(build_affinity(graph, use_rbf_kernel=True).degrees, build_affinity(graph).degrees)


def test_the_sampled_bandwidth_is_seeded_and_near_the_true_one():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    assert (
        rbf_kernel.estimate_bandwidth(points, 0)
        == rbf_kernel.estimate_bandwidth(points, 0)
        != rbf_kernel.estimate_bandwidth(points, 1)
    )
    assert rbf_kernel.estimate_bandwidth(points, 0) == pytest.approx(np.median(pdist(points)), rel=0.03)


def test_the_bandwidth_finds_the_few_rows_that_differ():
    points = np.zeros((1_000_000, 1))
    points[[5, 77]] = 3e-7
    assert rbf_kernel.estimate_bandwidth(points, 0) == pytest.approx(3e-7)


def test_a_huge_hyperedge_stays_implicit_and_its_matrices_raise():
    graph = build_single_edge(np.random.default_rng(0).random((100_000, 1)))
    actual = build_affinity(graph)
    assert isinstance(actual, IncidenceAffinity)
    np.testing.assert_allclose(actual.degrees, 0.99999)
    for build_matrix in (cooccurrence, laplacian, lambda graph: build_affinity(graph, use_rbf_kernel=True)):
        with pytest.raises(LimitError, match="10,000,000,000 pairs of rows"):
            build_matrix(graph)


def test_many_large_hyperedges_raise_with_their_pair_count():
    rows = np.arange(200_000)
    with pytest.raises(LimitError, match=r"about (39|40|41)0,000,000 pairs of rows"):
        cooccurrence(concatenate_hypergraphs([build_partition(rows // 1000), build_partition(rows % 200)]))


def test_a_dense_kernel_needs_little_memory_beyond_itself():
    graph = build_single_edge(np.random.default_rng(0).random((3000, 2)))
    build_affinity(build_single_edge(graph.points[:10]), use_rbf_kernel=True)  # compiles
    tracemalloc.start()
    actual = build_affinity(graph, use_rbf_kernel=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (actual.weights.nbytes + actual.neighbors.nbytes)


@pytest.mark.parametrize(("family", "weight", "expected"), [("all", 3, 36.84245), ("nearest", 200, 2594.856)])
def test_the_papers_baselines_on_the_universities(shared_data, family, weight, expected):
    table = pd.read_csv(shared_data / "universities" / "universities.csv")
    points, labels = np.ascontiguousarray(table.filter(regex="^f_"), float), table["rank_2015"].to_numpy()
    actual = build_affinity(
        build_single_edge(points) if family == "all" else build_knn(points, 200), use_rbf_kernel=True
    )
    smoothing = np.diag(actual.degrees) - actual.to_sparse().toarray()
    if family == "all":
        smoothing /= np.sqrt(np.outer(actual.degrees, actual.degrees))
    values = np.linalg.solve(smoothing + weight * np.eye(len(labels)), weight * labels)
    assert values @ smoothing @ values + weight * ((values - labels) ** 2).sum() == pytest.approx(expected, rel=3e-7)
