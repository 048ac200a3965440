"""Shapes hold in the values that a saved fit predicts, and the solution is the constrained optimum."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

TARGETS = {
    "number": ("fit t to y", "t"),
    "log": ("fit t to price as log", "t"),
    "class": ("fit t to outcome as class", "t[bad]"),
    "squared class": ("fit t to outcome as class loss squared", "t[good]"),
    "tag": ("fit t to marks as tags", "t[p]"),
}
EXTRA_TERMS = {
    "plain": "",
    "rule": "city=(i,j) & c>(i,j) -> {}>(i,j) weight 0.3",
    "smooth": "edges near = nearest 4 by a, c\nsmooth t over near weight 0.5",
}


def draw_numbers(rng, count):
    """Half lie near the training range, and the others up to 300 times as far."""
    return rng.normal(1, 2, count) * np.where(rng.random(count) < 0.5, 1, 10 ** rng.uniform(0, 2.5, count))


def draw_inputs(rng, count=400):
    inputs = pd.DataFrame({name: draw_numbers(rng, count) for name in "abc"})
    inputs["city"] = rng.choice(["Lyon", "Oslo", "Rome", "Unseen"], count)
    return inputs.mask(rng.random(inputs.shape) < 0.1)


def save_and_load(text, rows, tmp_path):
    pohlang.parse(text).compile(rows).solve().save(tmp_path / "fit.pohfit")
    return pohlang.load_fit(tmp_path / "fit.pohfit")


def predict_along(fit, inputs, column, steps, output):
    """Return the `output` column, of shape (steps, rows), with `column` set to each of `steps`."""
    stacked = pd.concat([inputs.assign(**{column: step}) for step in steps], ignore_index=True)
    return fit.predict(stacked).table[output].to_numpy().reshape(len(steps), -1)


@pytest.mark.parametrize("predictor", ["additive", "linear"])
@pytest.mark.parametrize(
    ("kind", "extra"),
    [*((kind, "plain") for kind in TARGETS), ("number", "rule"), ("class", "smooth"), ("tag", "rule")],
)
def test_directions_hold_far_outside_the_training_range(kind, extra, predictor, rows, tmp_path):
    rng, (fit_statement, output) = np.random.default_rng(1), TARGETS[kind]
    text = f"{fit_statement}\npredict t = {predictor}(a, b, c, city)\n{EXTRA_TERMS[extra].format(output)}"
    fit = save_and_load(f"{text}\nshape {output} increasing a, c decreasing b", rows, tmp_path)
    limit = 100 if kind == "log" else np.inf  # a larger input overflows the exponential of a line
    inputs, largest_change = draw_inputs(rng), 0
    inputs[["a", "b", "c"]] = inputs[["a", "b", "c"]].clip(-limit, limit)
    for column, sign in (("a", 1), ("b", -1), ("c", 1)):
        start = draw_numbers(rng, len(inputs)).clip(-limit, limit)
        steps = [start, start + 10 ** rng.uniform(-12, 2, len(inputs))]
        changes = sign * np.diff(predict_along(fit, inputs, column, steps, output), axis=0)
        assert changes.min() >= 0
        largest_change = max(largest_change, changes.max())
    assert largest_change > 1e-3


def test_the_property_fails_without_a_shape(rows, tmp_path):
    fit = save_and_load("fit t to y\npredict t = additive(a, b, c, city)", rows, tmp_path)
    values = predict_along(fit, draw_inputs(np.random.default_rng(1)), "a", np.linspace(-3, 3, 9), "t")
    assert np.diff(values, axis=0).min() < -0.1


@pytest.mark.parametrize(
    ("kind", "shape", "sign", "extra"),
    [("number", "convex", 1, "plain"), ("number", "concave", -1, "smooth"), ("log", "convex", 1, "plain")],
)
def test_curvature_holds_far_outside_the_training_range(kind, shape, sign, extra, rows, tmp_path):
    rng = np.random.default_rng(2)
    text = f"{TARGETS[kind][0]}\npredict t = additive(a, b, c, city)\nshape t {shape} a increasing a, b"
    fit, inputs = save_and_load(f"{text}\n{EXTRA_TERMS[extra]}", rows, tmp_path), draw_inputs(rng)
    center, radius = draw_numbers(rng, len(inputs)).clip(-60, 60), 10 ** rng.uniform(-2, 1.5, len(inputs))
    values = predict_along(fit, inputs, "a", [center - radius, center, center + radius], "t")
    assert (sign * np.diff(values, 2, axis=0) >= -1e-10 * np.maximum(abs(values).max(axis=0), 1)).all()
    assert np.diff(values, axis=0).min() >= 0 and np.ptp(values, axis=0).max() > 1


def test_a_linear_shape_gives_bounded_least_squares(rows):
    rows = rows.dropna()
    model = pohlang.parse("fit t to y\npredict t = linear(a, b, c) penalty 0\nshape t increasing a, c")
    design = np.column_stack([rows[["a", "b", "c"]], np.ones(len(rows))])
    expected = lsq_linear(design, rows.y.to_numpy(float), ([0, -np.inf, 0, -np.inf], np.inf), method="bvls").x
    assert expected[2] == 0
    solution = model.compile(rows).solve()
    np.testing.assert_allclose(solution.values["t"], design @ expected, atol=1e-4)
    assert solution.explain(1).accounts[0].linear.coefficients[2].coefficient == 0


def test_rounding_keeps_a_direction(rows, tmp_path):
    text = "fit t to y\npredict t = additive(a, b, c, city)\nshape t increasing a\nround t to 0.25"
    inputs = draw_inputs(np.random.default_rng(3))
    values = predict_along(save_and_load(text, rows, tmp_path), inputs, "a", np.linspace(-4, 4, 30), "t")
    assert np.diff(values, axis=0).min() == 0 < np.diff(values, axis=0).max() and not (values % 0.25).any()


@pytest.mark.parametrize(
    "text",
    [
        "fit t to y\npredict t = additive(a, b, city)\nshape t increasing a convex b",
        "fit t to y\nfit t to 0 weight 0.1\npredict t = additive(a, b, city)",
        "fit t to outcome as class\npredict t = additive(a, b)\nshape t[good] increasing a",
        "fit t to outcome as class loss squared\npredict t = additive(a, b)",
        "fit t to level as class\npredict t = additive(a, b) interactions 0",
        "fit t to marks as tags\npredict t = additive(a, b) interactions 0\nshape t[q] decreasing b",
        "fit t to y\npredict t = additive(a, c)\nshape t increasing a, c\ncity=(i,j) & a>(i,j) -> t<(i,j) weight 0.2",
        "fit t to y loss absolute\npredict t = additive(a, c)\nshape t increasing a, c",
        "fit t to outcome as class\npredict t = linear(a, c)\nshape t[bad] increasing a, c",
        "fit t to y\npredict t = additive(a, c) + free\ncity=(i,j) & a>(i,j) -> t>=(i,j) hard\nbound t at most 2",
    ],
)
def test_the_objective_agrees_with_cvxpy(text, rows):
    program = pohlang.parse(text).compile(rows.head(70))
    solution, (problem, _) = program.solve(), program.to_cvxpy()
    problem.solve(cp.CLARABEL)
    assert solution.status == "optimal" and solution.gap <= 1e-4
    assert solution.objective == pytest.approx(problem.value, rel=solution.gap + 2e-6)


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
def test_every_solver_gives_the_same_plain_fit(solver, rows):
    text = "fit t to outcome as class\npredict t = additive(a, b, city)\nshape t[bad] increasing a decreasing b"
    program = pohlang.parse(text).compile(rows)
    expected, actual = (program.solve(solver=name).table["t[bad]"] for name in ("auto", solver))
    np.testing.assert_allclose(actual, expected, atol=2e-3)
