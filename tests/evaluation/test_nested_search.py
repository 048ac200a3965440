import json
from itertools import pairwise

import numpy as np
import pytest

import pohlang
from tests.evaluation.support import (
    evaluate_model,
    get_prediction_column,
    make_frame,
    summarize_without_timings,
    tune_model,
)

VALUES = (0.03, 0.1, 0.3, 1.0, 3.0)
VALUE_LIST = ", ".join(map(str, VALUES))
KNN_SMOOTHING = "edges near = nearest 6 by x1, x2\nsmooth t over near\n"
RIDGE = f"param p = 1 tune {VALUE_LIST}\nfit t to y\npredict t = linear(x1, x2, area, city) penalty p\n"
RULES = f"""param u = 1 tune {VALUE_LIST}
param v = 1 tune {VALUE_LIST}
fit t to noisy
near(i,j) & x1>(i,j) -> t>(i,j) weight u
near(i,j) & x2>(i,j) -> t>(i,j) weight v
{KNN_SMOOTHING}"""


def make_noisy_frame(rows, **options):
    frame = make_frame(rows, **options)
    return frame | {"noisy": frame["y"] + np.random.default_rng(5).normal(0, 0.5, rows)}


def test_nested_choices_match_two_plain_loops():
    frame, text = make_frame(32, seed=2), RIDGE + "evaluate t by rmse, tau folds fold"
    result = tune_model(text, frame)

    def scores(rows):
        return {p: evaluate_model(text, rows, params={"p": p}).metrics["t"]["rmse"] for p in VALUES}

    outer_scores = scores(frame)
    assert result.best == {"p": min(VALUES, key=lambda p: outer_scores[p].mean)}
    assert [entry.score.mean for entry in result.candidates] == pytest.approx(
        [outer_scores[p].mean for p in VALUES], 1e-3
    )
    for fold in range(4):
        inner = scores(frame | {"y": np.where(frame["fold"] == fold + 1, np.nan, frame["y"])})
        chosen = min(VALUES, key=lambda p, inner=inner: inner[p].mean)
        assert result.chosen["t"][fold] == {"p": chosen}
        assert result.metrics["t"]["rmse"].folds[fold] == outer_scores[chosen].folds[fold]
    assert len({entry["p"] for entry in result.chosen["t"]}) > 1
    assert json.loads(json.dumps(result.summary(), allow_nan=False))["best"] == result.best


def test_with_an_unread_truth_each_choice_is_made_on_the_other_folds():
    frame, text = make_noisy_frame(80, fold_count=8), RULES + "evaluate t against y by tau folds fold"
    result = tune_model(text, frame)
    scores = np.array([entry.score.folds for entry in result.candidates])
    chosen = [result.candidates[np.delete(scores, fold, 1).mean(axis=1).argmax()].params for fold in range(8)]
    assert result.chosen["t"] == chosen and result.best == result.candidates[scores.mean(axis=1).argmax()].params
    assert result.solves == 25 + len({tuple(entry.values()) for entry in chosen})
    assert (
        result.metrics["t"]["tau"].folds[0]
        == evaluate_model(text, frame, params=chosen[0]).metrics["t"]["tau"].folds[0]
    )


def test_the_search_is_close_to_full_solves_and_far_cheaper():
    frame, text = make_noisy_frame(3_000), RULES + "evaluate t against y by tau folds 2"
    result = tune_model(text, frame)
    full_results = [evaluate_model(text, frame, params=entry.params) for entry in result.candidates]
    assert [entry.score.mean for entry in result.candidates] == pytest.approx(
        [entry.metrics["t"]["tau"].mean for entry in full_results], abs=0.01
    )
    assert result.rounds < 0.6 * sum(entry.rounds for entry in full_results)


def test_the_search_is_close_where_held_out_rows_are_weakly_constrained():
    text = "param w = 1 tune 0.001, 0.01\nfit t to y\nedges near = nearest 10 by x1, x2\nsmooth t over near weight w\n"
    text += "near(i,j) & x1>(i,j) -> t>(i,j) weight 0.001\nevaluate t by tau folds fold"
    frame = make_frame(3_000)
    frame["fold"] = np.where(frame["fold"] == 1, 1, np.nan)
    for entry in tune_model(text, frame).candidates:
        full_results = evaluate_model(text, frame, params=entry.params).metrics["t"]["tau"]
        assert entry.score.mean == pytest.approx(full_results.mean, abs=0.002)


