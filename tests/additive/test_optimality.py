"""The exposed problem, solved independently by cvxpy, has the optimum that the fit reports."""

import cvxpy as cp
import numpy as np
import pytest

from pohlang.additive import AdditiveInput, design, fit_additive
from pohlang.additive.constraints import ShapeCone
from pohlang.additive.quadratic_program import solve_cone_qp
from pohlang.runtime.parallel import limit_threads


def generate_problem(likelihood, row_count=120):
    generator = np.random.default_rng(1)
    a, b, c, noise = generator.normal(size=(4, row_count))
    codes = generator.integers(-1, 3, row_count)
    scores = np.sin(2 * a) + 2 * a * b + np.cos(2 * c) + codes * a + noise / 2
    labels = {"gaussian": scores, "binary": 1.0 * (scores > 0), "multiclass": np.digitize(scores, [-1, 1])}[likelihood]
    sign = int(likelihood != "multiclass")
    b[::9] = np.nan
    inputs = [AdditiveInput(a, False, sign), AdditiveInput(b, False, -sign), AdditiveInput(c, False, 0, sign)]
    return [*inputs, AdditiveInput(codes, True)], labels, generator.uniform(0.5, 2, row_count)


@pytest.mark.parametrize("likelihood", ["gaussian", "binary", "multiclass"])
def test_objective_matches_cvxpy(likelihood):
    inputs, labels, weights = generate_problem(likelihood)
    fit = fit_additive(inputs, labels, likelihood, weights)
    assert fit.basis.layout.pairs
    coefficients = cp.Variable(fit.coefficients.shape)
    scores = fit.build_design_matrix([column.values for column in inputs]) @ coefficients
    if likelihood == "gaussian":
        losses = cp.square(scores[:, 0] - (labels - fit.label_offset) / fit.label_scale) / 2
    elif likelihood == "binary":
        losses = cp.logistic(cp.multiply(1 - 2 * labels, scores[:, 0]))
    else:
        losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(np.eye(3)[labels], scores), axis=1)
    penalty = cp.sum(fit.precision @ cp.square(coefficients - fit.prior_mean)) / 2
    objective = weights / weights.mean() @ losses / fit.noise_variance + penalty
    constraints = []
    if likelihood != "multiclass":
        auxiliary = cp.Variable(len(fit.cone.group_starts))
        constraints = [fit.cone.build_inequalities() @ cp.hstack([coefficients[:, 0], auxiliary]) >= 0]
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    coefficients.value = fit.coefficients
    assert objective.value == pytest.approx(fit.objective)
    assert -1e-5 <= fit.objective - optimum <= fit.gap + 1e-5
    assert fit.gap <= 1e-5 * fit.objective


@pytest.mark.parametrize("seed", range(4))
def test_sign_constrained_regression_matches_cvxpy(seed):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(30, 12)) * 10.0 ** generator.integers(-2, 3, 12)
    labels, signs = generator.normal(size=30), generator.integers(-1, 2, 12)
    solution = solve_cone_qp(matrix.T @ matrix, matrix.T @ labels, ShapeCone.from_signs(signs))
    variable = cp.Variable(12)
    objective = cp.Minimize(cp.sum_squares(matrix @ variable - labels) / 2)
    optimum = cp.Problem(objective, [cp.multiply(signs, variable) >= 0]).solve(solver="CLARABEL")
    assert np.all(signs * solution.coefficients >= 0)
    assert -1e-6 <= np.sum((matrix @ solution.coefficients - labels) ** 2) / 2 - optimum <= solution.gap + 1e-6
    assert solution.gap < 1e-5


@pytest.mark.parametrize(
    ("likelihood", "max_column_count"), [("gaussian", 100), ("gaussian", 0), ("binary", 100), ("multiclass", 100)]
)
def test_sparse_design_matches_dense_at_any_thread_count(likelihood, max_column_count, monkeypatch):
    inputs, labels, weights = generate_problem(likelihood, 400)
    dense = fit_additive(inputs, labels, likelihood, weights)
    monkeypatch.setattr(design, "MAX_DENSE_ENTRY_COUNT", 0)
    monkeypatch.setattr(design, "CHUNK_ROW_COUNT", 20)
    monkeypatch.setattr(design, "MAX_SPARSE_GRAM_COLUMN_COUNT", max_column_count)
    results = []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            results.append(fit_additive(inputs, labels, likelihood, weights).coefficients)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], dense.coefficients, atol=1e-4)
