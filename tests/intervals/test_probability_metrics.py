"""The metrics `brier` and `calibration`, their baselines, and the calibration of additive probabilities."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

import pohlang
from pohlang.evaluation.metrics import LabelArrays, compute_metric


def score_classes(metric, classes, probabilities):
    names, indicators = tuple("abcd"[: len(probabilities)]), np.eye(len(probabilities))[classes].T
    predictions = LabelArrays(None, names, indicators, probabilities)
    return compute_metric(metric, LabelArrays(None, names, indicators), predictions)


@pytest.mark.parametrize("class_count", [2, 4])
def test_metrics_match_scikit_learn(class_count):
    generator = np.random.default_rng(0)
    probabilities = softmax(2 * generator.normal(size=(class_count, 500)), axis=0)
    classes = generator.integers(class_count, size=500)
    assert score_classes("brier", classes, probabilities) == pytest.approx(brier_score_loss(classes, probabilities.T))
    outcomes, confidences = classes, probabilities[1]
    if class_count > 2:
        outcomes, confidences = classes == probabilities.argmax(axis=0), probabilities.max(axis=0)
    observed, predicted = calibration_curve(outcomes, confidences, n_bins=10, strategy="uniform")
    counts = np.histogram(confidences, 10, (0, 1))[0]
    expected = np.average(abs(observed - predicted), weights=counts[counts > 0])
    assert score_classes("calibration", classes, probabilities) == pytest.approx(expected)


def test_unknown_tags_are_not_scored():
    truth = LabelArrays(None, ("a", "b"), np.array([[1, np.nan], [0, 1]]), is_exclusive=False)
    predictions = LabelArrays(None, ("a", "b"), np.ones((2, 2)), np.array([[0.75, 0.99], [0.25, 0.5]]), False)
    assert compute_metric("brier", truth, predictions) == pytest.approx((0.0625 + 0.0625 + 0.25) / 3)
    assert compute_metric("calibration", truth, predictions) == pytest.approx(1 / 3)


def test_additive_probabilities_are_calibrated_and_beat_the_base_rate():
    generator = np.random.default_rng(1)
    a, b = generator.normal(size=(2, 6_000))
    is_bad = generator.random(6_000) < expit(1.5 * a + np.sin(2 * b) - 1)
    model = pohlang.parse(
        'fit risk to y as class\npredict risk = additive(a, b)\nshape risk["bad"] increasing a\n'
        "evaluate risk by calibration, brier, error folds holdout"
    )
    holdout = np.where(np.arange(6_000) < 1_500, np.nan, 1)
    evaluation = model.evaluate({"a": a, "b": b, "y": np.where(is_bad, "bad", "good"), "holdout": holdout})
    scores, baselines = evaluation.metrics["risk"], evaluation.baselines["risk"]
    assert baselines["brier"].mean == pytest.approx(np.mean((is_bad[1_500:] - is_bad[:1_500].mean()) ** 2))
    assert baselines["error"].mean == pytest.approx(is_bad[1_500:].mean())
    assert scores["calibration"].mean < 0.03 and scores["brier"].mean < 0.75 * baselines["brier"].mean


def test_coverage_is_rejected_for_classes():
    with pytest.raises(pohlang.PohError, match="`coverage` is for numeric targets"):
        pohlang.parse("fit kind to y as class\nevaluate kind by coverage").check({"y": ["a", "b"]})
