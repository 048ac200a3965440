import numpy as np
import pytest
from sklearn import metrics as reference

from pohlang.evaluation.metrics import LabelArrays, compute_metric


def compute_regression_metric(metric, truth, predicted):
    return compute_metric(metric, LabelArrays(np.array(truth, float)), LabelArrays(np.array(predicted, float)))


def encode_one_hot(codes, class_count):
    return (np.arange(class_count)[:, None] == codes).astype(float)


@pytest.mark.parametrize("seed", range(5))
def test_numbers_with_ties(seed):
    truth, predicted = np.random.default_rng(seed).integers(1, 8, (2, 60)).astype(float)
    signs = [np.sign(entry[:, None] - entry) for entry in (truth, predicted)]
    expected = {
        "mae": reference.mean_absolute_error(truth, predicted),
        "rmse": reference.root_mean_squared_error(truth, predicted),
        "nmse": ((truth - predicted) ** 2).sum() / (truth**2).sum(),
        "tau": (signs[0] * signs[1]).sum() / np.sqrt(abs(signs[0]).sum() * abs(signs[1]).sum()),
        "rho": np.corrcoef(signs[0].sum(axis=1), signs[1].sum(axis=1))[0, 1],
    }
    assert {metric: compute_regression_metric(metric, truth, predicted) for metric in expected} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_squares_stay_in_range(unit):
    assert compute_regression_metric("rmse", [unit, 0], [0, unit]) / unit == pytest.approx(1)
    assert compute_regression_metric("nmse", [unit, 0], [0, unit]) == pytest.approx(2)


def test_only_the_truth_leaves_a_metric_undefined():
    assert (
        compute_regression_metric("tau", [1, 2, 3], [5, 5, 5])
        == compute_regression_metric("rho", [1, 2, 3], [5, 5, 5])
        == 0
    )
    assert (
        compute_regression_metric("tau", [2, 2], [1, 3])
        is compute_regression_metric("rho", [2], [1])
        is compute_regression_metric("nmse", [0, 0], [1, 2])
        is None
    )


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_classes(class_count, seed):
    rng, names = np.random.default_rng(seed), tuple("abcd"[:class_count])
    truth, probabilities = rng.integers(class_count, size=80), rng.integers(1, 4, (class_count, 80)).astype(float)
    probabilities /= probabilities.sum(axis=0)
    chosen = probabilities.argmax(axis=0)
    expected = {
        "error": 1 - reference.accuracy_score(truth, chosen),
        "logloss": reference.log_loss(truth, probabilities.T),
        "auc": reference.roc_auc_score(
            truth, probabilities[1] if class_count == 2 else probabilities.T, multi_class="ovr"
        ),
        "f1_micro": reference.f1_score(truth, chosen, average="micro"),
        "f1_macro": reference.f1_score(truth, chosen, average="macro"),
    }
    label_arrays = (
        LabelArrays(None, names, encode_one_hot(truth, class_count)),
        LabelArrays(None, names, encode_one_hot(chosen, class_count), probabilities),
    )
    assert {metric: compute_metric(metric, *label_arrays) for metric in expected} == pytest.approx(expected)


def test_tags_leave_out_unknown_cells_and_absent_tags():
    rng = np.random.default_rng(0)
    truth, probabilities = (rng.random((4, 90)) < 0.3).astype(float), rng.random((4, 90))
    truth[3], probabilities[3] = 0, 0.1
    known = rng.random(truth.shape) < 0.8
    is_predicted = probabilities > 0.5
    tag_arrays = [(truth[tag, known[tag]], probabilities[tag, known[tag]]) for tag in range(3)]
    expected = {
        "error": np.mean(truth[known] != is_predicted[known]),
        "logloss": reference.log_loss(truth[known], probabilities[known]),
        "auc": np.mean([reference.roc_auc_score(*arrays) for arrays in tag_arrays]),
        "f1_micro": reference.f1_score(truth[known], is_predicted[known]),
        "f1_macro": np.mean(
            [reference.f1_score(indicators, probability > 0.5) for indicators, probability in tag_arrays]
        ),
    }
    true = LabelArrays(None, tuple("abcd"), np.where(known, truth, np.nan), is_exclusive=False)
    predicted = LabelArrays(None, tuple("abcd"), is_predicted.astype(float), probabilities, is_exclusive=False)
    assert {metric: compute_metric(metric, true, predicted) for metric in expected} == pytest.approx(expected)


def test_a_class_that_training_lacks_is_wrong_and_finite():
    truth = LabelArrays(None, ("a", "b", "c"), encode_one_hot(np.array([0, 1, 2]), 3))
    predicted = LabelArrays(
        None, ("a", "c"), encode_one_hot(np.array([0, 0, 1]), 2), np.array([[1, 1, 0], [0, 0, 1.0]])
    )
    assert compute_metric("error", truth, predicted) == pytest.approx(1 / 3)
    assert compute_metric("logloss", truth, predicted) == pytest.approx(-np.log(1e-15) / 3)
