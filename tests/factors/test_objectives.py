"""Each objective against its formula written out densely, and each gradient against finite differences."""

import numpy as np
import pytest
from scipy.special import log_softmax

from pohlang.factors import Supervision
from pohlang.factors.base import TrainingConfig
from pohlang.factors.bilinear_form import build_least_squares_form
from pohlang.factors.label_loss import LabelLoss
from pohlang.factors.lfl import LflTrainer
from pohlang.factors.observation_loss import ObservationLoss
from pohlang.factors.smf import SmfObjective, SmfTrainer
from pohlang.numerics.dense import flatten_arrays, unflatten_arrays

LAYOUTS = ["bipartite", "directed", "undirected"]


def generate_supervision(row_count):
    rng = np.random.default_rng(1)
    classes, numbers = np.eye(3)[rng.integers(3, size=row_count)], rng.normal(size=(row_count, 1))
    tags = np.where(rng.random((row_count, 2)) < 0.3, np.nan, rng.integers(2, size=(row_count, 2)))
    classes[::3], numbers[::2] = np.nan, np.nan
    return [Supervision(classes, "class", 0.7), Supervision(tags, "tags", 2.0), Supervision(numbers, "number", 0.4)]


def generate_point(shapes):
    rng = np.random.default_rng(2)
    return flatten_arrays([0.5 * rng.normal(size=shape) for shape in shapes], np.float64)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_ordinal", [False, True])
@pytest.mark.parametrize("is_implicit_feedback, transform", [(False, "laplacian"), (True, "modularity")])
def test_lfl_gradient(make_observations, check_gradient, layout, is_ordinal, is_implicit_feedback, transform):
    observations = make_observations(
        layout, is_implicit_feedback, size=7, side=2, pair_side=0 if is_implicit_feedback else 1
    )
    trainer = LflTrainer(observations, transform, np.arange(3.0), is_ordinal, 0)
    objective = trainer.build_objective(TrainingConfig(2, 0.8, generate_supervision(7)))
    for prior in objective.priors:  # in float32, differences would measure rounding
        prior.__init__(
            prior.design[:, :-1].astype(float),
            np.minimum(prior.penalties, 5),
            prior.factor_count,
            prior.intercept_mask.any(),
        )
    check_gradient(objective, generate_point(objective.shapes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nominal_lfl_is_the_log_linear_model(make_observations, layout):
    observations = make_observations(layout)
    objective = LflTrainer(observations, "adjacency", np.arange(3.0), False, 0).build_objective(TrainingConfig(2, 1.0))
    point = generate_point(objective.shapes)
    rows, columns, mixing, _ = unflatten_arrays(point, objective.shapes)
    left = rows[:, :6].reshape(-1, 3, 2)
    right = columns[:, :6].reshape(-1, 3, 2) if layout == "bipartite" else left
    biases = (rows if layout == "undirected" else columns)[:, -3:]
    logits = np.einsum("ira,ab,jrb->ijr", left, mixing if layout == "directed" else np.eye(2), right)
    logits += rows[:, None, -3:] + biases
    expected = -log_softmax(logits, axis=2)[
        observations.first, observations.second, observations.values.astype(int)
    ].sum()
    penalties = sum(
        prior.compute_cost(parameters) for prior, parameters in zip(objective.priors, (rows, columns), strict=False)
    )
    assert objective(point)[0] == pytest.approx(expected + penalties + np.square(mixing).sum() / 2)


@pytest.mark.parametrize("band_row_count", [300, 100_000])
def test_tiles_count_every_observation_once(make_observations, monkeypatch, band_row_count):
    monkeypatch.setattr("pohlang.factors.observation_loss.BAND_ROW_COUNT", band_row_count)
    observations = make_observations(size=700, density=0.6)
    loss, parameter_matrices = (
        ObservationLoss(observations),
        [generate_point([(size, 3)]).reshape(size, 3) for size in observations.shape],
    )
    assert len(loss.diagonals) > 1
    gradients = [np.zeros_like(parameter_matrix) for parameter_matrix in parameter_matrices]
    value = loss.add_gradient(build_least_squares_form(2), parameter_matrices, gradients)
    errors = np.zeros(observations.shape)
    fitted = (
        parameter_matrices[0][:, :2] @ parameter_matrices[1][:, :2].T
        + parameter_matrices[0][:, 2:]
        + parameter_matrices[1][:, 2]
    )
    errors[observations.first, observations.second] = (
        fitted[observations.first, observations.second] - observations.values
    )
    assert value == pytest.approx(np.square(errors).sum())
    np.testing.assert_allclose(gradients[0][:, :2], 2 * errors @ parameter_matrices[1][:, :2], atol=1e-8)
    np.testing.assert_allclose(gradients[1][:, 2], 2 * errors.sum(axis=0), atol=1e-8)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_implicit_feedback", [False, True])
@pytest.mark.parametrize("transform", ["adjacency", "modularity", "laplacian"])
def test_smf_objective_and_gradient(
    make_observations, build_dense_matrix, check_gradient, layout, is_implicit_feedback, transform
):
    observations, targets = (
        make_observations(layout, is_implicit_feedback, size=9, density=0.7),
        generate_supervision(9),
    )
    matrix = SmfTrainer(observations, transform, 0, 0).transform.build_operator(
        observations.symmetrize().average_duplicates(), np.float64
    )
    objective = SmfObjective(
        matrix, layout, 2, 0.6, LabelLoss(targets, logistic=False), matrix.compute_squared_frobenius_norm()
    )
    point = generate_point(objective.shapes)
    rows, coupling, weights = unflatten_arrays(point, objective.shapes)
    fitted = rows @ coupling.T if layout == "bipartite" else rows @ coupling @ rows.T
    errors = rows @ weights[:-1] + weights[-1] - np.hstack([target.labels for target in targets])
    expected = np.square(build_dense_matrix(observations, transform) - fitted).sum() + np.nansum(
        errors**2 * [0.7, 0.7, 0.7, 2, 2, 0.4]
    )
    penalty = 0.3 * sum(np.square(block).sum() for block in (rows, coupling, weights[:-1]))
    assert objective(point)[0] == pytest.approx(expected + penalty)
    balanced = objective.rebalance(point)
    penalty_decrease = 0.3 * (point @ point - balanced @ balanced)
    assert penalty_decrease > 0
    assert objective(balanced)[0] == pytest.approx(expected + penalty - penalty_decrease)
    check_gradient(objective, point)
