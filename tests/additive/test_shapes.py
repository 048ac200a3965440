"""Stated shapes hold in the predictions, for every input."""

import numpy as np
import pytest

from pohlang.additive import AdditiveInput, fit_additive

SHAPES = [(1, 0), (-1, 0), (1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1), (0, 0)]


def generate_problem(seed, likelihood):
    """Skewed, discrete and incomplete columns, with labels that ignore the shapes and have interactions."""
    generator = np.random.default_rng(seed)
    row_count = int(generator.choice([3, 15, 60, 400]))
    shapes = [SHAPES[0], SHAPES[1], *(SHAPES[index] for index in generator.choice(len(SHAPES), 3))]
    normals = generator.normal(size=(len(shapes), row_count))
    transforms = [lambda x: x, lambda x: np.exp(2 * x), np.round, lambda x: 1.0 * (x > 0), lambda x: 1e9 + 1e4 * x]
    columns = [transforms[generator.integers(len(transforms))](values.copy()) for values in normals]
    columns[1][generator.random(row_count) < 0.15] = np.nan
    codes = generator.integers(-1, 3, row_count)
    labels = (
        np.sin(2 * normals).sum(axis=0) + 2 * normals[0] * normals[1] + normals[0] * codes + normals[1] * normals[2]
    )
    inputs = [AdditiveInput(values, False, *shape) for values, shape in zip(columns, shapes, strict=True)]
    return [*inputs, AdditiveInput(codes, True)], labels if likelihood == "gaussian" else 1.0 * (labels > 0)


def draw_values(generator, column, count):
    """Training values, values between them, and values up to a million ranges away."""
    if column.is_categorical:
        return generator.integers(-1, 5, count)
    finite = column.values[np.isfinite(column.values)]
    distances = generator.choice([0, 0.01, 0.3, 3, 1e6], count) * (np.ptp(finite) or 1)
    return generator.choice(finite, count) + distances * generator.normal(size=count)


def assert_shapes_hold(model, inputs, generator, count=3_000):
    for index, column in enumerate(inputs):
        if not column.direction and not column.curvature:
            continue
        columns = [draw_values(generator, other, count) for other in inputs]
        columns[1][generator.random(count) < 0.1] = np.nan
        points = np.sort([draw_values(generator, column, count) for _ in range(3)], axis=0)
        variants = [[*columns[:index], values, *columns[index + 1 :]] for values in points]
        predictions = np.array([model.predict(variant) for variant in variants])
        assert np.all(column.direction * np.diff(predictions, axis=0) >= 0)
        scores = np.array([model.compute_scores(variant)[:, 0] for variant in variants])
        fractions = (points[1] - points[0]) / np.maximum(points[2] - points[0], 1e-300)
        chords = scores[0] + fractions * (scores[2] - scores[0])
        assert np.all(column.curvature * (chords - scores[1]) >= -1e-12 * (1 + abs(scores).max(axis=0)))


@pytest.mark.parametrize("likelihood", ["gaussian", "binary"])
@pytest.mark.parametrize("seed", range(12))
def test_no_input_violates_a_shape(seed, likelihood):
    inputs, labels = generate_problem(seed, likelihood)
    fit = fit_additive(inputs, labels, likelihood)
    assert fit.gap <= 1e-4 * max(fit.objective, 1)
    assert_shapes_hold(fit.model, inputs, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(6))
def test_projected_coefficients_satisfy_the_shapes(seed):
    inputs, labels = generate_problem(seed, "gaussian")
    fit, generator = fit_additive(inputs, labels), np.random.default_rng(seed)
    coefficients = generator.normal(size=fit.coefficients.shape)
    with pytest.raises(AssertionError):
        assert_shapes_hold(fit.build_model(coefficients), inputs, generator)
    assert_shapes_hold(fit.build_model(fit.project_coefficients(coefficients)), inputs, generator)


@pytest.mark.parametrize(
    ("function", "direction", "curvature", "expected"),
    [
        (np.negative, 1, 0, ["increasing"]),
        (np.square, -1, 0, ["decreasing"]),
        (np.square, 0, -1, ["concave"]),
        (np.square, 0, 1, []),
        (np.tanh, 1, 0, []),
        (np.zeros_like, -1, 1, []),
    ],
)
def test_only_contradicted_shapes_are_reported(function, direction, curvature, expected):
    other, values, noise = np.random.default_rng(0).normal(size=(3, 300))
    inputs = [AdditiveInput(other), AdditiveInput(values, False, direction, curvature)]
    conflicts = fit_additive(inputs, other + function(values) + noise / 2).conflicts
    assert [(conflict.column_index, conflict.shape) for conflict in conflicts] == [(1, shape) for shape in expected]


@pytest.mark.parametrize("curvature", [1, -1])
@pytest.mark.parametrize("outlier", [3.0, 1e6, 1e12])
def test_curvature_tolerates_outliers_and_nearly_equal_values(curvature, outlier):
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 4, 200).astype(float)
    values = np.append(outlier, labels[1:] + 1e-15 * generator.normal(size=199))
    inputs = [AdditiveInput(values, False, 1, curvature), AdditiveInput(generator.normal(size=200))]
    fit = fit_additive(inputs, labels)
    assert np.std(fit.model.predict([column.values for column in inputs]) - labels) < 1.05 * labels.std()
    assert_shapes_hold(fit.model, inputs, generator)
