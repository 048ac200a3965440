import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import pohlang
from tests.evaluation.support import evaluate_model, get_prediction_column, make_frame, make_ratings, tune_model

RATINGS = 'pairs t = "ratings.csv" (id, item of items) value stars\n'
MF = "factor t by mf rank 2 penalty 1\n"


def make_community_graph(node_count=90, seed=0, p_within=0.3, p_between=0.01):
    """Three communities. Every link is listed in both directions."""
    probabilities = np.where(np.arange(node_count)[:, None] % 3 == np.arange(node_count) % 3, p_within, p_between)
    first, second = np.nonzero(np.triu(np.random.default_rng(seed).random((node_count, node_count)) < probabilities, 1))
    return {"a": [f"n{k}" for k in (*first, *second)], "b": [f"n{k}" for k in (*second, *first)]}


def test_a_fold_is_predicted_as_if_its_values_were_empty():
    pairs = make_ratings(make_frame())
    result = evaluate_model(RATINGS + MF + "evaluate t by rmse folds fold", data={"t": pairs})
    is_held_out = pairs["fold"] == 2
    masked_frame = pairs | {"stars": np.where(is_held_out, np.nan, pairs["stars"])}
    solution = (
        pohlang.parse('table "rows.csv" id id\n' + RATINGS + MF).compile(make_frame(), data={"t": masked_frame}).solve()
    )
    expected = np.array(solution.pairs("t")["stars"])
    assert get_prediction_column(result, "prediction")[is_held_out] == pytest.approx(expected, abs=1e-4)
    assert result.metrics["t"]["rmse"].folds[1] == pytest.approx(
        root_mean_squared_error(pairs["stars"][is_held_out], expected), 1e-4
    )
    assert result.training["t"]["rmse"].mean < result.metrics["t"]["rmse"].mean < 0.8 * pairs["stars"].std()


@pytest.mark.parametrize("folds", ["3", "fold", "3 per item"])
def test_noise_listed_twice_is_not_predicted(folds):
    unique_ratings = make_ratings(make_frame(), item_count=25)
    rng = np.random.default_rng(0)
    unique_ratings["stars"] = rng.normal(size=len(unique_ratings["id"]))
    duplicated_ratings = {name: np.tile(cells, 2).tolist() for name, cells in unique_ratings.items()}
    duplicated_ratings["fold"] = rng.integers(1, 4, len(duplicated_ratings["id"]))
    result = evaluate_model(
        f"{RATINGS}factor t by mf rank 12 penalty 0.3\nevaluate t by tau folds {folds}", data={"t": duplicated_ratings}
    )
    first, second = np.split(get_prediction_column(result, "fold"), 2)
    assert (first == second).all()
    assert abs(result.metrics["t"]["tau"].mean) < 0.06
    assert any("repeat a pair" in warning.message for warning in result.warnings) == (folds == "fold")


@pytest.mark.parametrize(
    "method", ["mf rank 3 penalty 1", "lfl rank 3 penalty 1", "socdim rank 3", "smf rank 3 penalty 0.1"]
)
def test_held_out_links_are_balanced_by_negative_samples(method):
    links = make_community_graph()
    text = f'pairs t = "l.csv" (a, b) undirected\nfactor t by {method}\nevaluate t by auc, error, logloss folds 3'
    result = evaluate_model(text, data={"t": links})
    listed = set(map(frozenset, zip(links["a"], links["b"], strict=True)))
    scored = list(
        map(frozenset, zip(get_prediction_column(result, "a"), get_prediction_column(result, "b"), strict=True))
    )
    truth, folds = get_prediction_column(result, "truth"), get_prediction_column(result, "fold")
    assert len(set(scored)) == len(scored) == 2 * len(listed) and all(len(pair) == 2 for pair in scored)
    assert [pair in listed for pair in scored] == truth.astype(bool).tolist()
    assert [truth[folds == fold].mean() for fold in "123"] == [0.5] * 3
    expected = [
        roc_auc_score(truth[folds == k], get_prediction_column(result, "prediction")[folds == k]) for k in "123"
    ]
    assert result.metrics["t"]["auc"].folds == pytest.approx(expected, abs=1e-3)
    assert result.metrics["t"]["auc"].mean > 0.7 and result.metrics["t"]["error"].mean < 0.35


@pytest.mark.parametrize("direction", ["undirected", ""])
@pytest.mark.parametrize("method", ["mf rank 20 penalty 0.1", "socdim rank 40"])
def test_random_links_listed_both_ways_score_at_chance(direction, method):
    text = f'pairs t = "l.csv" (a, b) {direction}\nfactor t by {method}'
    result = evaluate_model(text, data={"t": make_community_graph(150, 0, 0.1, 0.1)})
    assert result.metrics["t"]["auc"].mean == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("value", ["", "value score"])
