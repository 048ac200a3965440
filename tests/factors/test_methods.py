"""Each method's results, tested against dense linear algebra or the pattern that generated the data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from pohlang.factors import Supervision, lfl
from pohlang.factors.base import TrainingConfig
from pohlang.factors.method import FactorMethod
from pohlang.factors.observations import Observations
from pohlang.factors.training import train_factor_model
from pohlang.runtime.parallel import limit_threads

TRANSFORMS = ["adjacency", "modularity", "laplacian"]


def build_method(name, transform="adjacency", levels=3, seed=0):
    return FactorMethod(name, transform, np.arange(levels if name == "lfl" else 0, dtype=float), name == "lfl", seed)


def build_graph(first, second, size):
    ends, side = (np.array(end, np.int32) for end in (first, second)), np.zeros((size, 0), np.float32)
    pair_side = np.zeros((len(first), 0), np.float32)
    return Observations(
        (size, size), *ends, np.ones(len(first)), "undirected", True, side, side, pair_side
    ).deduplicate(False)


def generate_communities(row_count, community_count, links_per_row=8, seed=0):
    rng = np.random.default_rng(seed)
    first = np.repeat(np.arange(row_count), links_per_row)
    second = rng.integers(row_count // community_count, size=len(first)) * community_count + first % community_count
    second = np.where(rng.random(len(first)) < 0.1, rng.integers(row_count, size=len(first)), second)
    return first[first != second], second[first != second]


def score_all_pairs(result):
    return result.scorer.score_all_columns(np.arange(len(result.scorer.rows) - 1))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("is_implicit_feedback", [False, True])
@pytest.mark.parametrize(
    "layout, size", [("bipartite", 20), ("undirected", 20), ("bipartite", 800), ("undirected", 600)]
)
def test_socdim_finds_the_leading_vectors(
    make_observations, build_dense_matrix, layout, size, is_implicit_feedback, transform
):
    observations = make_observations(layout, is_implicit_feedback, size, density=0.6)
    matrix, result = (
        build_dense_matrix(observations, transform),
        build_method("socdim", transform).build_trainer(observations).train(TrainingConfig(2, 0)),
    )
    if layout == "bipartite":
        vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    else:
        values, vectors = (np.flip(part, -1) for part in np.linalg.eigh(matrix))
    expected = vectors[:, :2] * values[:2]
    assert result.convergence_info["status"] == "optimal"
    assert result.objective == pytest.approx(np.square(values[2:]).sum(), rel=1e-3)
    np.testing.assert_allclose(np.abs(result.latent), np.abs(expected), atol=0.02 * np.abs(expected).max())


def test_socdim_symmetrizes_a_directed_graph(make_observations, build_dense_matrix):
    observations = make_observations("directed", is_implicit_feedback=True)
    values = np.linalg.eigvalsh(
        build_dense_matrix(observations, "adjacency") + build_dense_matrix(observations, "adjacency").T
    )[::-1]
    latent = build_method("socdim").build_trainer(observations).train(TrainingConfig(3, 0)).latent
    np.testing.assert_allclose(np.linalg.norm(latent, axis=0), values[:3], rtol=1e-4)


def test_a_dominant_mean_does_not_hide_the_other_vectors(make_observations, build_dense_matrix):
    observations = make_observations(size=800)
    observations = replace(observations, values=observations.values + 1_000)
    latent = build_method("socdim").build_trainer(observations).train(TrainingConfig(3, 0)).latent
    np.testing.assert_allclose(
        np.linalg.norm(latent, axis=0), np.linalg.svd(build_dense_matrix(observations, "adjacency"))[1][:3], rtol=1e-3
    )


def test_every_large_component_gets_its_eigenvector():
    first, second = generate_communities(200, 1)
    observations = build_graph(
        *(np.concatenate([end + 200 * part for part in range(4)]) for end in (first, second)), 801
    )
    latent = train_factor_model(observations, build_method("socdim", "laplacian"), 4).result.latent
    np.testing.assert_allclose(latent[:800] @ latent[:800].T, np.kron(np.eye(4), np.ones((200, 200))), atol=0.02)
    assert not latent[800].any()


@pytest.mark.parametrize("name", ["socdim", "smf", "mf"])
def test_isolated_pairs_do_not_take_the_features(name):
    first, second = generate_communities(900, 3)
    isolated_rows = np.arange(900, 940, 2)
    observations = build_graph(np.append(first, isolated_rows), np.append(second, isolated_rows + 1), 940)
    rank = 2 if name == "mf" else 3  # its biases do the work of one feature
    latent = train_factor_model(
        observations, build_method(name, "laplacian"), rank, None if name == "socdim" else 0.01
    ).result.latent[:900]
    is_same_community = np.equal.outer(np.arange(900) % 3, np.arange(900) % 3)
    assert (latent @ latent.T)[is_same_community].mean() > 0.9 > 0.3 > (latent @ latent.T)[~is_same_community].mean()


def test_smf_without_labels_shrinks_the_singular_values(make_observations, build_dense_matrix):
    observations = make_observations(size=30)
    left, values, right = np.linalg.svd(build_dense_matrix(observations, "adjacency"))
    result = train_factor_model(observations, build_method("smf"), 3, 2.0).result
    np.testing.assert_allclose(score_all_pairs(result)[..., 0], left[:, :3] * (values[:3] - 1) @ right[:3], atol=1e-4)


def test_smf_converges_quickly_when_labels_dominate():
    labels = [Supervision(np.eye(3)[np.random.default_rng(0).integers(3, size=9_000)], "class")]
    convergence_info = train_factor_model(
        build_graph(*generate_communities(9_000, 3), 9_000), build_method("smf", "laplacian"), 4, 0.01, labels
    ).result.convergence_info
    assert convergence_info["status"] == "local optimum"
    assert convergence_info["iterations"] < 80


@pytest.mark.parametrize("is_implicit_feedback", [False, True])
def test_mf_matches_a_general_optimizer(make_observations, is_implicit_feedback):
    observations = make_observations(is_implicit_feedback=is_implicit_feedback, size=12, density=0.7)
    result, (rows, columns) = train_factor_model(observations, build_method("mf"), 2, 1.0).result, observations.shape
    effects = build_method("mf").build_trainer(observations).effects
    row_penalty, column_penalty = (
        (1.0, 1.0) if is_implicit_feedback else (penalties[0] for penalties in effects.penalties)
    )
    matrix = np.full(observations.shape, 0.0 if is_implicit_feedback else np.nan)
    matrix[observations.first, observations.second] = observations.values

    def objective(x):
        u, v, mean = x[: 3 * rows].reshape(rows, 3), x[3 * rows : -1].reshape(columns, 3), x[-1]
        error = np.nansum((u[:, :2] @ v[:, :2].T + u[:, 2:] + v[:, 2] + mean - matrix) ** 2)
        return error + ((u**2 * [1, 1, row_penalty]).sum() + (v**2 * [1, 1, column_penalty]).sum() + 0.01 * mean**2) / 2

    starts = np.random.default_rng(0).normal(size=(4, 3 * (rows + columns) + 1))
    assert result.objective == pytest.approx(min(minimize(objective, start).fun for start in starts), rel=2e-3)
    assert result.convergence_info == {
        "status": "local optimum",
        "gap": None,
        "iterations": result.convergence_info["iterations"],
    }


def test_negative_sampling_keeps_link_probabilities_calibrated(monkeypatch):
    observations = build_graph(*generate_communities(600, 3), 600)
    exact = train_factor_model(observations, build_method("lfl", levels=2), 3, 5.0).result
    monkeypatch.setattr(lfl, "MIN_NEGATIVE_COUNT", 0)
    sampled = train_factor_model(observations, build_method("lfl", levels=2), 3, 5.0).result
    assert not exact.warnings
    assert "sample" in sampled.warnings[0].message
    for result in (exact, sampled):
        assert score_all_pairs(result)[..., 1].mean() == pytest.approx(
            len(observations) / observations.cell_count, rel=0.1
        )


@pytest.mark.parametrize("layout", ["bipartite", "directed"])
@pytest.mark.parametrize("is_implicit_feedback", [False, True])
def test_a_new_row_of_lfl_does_not_depend_on_its_batch(make_observations, layout, is_implicit_feedback):
    observations = make_observations(layout, is_implicit_feedback, size=150, density=0.2, side=1)
    fold_in, views = (
        train_factor_model(observations, build_method("lfl"), 6, 0.5).result.fold_in,
        observations.get_views(),
    )
    batched = fold_in(views)
    for row in range(8):
        single = fold_in([view.select_rows(np.arange(150) == row) for view in views])
        np.testing.assert_allclose(single[0], batched[row], atol=1e-4 * np.abs(batched).max())


def test_the_penalties_of_biases_are_learned(make_observations):
    observations, rng = make_observations(size=450, density=0.1), np.random.default_rng(0)
    values = rng.normal(0, 0.3, 450)[observations.first] + rng.normal(0, 1, 300)[observations.second]
    effects = (
        build_method("mf")
        .build_trainer(replace(observations, values=values + rng.normal(size=len(observations))))
        .effects
    )
    np.testing.assert_allclose(np.ravel(effects.penalties), [2 / 0.3**2, 2 / 1**2], rtol=0.3)


@pytest.mark.parametrize("name", ["mf", "lfl"])
def test_selected_rank_and_penalty_predict_held_out_entries(make_observations, name):
    observations = make_observations(size=120, levels=5, density=0.5)
    is_held_out = np.arange(len(observations)) % 5 == 0
    output, test = (
        train_factor_model(observations.take(~is_held_out), build_method(name, levels=5)),
        observations.take(is_held_out),
    )
    predicted = build_method(name, levels=5).compute_expected_values(
        output.result.scorer(test.first, test.second, test.pair_side)
    )
    assert output.summary["chosen"] == ["rank", "penalty"]
    assert output.summary["chosen_on"] == "held-out pairs"
    assert 2 <= output.summary["rank"] <= 8
    assert np.std(predicted - test.values) < 0.55 * np.std(test.values)


@pytest.mark.parametrize("name", ["smf", "lfl"])
def test_only_joint_features_memorize_the_labels(make_observations, name):
    observations, labels = make_observations(size=90), np.random.default_rng(3).choice([-1.0, 1.0], (90, 1))

    def compute_r_squared(joint):
        latent = train_factor_model(
            observations, build_method(name), 4, 2.0, [Supervision(labels, "number", 20.0)], joint
        ).result.latent
        return 1 - np.linalg.lstsq(np.column_stack([latent, np.ones(90)]), labels)[1][0] / 90

    assert compute_r_squared(joint=True) > 0.95 > 0.7 > compute_r_squared(joint=False)


@pytest.mark.parametrize("name", ["mf", "socdim", "smf", "lfl"])
def test_results_do_not_depend_on_the_thread_count(name):
    observations = build_graph(*generate_communities(9_000, 3, links_per_row=7), 9_000)
    labels = [Supervision((np.arange(9_000) % 3 - 1.0)[:, None], "number", 1e-4)]
    results = []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            results.append(train_factor_model(observations, build_method(name, levels=2), 2, 10.0, labels).result)
    assert results[0].objective == results[1].objective
    np.testing.assert_array_equal(results[0].latent, results[1].latent)
