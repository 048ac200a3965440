"""Predictions, intervals, summaries and storage of a fitted model, and degenerate inputs."""

import json
import subprocess
import sys

import numpy as np
import pytest

from pohlang.additive import AdditiveInput, AdditiveModel, fit_additive
from pohlang.errors import DataError, ModelError, UsageError


def generate_rows(generator, row_count):
    """Return the columns and the noiseless scores. Columns 0 and 1 interact."""
    a, b, c = generator.normal(size=(3, row_count))
    codes = generator.integers(0, 3, row_count)
    return [a, b, c, codes], a + np.sin(2 * c) + 0.7 * a * b + 0.5 * codes


def fit_columns(columns, labels, *arguments, **options):
    inputs = [AdditiveInput(values, is_categorical=values.dtype.kind == "i") for values in columns]
    return fit_additive(inputs, labels, *arguments, **options)


@pytest.fixture(scope="module")
def trained():
    generator = np.random.default_rng(0)
    columns, scores = generate_rows(generator, 600)
    return fit_columns(columns, scores + 0.3 * generator.normal(size=600)).model, *generate_rows(generator, 1_000)


def test_model_recovers_curves_and_the_interaction(trained):
    model, columns, scores = trained
    assert np.std(model.predict(columns) - scores) < 0.17
    assert model.describe_surfaces()[0].pair == (0, 1)
    curve = model.describe_curve(2)
    errors = (curve.values[:-1, 0] - np.sin(2 * curve.nodes))[3:-3]
    assert np.all(abs(errors - errors.mean()) < 4 * curve.std[3:-4])
    assert curve.std[0] > 3 * np.median(curve.std)
    assert curve.density.sum() == pytest.approx(1)


def test_contributions_sum_to_the_prediction(trained):
    model, columns, _ = trained
    totals = model.intercept + model.compute_contributions(columns).sum(axis=1)
    np.testing.assert_allclose(totals[:, 0], model.predict(columns), atol=1e-12)


def test_json_round_trip_preserves_predictions_and_intervals(trained):
    model, columns, _ = trained
    text = json.dumps({name: array.tolist() for name, array in model.to_arrays().items()}, allow_nan=False)
    restored = AdditiveModel.from_arrays(json.loads(text))
    np.testing.assert_array_equal(restored.predict_interval(columns, 0.8), model.predict_interval(columns, 0.8))
    assert restored.predict([values[:0] for values in columns]).shape == (0,)


@pytest.mark.parametrize(("label_count", "draw_count"), [(15, 40), (200, 6)])
@pytest.mark.parametrize("degrees_of_freedom", [3, 1_000])
def test_intervals_have_nominal_coverage(label_count, draw_count, degrees_of_freedom):
    generator = np.random.default_rng(label_count)
    levels, coverages = [0.5, 0.9], []
    for _ in range(draw_count):
        columns, scores = generate_rows(generator, label_count + 500)
        labels = scores + generator.standard_t(degrees_of_freedom, len(scores))
        model = fit_columns([values[:label_count] for values in columns], labels[:label_count]).model
        bounds = np.array([model.predict_interval(columns, level) for level in levels])
        coverages.append(((bounds[:, 0] <= labels) & (labels <= bounds[:, 1]))[:, label_count:].mean(axis=1))
    assert np.all(abs(np.mean(coverages, axis=0) - levels) < [0.07, 0.045])


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_approach_the_true_ones(class_count):
    generator = np.random.default_rng(0)
    columns, scores = generate_rows(generator, 1_500)
    logits = np.column_stack([np.zeros(len(scores)), scores, columns[1]])[:, :class_count]
    labels = np.argmax(logits + generator.gumbel(size=logits.shape), axis=1)
    expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    model = fit_columns(columns, labels, "binary" if class_count == 2 else "multiclass").model
    assert abs(model.predict(columns) - (expected[:, 1] if class_count == 2 else expected)).mean() < 0.06


def test_one_label_predicts_that_label_and_refuses_an_interval():
    values = np.arange(5.0)
    model = fit_additive([AdditiveInput(values, direction=-1)], np.array([np.nan, 70, np.nan, np.nan, np.nan])).model
    np.testing.assert_allclose(model.predict([values]), 70, rtol=1e-6)
    assert np.all(np.diff(model.predict([values])) < 0)
    with pytest.raises(DataError, match="at least 2 different labels"):
        model.predict_interval([values], 0.9)


@pytest.mark.parametrize("uninformative", [np.full(80, 3.0), np.full(80, np.nan), np.arange(80), np.full(80, -1)])
def test_constant_empty_and_unique_columns_have_no_effect(uninformative):
    values, noise = np.random.default_rng(0).normal(size=(2, 80))
    expected = fit_columns([values], values + noise).model.predict([values])
    model = fit_columns([values, uninformative], values + noise).model
    np.testing.assert_allclose(model.predict([values, uninformative]), expected, atol=1e-9)