@pytest.mark.parametrize("folds", ["3", "fold", "3 per a"])
def test_both_directions_of_a_directed_pair_are_scored_in_one_fold(value, folds):
    links, rng = make_community_graph(45), np.random.default_rng(0)
    links |= {"score": rng.normal(size=len(links["a"])), "fold": rng.integers(3, size=len(links["a"]))}
    result = evaluate_model(
        f'pairs t = "l.csv" (a, b) {value}\n{MF}evaluate t by rmse folds {folds}', data={"t": links}
    )
    fold_by_pair = {(row["a"], row["b"]): row["fold"] for row in result.predictions["t"].to_pylist()}
    assert all(fold_by_pair[a, b] == fold_by_pair[b, a] for a, b in zip(links["a"], links["b"], strict=True))
    assert any("or reverse it" in warning.message for warning in result.warnings) == (folds != "3")


@pytest.mark.parametrize("use_text_levels", [False, True])
def test_outcomes_as_classes(use_text_levels):
    pairs = make_ratings(make_frame())
    names = ["bad", "fair", "good"] if use_text_levels else ["1", "2", "3"]
    truth = pairs["stars"].astype(int) - 1
    pairs |= {"stars": [names[code] for code in truth]} if use_text_levels else {}
    text = RATINGS + "factor t by lfl rank 2 penalty 1\nevaluate t by logloss, error, auc, f1_macro folds fold"
    result, is_held_out = evaluate_model(text, data={"t": pairs}), pairs["fold"] == 1
    probabilities = np.column_stack([get_prediction_column(result, f"prediction[{name}]") for name in names])[
        is_held_out
    ]
    assert result.metrics["t"]["logloss"].folds[0] == pytest.approx(log_loss(truth[is_held_out], probabilities), 1e-5)
    assert result.metrics["t"]["error"].folds[0] == pytest.approx(
        np.mean(probabilities.argmax(axis=1) != truth[is_held_out])
    )
    json.dumps(result.summary(), allow_nan=False)


def test_numbers_are_rounded_to_classes_but_have_no_log_loss():
    data = {"t": make_ratings(make_frame())}
    result = evaluate_model(RATINGS + MF + "evaluate t by error folds fold", data=data)
    is_misclassified = get_prediction_column(result, "prediction").round() != get_prediction_column(result, "truth")
    assert result.metrics["t"]["error"].folds[0] == pytest.approx(is_misclassified[data["t"]["fold"] == 1].mean())
    with pytest.raises(pohlang.ModelError, match="need probabilities"):
        evaluate_model(RATINGS + MF + "evaluate t by logloss", data=data)


def test_against_another_column_scores_the_pairs_to_predict():
    pairs = make_ratings(make_frame())
    is_held_out = pairs["fold"] == 1
    split_pairs = pairs | {
        "stars": np.where(is_held_out, np.nan, pairs["stars"]),
        "later": np.where(is_held_out, pairs["stars"], np.nan),
    }
    result = evaluate_model(RATINGS + MF + "evaluate t against later by rmse folds 2", data={"t": split_pairs})
    assert result.solves == 1 and (get_prediction_column(result, "truth") == pairs["stars"][is_held_out]).all()


def test_the_value_as_side_information_is_refused():
    with pytest.raises(pohlang.ModelError, match="stars"):
        evaluate_model(
            RATINGS + "factor t by mf side t.stars\nevaluate t by rmse", data={"t": make_ratings(make_frame())}
        )


def test_tuning_a_penalty():
    text = RATINGS + "param p = 1 tune 1, 1000\nfactor t by mf rank 2 penalty p\nevaluate t by rmse folds 3"
    assert tune_model(text, data={"t": make_ratings(make_frame())}).chosen["t"] == [{"p": 1}] * 3


@pytest.mark.parametrize(("value", "second_metric", "first"), [("value stars", "error", "rmse"), ("", "auc", "auc")])
def test_models_that_number_their_rows_differently_are_compared_on_the_same_pairs(
    value, second_metric, first, tmp_path
):
    frame = make_frame(40)
    data = {"t": make_ratings(frame)}
    pairs = f'pairs t = "r.csv" (id, item of items) {value}\n{MF}evaluate t by '
    data["t"] = {name: cells[::-1] for name, cells in data["t"].items()}
    model_with_table = pohlang.parse(f'table "{tmp_path}/rows.csv" id id\n{pairs}{second_metric}')
    pd.DataFrame(frame).to_csv(tmp_path / "rows.csv", index=False)
    first, second = pohlang.compare([pohlang.parse(pairs + first), model_with_table], data=data).evaluations
    assert first.predictions["t"].select(range(4)).equals(second.predictions["t"].select(range(4)))
    assert (
        np.corrcoef(get_prediction_column(first, "prediction"), get_prediction_column(second, "prediction"))[0, 1] > 0.8
    )
