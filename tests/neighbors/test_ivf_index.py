import sys

import numpy as np
import pytest

from pohlang.errors import ModelError
from pohlang.neighbors import ivf_index
from pohlang.neighbors.knn_search import build_knn_hypergraph
from pohlang.runtime.parallel import limit_threads

ROW_COUNT = 3000
GROUPS = np.zeros(ROW_COUNT, int)
POINTS = np.random.default_rng(0).normal(size=(ROW_COUNT, 100))


@pytest.fixture
def force_ivf_index(monkeypatch):
    """Use the IVF index even on a small table."""
    monkeypatch.setattr(ivf_index, "MIN_IVF_POINTS", 0)


def compute_true_recall(graph):
    exact = build_knn_hypergraph(graph.points, 10, GROUPS).indices.reshape(ROW_COUNT, 10)[:, 1:]
    return (exact[:, :, None] == graph.indices.reshape(ROW_COUNT, 1, 10)).any(axis=2).mean()


def test_reported_recall_is_accurate_and_independent_of_the_thread_count(force_ivf_index, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(ivf_index, "CALIBRATION_RECALL", 0.7)
    with limit_threads(1):
        graph = build_knn_hypergraph(POINTS, 10, GROUPS, approximate=True)
    with limit_threads(3):
        threaded_graph = build_knn_hypergraph(POINTS, 10, GROUPS, approximate=True)
    assert np.array_equal(graph.indices, threaded_graph.indices)
    assert graph.recall == threaded_graph.recall == pytest.approx(compute_true_recall(graph), abs=0.02)
    assert 0.5 < graph.recall < 0.95
    members = graph.indices.reshape(ROW_COUNT, 10)
    assert np.array_equal(members[:, 0], np.arange(ROW_COUNT))
    assert np.diff(np.sort(members, axis=1), axis=1).all()


POINT_SETS = {
    "no structure": POINTS,
    "low rank": POINTS[:, :5] @ POINTS[:5] + 0.1 * POINTS,
    "a few rows off the main axes": POINTS[:, :5] @ POINTS[:5] + POINTS * (np.arange(ROW_COUNT) % 50 == 0)[:, None],
    "far clusters": POINTS + 1e5 * POINTS[np.arange(ROW_COUNT) % 7],
    "one outlier": POINTS + 1e12 * (np.arange(POINTS.size) == 0).reshape(POINTS.shape),
}


@pytest.mark.parametrize("point_set", POINT_SETS)
def test_recall_reaches_the_target(force_ivf_index, point_set):
    pytest.importorskip("faiss")
    graph = build_knn_hypergraph(POINT_SETS[point_set], 10, GROUPS, approximate=True)
    assert graph.recall == pytest.approx(compute_true_recall(graph), abs=0.015)
    assert compute_true_recall(graph) >= 0.95


def test_a_neighbor_tied_with_a_true_one_counts_as_found(force_ivf_index):
    pytest.importorskip("faiss")
    points = (POINTS[:, :8] @ POINTS[:8, :40] > 0).astype(float)
    graph = build_knn_hypergraph(points, 10, GROUPS, approximate=True)
    hamming_distances = points @ (1 - points.T) + (1 - points) @ points.T
    neighbor_distances = np.take_along_axis(hamming_distances, graph.indices.reshape(ROW_COUNT, 10)[:, 1:], 1)
    expected_recall = (neighbor_distances <= np.sort(hamming_distances)[:, 9:10]).mean()
    assert expected_recall >= 0.95 and graph.recall == pytest.approx(expected_recall, abs=0.015)


def test_a_query_with_too_few_candidates_probes_every_list(force_ivf_index, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(ivf_index, "CALIBRATION_RECALL", 0)
    members = build_knn_hypergraph(POINTS, 10, GROUPS, approximate=True).indices.reshape(ROW_COUNT, 10)
    assert np.diff(np.sort(members, axis=1), axis=1).all()


def test_duplicates_are_mutual_nearest_neighbors(force_ivf_index):
    pytest.importorskip("faiss")
    members = build_knn_hypergraph(POINTS[np.arange(ROW_COUNT) % 1000], 10, GROUPS, approximate=True).indices.reshape(
        ROW_COUNT, 10
    )
    assert (members[:, :3] % 1000 == np.arange(ROW_COUNT)[:, None] % 1000).all()


def test_small_inputs_use_exact_search():
    graph = build_knn_hypergraph(POINTS, 10, GROUPS, approximate=True)
    assert graph.recall == compute_true_recall(graph) == 1


def test_without_the_library_the_error_says_what_to_install(force_ivf_index, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ModelError, match="pip install faiss-cpu"):
        build_knn_hypergraph(POINTS, 10, GROUPS, approximate=True)
