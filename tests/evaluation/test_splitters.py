import numpy as np
import pytest

from pohlang import DataError, LimitError, UsageError
from pohlang.evaluation.splitters import FoldSplitter
from tests.evaluation.support import evaluate_model, get_prediction_column, make_frame

MODEL = "fit t to y\npredict t = linear(x1, x2)\nevaluate t by rmse "


@pytest.mark.parametrize("seed", range(10))
def test_groups_stay_together_in_balanced_folds(seed):
    rng = np.random.default_rng(seed)
    fold_count, group_count = int(rng.integers(2, 9)), int(rng.choice([30, 5_000]))
    groups, is_eligible = (rng.random(20_000) ** 2 * group_count).astype(int), rng.random(20_000) < 0.8
    fold_indices = FoldSplitter("rows", is_eligible, groups).split_randomly(fold_count, seed).indices
    assert ((fold_indices >= 0) == is_eligible).all()
    assert len(set(zip(groups[is_eligible], fold_indices[is_eligible], strict=True))) == len(set(groups[is_eligible]))
    sizes = np.bincount(fold_indices[is_eligible])
    assert len(sizes) == fold_count and np.ptp(sizes) <= np.bincount(groups[is_eligible]).max()


def test_each_class_is_spread_evenly():
    result = evaluate_model("fit t to kind as class\npredict t = linear(x1) penalty 1", make_frame())
    for name in ("low", "mid", "top"):
        assert (
            np.ptp(
                np.bincount(
                    get_prediction_column(result, "fold")[get_prediction_column(result, "truth") == name].astype(int)
                )[1:]
            )
            <= 1
        )


def test_the_seed_sets_five_folds_of_the_labelled_rows():
    frame = make_frame()
    frame["y"][:20] = np.nan
    first, repeated, other = (
        get_prediction_column(evaluate_model(MODEL, frame, seed=seed), "fold") for seed in (0, 0, 1)
    )
    assert np.bincount(first.astype(int)).tolist() == [0, 20, 20, 20, 20, 20]
    assert (first == repeated).all() and (first != other).any()


def test_per_keeps_a_city_in_one_fold():
    frame = make_frame()
    assert (
        len(
            set(
                zip(
                    frame["city"],
                    get_prediction_column(evaluate_model(MODEL + "folds 3 per city", frame), "fold"),
                    strict=True,
                )
            )
        )
        == 6
    )


def test_a_column_of_folds_is_in_the_order_of_its_numbers():
    assert evaluate_model(MODEL + "folds fold", make_frame(fold_count=11)).folds["t"] == tuple(
        str(k) for k in range(1, 12)
    )


def test_a_fold_without_labels_is_left_out():
    frame = make_frame()
    frame["y"][frame["fold"] == 2] = np.nan
    result = evaluate_model(MODEL + "folds fold", frame)
    assert result.folds["t"] == ("1", "3", "4")
    assert any("1 of the folds in `fold` hold no labelled rows" in warning.message for warning in result.warnings)


def test_rows_without_a_fold_always_train():
    frame = make_frame()
    frame["fold"] = np.where(frame["fold"] == 1, 1, np.nan)
    score = evaluate_model(MODEL + "folds fold", frame).metrics["t"]["rmse"]
    assert (
        score.folds == evaluate_model(MODEL + "folds fold", make_frame()).metrics["t"]["rmse"].folds[:1]
        and score.sd is None
    )


@pytest.mark.parametrize(
    ("options", "frame", "error", "message"),
    [
        ("", make_frame(3), DataError, "5 folds need as many labelled rows, and the data has 3"),
        ("folds 7 per city", make_frame(), DataError, "as many groups of labelled rows, and the data has 6"),
        ("folds fold", make_frame(fold_count=1), DataError, "with fold 1 hidden, no row has a label"),
        ("folds fold", make_frame(1_500, fold_count=1_500), LimitError, "1,500 folds"),
        ("folds fold", make_frame() | {"fold": [None] * 120}, DataError, "`fold` is empty"),
        ("", make_frame() | {"y": np.full(120, np.nan)}, DataError, "`y` is empty"),
    ],
)
def test_folds_that_cannot_be_made(options, frame, error, message):
    with pytest.raises(error, match=message) as raised:
        evaluate_model(MODEL + options, frame)
    assert raised.value.span and raised.value.hint


@pytest.mark.parametrize("seed", [-1, 1.5, None])
def test_a_wrong_seed(seed):
    with pytest.raises(UsageError, match="is not a seed"):
        evaluate_model(MODEL, make_frame(), seed=seed)
