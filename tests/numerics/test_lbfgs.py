import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from pohlang.errors import ConvergenceError
from pohlang.numerics import lbfgs
from pohlang.numerics.batched_lbfgs import minimize_batched


def run_lbfgs(objective, initial_point, preconditioner=np.copy, max_iterations=500, propose_point=None):
    return lbfgs.minimize_lbfgs(
        objective, initial_point, lambda _: preconditioner, 1e-12, max_iterations, "Testing", propose_point
    )


def test_minimizes_the_rosenbrock_function():
    result = run_lbfgs(lambda x: (rosen(x), rosen_der(x)), np.full(6, 0.2))
    assert result.converged
    np.testing.assert_allclose(result.point, 1, atol=1e-5)


def test_a_preconditioner_saves_iterations():
    scales = np.logspace(0, 4, 50)

    def quadratic(x):
        return 1 + scales @ (x - 2) ** 2 / 2, scales * (x - 2)

    plain = run_lbfgs(quadratic, np.zeros(50), max_iterations=30)
    scaled = run_lbfgs(quadratic, np.zeros(50), lambda gradient: gradient / scales, 30)
    assert not plain.converged
    assert scaled.converged
    np.testing.assert_allclose(scaled.point, 2)


def test_a_proposed_point_is_accepted_only_if_it_improves():
    scales = np.logspace(0, 4, 50)

    def quadratic(x):
        return 1 + scales @ x**2 / 2, scales * x

    assert run_lbfgs(quadratic, np.ones(50), max_iterations=30, propose_point=np.zeros_like).value == 1
    plain, rejected = (
        run_lbfgs(quadratic, np.ones(50), max_iterations=30, propose_point=propose_point)
        for propose_point in (None, lambda x: 2 * x)
    )
    assert plain.value == rejected.value > 1


def test_each_row_reaches_its_own_optimum_from_a_poor_first_step():
    centers, scales = np.random.default_rng(0).normal(0, 5, (40, 3)), np.logspace(-1, 3, 40)[:, None]

    def pseudo_huber(x):
        losses = np.sqrt(1 + (x - centers) ** 2)
        return scales * losses.sum(axis=1, keepdims=True), scales * (x - centers) / losses

    np.testing.assert_allclose(minimize_batched(pseudo_huber, 0 * centers, np.ones_like, 1e-14), centers, atol=1e-4)


def test_backtracks_from_an_undefined_objective():
    def barrier(x):
        return (100 * x[0] - np.log(x[0]) if x[0] > 0 else np.nan), 100 - 1 / x

    assert run_lbfgs(barrier, np.ones(1)).point[0] == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize("value, gradient", [(np.inf, 1.0), (np.nan, 1.0), (1.0, np.nan)])
def test_divergence_is_an_error(value, gradient):
    with pytest.raises(ConvergenceError, match="diverged"):
        run_lbfgs(lambda x: (value, np.full(2, gradient)), np.zeros(2))