def test_the_grid_is_in_gray_code_order_with_structural_params_outermost():
    text = "param w = 1 tune 3, 0.3, 1\nparam k = 3 tune 3, 5\nfit t to x1\nedges e = nearest k by x2\n"
    result = tune_model(text + "smooth t over e weight w\nevaluate t against y by mae", make_frame())
    settings = [(entry.params["k"], entry.params["w"]) for entry in result.candidates]
    assert settings == [(3, 0.3), (3, 1), (3, 3), (5, 3), (5, 1), (5, 0.3)]
    assert all(first.score != second.score for first, second in pairwise(result.candidates))


def test_a_word_and_a_let_can_be_tuned():
    text = "param by = area tune area, x1\nparam c = 0 tune 0, 0.5, 5\nlet z = by + c * x2\n"
    assert tune_model(text + "fit t to y\npredict t = linear(z)", make_frame()).best == {"by": "x1", "c": 0.5}


def test_a_param_that_is_set_is_not_searched():
    result = tune_model(RULES + "evaluate t against y by mae", make_noisy_frame(40), params={"v": 7})
    assert [entry.params for entry in result.candidates] == [{"u": value} for value in VALUES]


def test_a_single_test_fold_is_tuned_on_the_training_rows():
    frame = make_frame(40, seed=2)
    frame["fold"] = np.where(frame["fold"] == 1, 1, np.nan)
    changed = frame | {"y": np.where(frame["fold"] == 1, 1.3, frame["y"])}
    before, after = (tune_model(RIDGE + "evaluate t by rmse folds fold", entry) for entry in (frame, changed))
    assert before.chosen == after.chosen and before.best != after.best
    assert len(get_prediction_column(before, "prediction")) == 10


def test_a_second_statement_is_nested_on_its_own_folds():
    text = RIDGE + "evaluate t by rmse folds 3\nevaluate t by mae folds fold"
    frame = make_frame(32, seed=2)
    shift = 100.0 * (frame["fold"] == 2)
    # Far above every prediction, the fold's mean error moves with its labels alone, unless the choice saw them.
    low, high = (
        tune_model(text, frame | {"y": frame["y"] + factor * shift}).metrics["t"]["mae"].folds[1] for factor in (1, 2)
    )
    assert high - low == pytest.approx(100, abs=1e-9)


def test_settings_without_a_solution_are_left_out():
    text = (
        "param top = 1 tune -1, 1, 9\nfit t to x1\nbound t at least 0\nbound t at most top\nevaluate t against y by mae"
    )
    result = tune_model(text, make_frame())
    assert [entry.score is None for entry in result.candidates] == [True, False, False]
    assert "contradict" in result.candidates[0].error and "1 of the 3 settings" in result.warnings[-1].message
    with pytest.raises(pohlang.InfeasibleError):
        tune_model(text.replace("1, 9", "-2"), make_frame())


def test_results_do_not_depend_on_the_threads():
    text = RULES.replace(VALUE_LIST, "0.1, 1") + "evaluate t by mae folds 3"
    assert summarize_without_timings(tune_model(text, make_noisy_frame(60), threads=1)) == summarize_without_timings(
        tune_model(text, make_noisy_frame(60), threads=3)
    )


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("fit t to y", pohlang.ModelError, "nothing to tune"),
        (
            "".join(f"param p{k} = 1 tune {VALUE_LIST}\n" for k in range(40)) + "fit t to y",
            pohlang.LimitError,
            "settings to try",
        ),
        (
            'param a = 0 tune 0, 1\ntable "t.csv" where x1 > a\nfit t to y',
            pohlang.ModelError,
            "a = 1 changes what is scored",
        ),
        ("param a = 1 tune 1, 2\nlet z = y / a\nfit t to z", pohlang.ModelError, "a = 2 changes what is scored"),
        ("param w = 1 tune 1, -1\nfit t to y weight w", pohlang.ModelError, "with w = -1"),
        (RIDGE + "evaluate t by tau folds id", pohlang.DataError, "undefined on every fold"),
    ],
)
def test_invalid_searches_are_rejected(text, error, message):
    with pytest.raises(error, match=message):
        tune_model(text, make_frame(60))
