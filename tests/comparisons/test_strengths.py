"""The comparison model against cvxpy, SciPy, finite differences and simulated leagues."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from pohlang.comparisons import hessian
from pohlang.comparisons.estimation import ADVANTAGE_VARIANCE, THRESHOLD_VARIANCE, estimate_strengths
from pohlang.comparisons.games import DRAW, LOSS, WIN, aggregate_games, find_components
from pohlang.comparisons.likelihood import expand_likelihood
from pohlang.comparisons.posterior import compute_game_influences, compute_intervals, find_influential_games
from pohlang.errors import DataError


def simulate_games(seed, item_count, game_count, threshold=0.5, advantage=0.3):
    generator = np.random.default_rng(seed)
    strengths = generator.standard_normal(item_count)
    first = generator.integers(item_count, size=game_count)
    second = (first + generator.integers(1, item_count, size=game_count)) % item_count
    margins = strengths[first] - strengths[second] + advantage + generator.logistic(size=game_count)
    outcomes = np.select([margins > threshold, margins < -threshold], [WIN, LOSS], DRAW)
    return strengths - strengths.mean(), (first, second, outcomes)


def aggregate_rows(rows, item_count, weights=None):
    return aggregate_games(*np.array(rows).T, item_count, weights)


@pytest.mark.parametrize("dense_item_limit", [0, 1000])
@pytest.mark.parametrize("game_count", [40, 200])
def test_mode_matches_scipy(game_count, dense_item_limit, monkeypatch):
    monkeypatch.setattr(hessian, "DENSE_ITEM_LIMIT", dense_item_limit)
    _, (first, second, outcomes) = simulate_games(1, 8, game_count)
    generator = np.random.default_rng(2)
    weights, features = generator.uniform(0, 2, game_count), generator.normal(50, 10, (8, 2))
    games = aggregate_games(first, second, outcomes, 8, weights)
    estimate = estimate_strengths(games, has_advantage=True, features=features)
    standardized = (features - features.mean(axis=0)) / features.std(axis=0)

    def compute_objective(point):
        strengths, coefficients, advantage, threshold = point[:8], point[8:10], point[10], np.exp(point[11])
        differences = strengths[first] - strengths[second] + advantage
        wins, losses = expit(differences - threshold), expit(-differences - threshold)
        penalty = ((strengths - standardized @ coefficients) ** 2).sum() / estimate.model.prior_variance
        penalty += coefficients @ coefficients / estimate.coefficient_variance
        penalty += advantage**2 / ADVANTAGE_VARIANCE + threshold**2 / THRESHOLD_VARIANCE
        return penalty / 2 - weights @ np.log(np.choose(outcomes, [wins, 1 - wins - losses, losses]))

    expected = minimize(compute_objective, np.zeros(12), jac="3-point")
    assert estimate.model.strengths == pytest.approx(expected.x[:8], abs=1e-4)
    assert estimate.model.advantage == pytest.approx(expected.x[10], abs=1e-4)
    assert estimate.model.threshold == pytest.approx(np.exp(expected.x[11]), abs=1e-4)
    assert estimate.objective == pytest.approx(expected.fun, abs=1e-7)
    assert estimate.objective - expected.fun - 1e-11 <= estimate.gap < 1e-8


def test_fit_without_prior_matches_cvxpy():
    cvxpy = pytest.importorskip("cvxpy")
    _, (first, second, outcomes) = simulate_games(3, 6, 150, threshold=0)
    strengths = cvxpy.Variable(6)
    margins = cvxpy.multiply(1 - outcomes, strengths[first] - strengths[second])
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(cvxpy.logistic(-margins))), [cvxpy.sum(strengths) == 0]).solve()
    model = estimate_strengths(aggregate_games(first, second, outcomes, 6), prior_variance=math.inf).model
    assert model.strengths == pytest.approx(strengths.value, abs=1e-4)
    assert model.threshold == model.advantage == 0


def test_strength_derivatives_match_finite_differences():
    strengths, rows = simulate_games(4, 7, 60)
    games = aggregate_games(*rows, 7)
    expansion = expand_likelihood(games, strengths, 0.2, 0.4)
    for index, direction in enumerate(np.eye(7)):
        upper, lower = (expand_likelihood(games, strengths + step * direction, 0.2, 0.4) for step in (1e-5, -1e-5))
        expected = (upper.gradient - lower.gradient) / 2e-5
        assert expansion.gradient[index] == pytest.approx((upper.value - lower.value) / 2e-5, abs=1e-6)
        assert expansion.multiply_hessian(direction) == pytest.approx(expected, abs=1e-6)
        assert expansion.compute_hessian_diagonal()[index] == pytest.approx(expected[index], abs=1e-6)


@pytest.mark.parametrize("weight", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("has_advantage", [False, True])
@pytest.mark.parametrize(
    ("rows", "expected_signs"),
    [
        ([(0, 1, WIN), (0, 1, WIN)], [1, -1, 0, 0]),
        ([(0, 1, DRAW), (1, 0, DRAW), (2, 3, DRAW), (3, 2, DRAW)], [0, 0, 0, 0]),
        ([(0, 1, WIN), (1, 0, LOSS), (2, 3, DRAW), (3, 2, DRAW)], [1, -1, 0, 0]),
    ],
)
def test_degenerate_games_give_finite_strengths(rows, expected_signs, has_advantage, weight):
    games = aggregate_rows(rows, 4, np.full(len(rows), weight))
    estimate = estimate_strengths(games, has_advantage=has_advantage)
    intervals = compute_intervals(estimate)
    assert np.sign(estimate.model.strengths.round(7)).tolist() == expected_signs
    assert np.isfinite([intervals.lower, intervals.upper]).all()


def test_invalid_games_raise_data_errors():
    with pytest.raises(DataError, match="comparison 2 has the same item"):
        aggregate_rows([(0, 1, WIN), (1, 1, WIN)], 2)
    with pytest.raises(DataError, match="weight -1"):
        aggregate_rows([(0, 1, WIN)], 2, np.array([-1.0]))
    with pytest.raises(DataError, match="no comparison"):
        estimate_strengths(aggregate_rows([(0, 1, WIN)], 2, np.array([0.0])))
    with pytest.raises(DataError, match="infinite"):
        estimate_strengths(aggregate_rows([(0, 1, WIN)], 2), prior_variance=math.inf)


@pytest.mark.parametrize("seed", range(5))
def test_components_match_scipy(seed):
    _, (first, second, outcomes) = simulate_games(seed, 300, 200)
    expected = connected_components(coo_array((np.ones(200), (first, second)), shape=(300, 300)), directed=False)[1]
    assert find_components(aggregate_games(first, second, outcomes, 300)).tolist() == expected.tolist()


def test_intervals_cover_simulated_strengths_and_ranks():
    covered_strengths, covered_ranks = [], []
    for seed in range(30):
        strengths, rows = simulate_games(seed, 30, 400)
        intervals = compute_intervals(estimate_strengths(aggregate_games(*rows, 30), has_advantage=True))
        ranks = (-strengths).argsort().argsort() + 1
        covered_strengths.append((intervals.lower <= strengths) & (strengths <= intervals.upper))
        covered_ranks.append((intervals.rank_lower <= ranks) & (ranks <= intervals.rank_upper))
    assert 0.87 <= np.mean(covered_strengths) <= 0.93
    assert 0.87 <= np.mean(covered_ranks) <= 0.97


def test_sparse_posterior_matches_dense_posterior(monkeypatch):
    strengths, rows = simulate_games(5, 300, 3000)
    games = aggregate_games(*rows, 300)
    features = (strengths + np.random.default_rng(6).standard_normal(300))[:, None]
    dense = estimate_strengths(games, has_advantage=True, features=features)
    expected = compute_intervals(dense)
    monkeypatch.setattr(hessian, "DENSE_ITEM_LIMIT", 0)
    sparse = estimate_strengths(games, has_advantage=True, features=features)
    intervals = compute_intervals(sparse)
    assert dense.model.prior_variance == pytest.approx(0.5, rel=0.3)  # the variance of a strength given its feature
    assert sparse.model.prior_variance == pytest.approx(dense.model.prior_variance, rel=0.03)
    assert intervals.standard_errors == pytest.approx(expected.standard_errors, rel=0.06)
    assert np.abs(intervals.rank_upper - expected.rank_upper).mean() < 5


def test_influences_match_refits():
    _, rows = simulate_games(9, 6, 120)

    def fit_weighted(weights):
        return estimate_strengths(aggregate_games(*rows, 6, weights), has_advantage=True, prior_variance=1.0)

    estimate = fit_weighted(None)
    influences = compute_game_influences(estimate, 2, *rows)
    expected = np.array([estimate.model.strengths[2] - fit_weighted(row).model.strengths[2] for row in 1 - np.eye(120)])
    assert influences == pytest.approx(expected, rel=0.15, abs=0.003)
    assert np.abs(expected).argmax() in find_influential_games(influences, 3)