def test_missing_values_and_categories_have_their_own_effects():
    generator = np.random.default_rng(0)
    values, codes = generator.normal(size=400), generator.integers(-1, 2, 400)
    labels = np.where(values > 1, -5, values) + 3 * (codes < 0) + 0.1 * generator.normal(size=400)
    model = fit_columns([np.where(values > 1, np.nan, values), codes], labels).model
    predictions = model.predict([np.array([np.nan, 0, 0, 0]), np.array([0, 0, -1, 99])])
    np.testing.assert_allclose(predictions, [-5, 0, 3, 1], atol=0.3)


def test_weights_select_the_reliable_rows():
    values = np.random.default_rng(0).normal(size=200)
    is_reliable = np.arange(200) % 2 == 0
    model = fit_columns([values], np.where(is_reliable, values, -values), weights=np.where(is_reliable, 1e3, 1)).model
    np.testing.assert_allclose(model.predict([values]), values, atol=0.15)


@pytest.mark.parametrize("interaction_count", [0, 1])
def test_interaction_count_limits_the_surfaces(interaction_count):
    columns, scores = generate_rows(np.random.default_rng(0), 200)
    model = fit_columns(columns, scores, interaction_count=interaction_count).model
    assert [surface.pair for surface in model.describe_surfaces()] == [(0, 1)] * interaction_count


def test_500_columns_with_few_relevant_ones():
    generator = np.random.default_rng(0)
    columns = generator.normal(size=(500, 700))
    scores = columns[:3].sum(axis=0)
    model = fit_columns(list(columns[:, :200]), scores[:200] + 0.3 * generator.normal(size=200)).model
    assert np.std(model.predict(list(columns[:, 200:])) - scores[200:]) < 0.4 * scores.std()


def test_separable_classes_and_a_single_class_give_finite_logits():
    values = np.linspace(-1, 1, 100)
    fit = fit_columns([values], 1.0 * (values > 0), "binary")
    probabilities = fit.model.predict([values])
    np.testing.assert_array_equal(probabilities > 0.5, values > 0)
    assert 0 < probabilities.min() < 0.02
    assert fit.gap < 1e-4
    assert np.all(abs(fit_columns([values], np.zeros(100), "binary").model.predict([values]) - 0.025) < 0.025)


def test_invalid_arguments_raise_clear_errors(trained):
    codes = np.arange(6) % 3
    with pytest.raises(ModelError, match="no order"):
        fit_additive([AdditiveInput(codes, True, direction=1)], np.arange(6.0))
    with pytest.raises(ModelError, match="softmax"):
        fit_additive([AdditiveInput(np.arange(6.0), direction=1)], codes, "multiclass")
    with pytest.raises(DataError, match="at least 1 labelled row"):
        fit_columns([codes], np.full(6, np.nan))
    with pytest.raises(UsageError, match="between 0 and 1, but is 90"):
        trained[0].predict_interval(trained[1], 90)


def test_small_fit_imports_neither_numba_nor_cvxpy():
    script = """
import sys, numpy as np
from pohlang.additive import AdditiveInput, AdditiveModel
assert "scipy" not in sys.modules
from pohlang.additive import fit_additive
values = np.arange(50.0)
fit_additive([AdditiveInput(values, direction=1)], np.sin(values)).model.predict_interval([values], 0.9)
assert not {"numba", "cvxpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_many_rows_select_few_pairs_among_correlated_columns():
    generator = np.random.default_rng(0)
    columns = generator.normal(size=(4, 6_000)) + generator.normal(size=6_000)
    labels = columns[0] * columns[2] + columns[1] + generator.normal(size=6_000)
    strongest, *others = fit_columns(list(columns), labels).model.describe_surfaces()
    assert strongest.pair == (0, 2)
    assert len(others) <= 1


def test_many_levels_are_learned_and_an_unseen_level_widens_the_interval():
    generator = np.random.default_rng(0)
    effects, codes = generator.normal(size=150), generator.integers(0, 150, 1_500)
    model = fit_columns([codes], effects[codes] + 0.3 * generator.normal(size=1_500)).model
    assert np.std(model.predict([np.arange(150)]) - effects) < 0.15
    seen, unseen = model.compute_half_widths([np.array([0, 999])], 0.9)
    assert unseen > 2 * seen


def test_few_labels_leave_a_doubtful_directed_slope_positive():
    values = np.random.default_rng(0).normal(size=(2, 12))
    inputs = [AdditiveInput(column, direction=1) for column in values]
    labels = values[0] - 0.2 * values[1] + 0.5 * np.random.default_rng(1).normal(size=12)
    low, high = fit_additive(inputs, labels).model.predict([np.zeros(2), np.array([-1.0, 1.0])])
    assert high - low > 0.05
