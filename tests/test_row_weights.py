"""`fit T to COL weight COL`."""

import numpy as np
import pandas as pd
import pytest

import pohlang

ORDER_RULE = "rule order: x>(i,j) -> y>=(i,j) hard\n"


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    x = generator.normal(size=40)
    label = 10 + x + generator.normal(size=40)
    volume = generator.integers(1, 5, size=40).astype(float)
    return pd.DataFrame({"x": x, "label": label, "volume": volume, "kind": np.where(label > 10, "high", "low")})


def solve_column(source, frame, column="y"):
    return pohlang.parse(source).compile(frame).solve(tol=1e-9).table.to_pandas()[column].to_numpy()


def test_hard_order_matches_weighted_isotonic_regression(frame):
    from sklearn.isotonic import IsotonicRegression

    expected = IsotonicRegression().fit_transform(frame.x, frame.label, sample_weight=frame.volume)
    assert solve_column("fit y to label weight volume\n" + ORDER_RULE, frame) == pytest.approx(expected, abs=1e-4)


def test_absolute_loss_gives_the_weighted_median():
    frame = pd.DataFrame({"x": [1, 2, 3], "label": [9.0, 5.0, 1.0], "volume": [5, 1, 1]})
    values = solve_column("fit y to label weight volume loss absolute\n" + ORDER_RULE, frame)
    assert values == pytest.approx([9, 9, 9], abs=1e-4)


@pytest.mark.parametrize(("fit", "column"), [("label", "y"), ("label as log", "y"), ("kind as class", "y[high]")])
def test_integer_weights_equal_repeated_rows(frame, fit, column):
    predictor = "\npredict y = linear(x) penalty 0"
    repeated = frame.loc[frame.index.repeat(frame.volume.astype(int))]
    expected = solve_column(f"fit y to {fit}{predictor}", repeated, column)[~repeated.index.duplicated()]
    assert solve_column(f"fit y to {fit} weight volume{predictor}", frame, column) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("weight", "factor"), [("volume", 1), ("(2 * volume)", 2), ("(volume * 6 / 2)", 3), ("(4 / (1 / volume))", 4)]
)
@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_constant_factor_scales_the_term_and_units_do_not(frame, weight, factor, unit):
    weights = factor * frame.volume / frame.volume.mean()
    values = solve_column(f"fit y to label weight {weight}\nfit y to 10", frame.assign(volume=frame.volume * unit))
    assert values == pytest.approx(((weights * frame.label + 10) / (weights + 1)).to_numpy(), abs=1e-4)


@pytest.mark.parametrize(("label", "options", "metric"), [("label", "", "mae"), ("kind", " as class", "logloss")])
def test_zero_weight_equals_an_empty_label(frame, label, options, metric):
    is_excluded = frame.index < 10
    frame.loc[0, ["label", "kind"]] = 1e6, "other"
    statements = f"{options}\npredict y = linear(x) + free\nevaluate y by {metric}"
    weighted = pohlang.parse(f"fit y to {label} weight volume{statements}"), frame.assign(volume=3.0 * ~is_excluded)
    masked = pohlang.parse(f"fit y to {label}{statements}"), frame.assign(**{label: frame[label].mask(is_excluded)})
    actual, expected = (model.compile(data).solve().table.to_pandas() for model, data in (weighted, masked))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)
    actual, expected = (str(model.evaluate(data)).splitlines()[1:] for model, data in (weighted, masked))
    assert actual == expected


@pytest.mark.parametrize(("weight", "message"), [(-2, "`volume` is -2 in row"), (np.nan, "`volume` is empty")])
def test_invalid_weight_is_an_error_only_on_a_labelled_row(frame, weight, message):
    frame.loc[3, "volume"] = weight
    with pytest.raises(pohlang.DataError, match=message):
        solve_column("fit y to label weight volume", frame)
    frame.loc[3, "label"] = np.nan
    assert solve_column("fit y to label weight volume", frame)[4] == pytest.approx(frame.label[4])


@pytest.mark.parametrize(
    ("weight", "message"), [("kind", "must be a number"), ("(-2 * volume)", "negative"), ("volme", "no column")]
)
def test_invalid_weight_expression_is_a_model_error(frame, weight, message):
    with pytest.raises(pohlang.ModelError, match=message):
        solve_column(f"fit y to label weight {weight}", frame)


def test_saved_fit_weights_new_labels_on_the_training_scale(frame, tmp_path):
    solution = pohlang.parse("fit y to label weight volume\nfit y to 10").compile(frame).solve()
    solution.save(tmp_path / "model.pohfit")
    fitted = pohlang.load_fit(tmp_path / "model.pohfit")
    predicted = fitted.predict(frame[:5]).table.to_pandas().y
    assert predicted.to_numpy() == pytest.approx(solution.table.to_pandas().y[:5].to_numpy(), abs=1e-3)
    with pytest.raises(pohlang.DataError, match="volume"):
        fitted.predict(frame[:5].drop(columns="volume"))
    assert fitted.predict(frame[["x"]][:1]).table.to_pandas().y.tolist() == pytest.approx([10])


@pytest.mark.parametrize("method", ["smf", "lfl"])
def test_joint_factor_has_a_zero_weighted_mean_residual(frame, method):
    rows, items = np.nonzero(np.random.default_rng(1).random((40, 15)) < 0.5)
    frame = frame.assign(id=np.arange(40), volume=np.where(frame.label > 10, 9.0, 1.0))
    model = pohlang.parse(f"""
        table "rows.csv" id id
        pairs likes = "likes.csv" (id, item of items)
        factor likes by {method} rank 1 penalty 5 joint
        fit y to label weight volume
        predict y = latent(likes)
    """)
    residuals = model.compile(frame, data={"likes": {"id": rows, "item": items}}).solve().values["y"] - frame.label
    assert abs(np.average(residuals, weights=frame.volume)) < 0.02 < residuals.mean()
