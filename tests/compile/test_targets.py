import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV

import pohlang
from pohlang.predictors import regularization_search


def solve_text(text, frame, **options):
    return pohlang.parse(text).compile(frame, **options).solve()


def generate_features(row_count=60, feature_count=8):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, x[:, 0] + rng.normal(size=row_count), {f"f_{k}": column for k, column in enumerate(x.T)}


def test_the_default_penalty_is_ridges_best_by_leave_one_out():
    x, y, frame = generate_features()
    ridge = RidgeCV(alphas=regularization_search._RIDGE_PENALTIES).fit(x[:40], y[:40])
    solution = solve_text("fit s to y\npredict s = linear(f_*)", frame | {"y": np.where(np.arange(60) < 40, y, np.nan)})
    assert solution.summary()["targets"]["s"]["penalty"] == pytest.approx(ridge.alpha_ / 40)
    assert solution.values["s"] == pytest.approx(ridge.predict(x), abs=1e-8)


def test_classes_are_logistic_regression_at_a_validated_penalty():
    x, y, frame = generate_features(300)
    kind = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
    solution = solve_text("fit s to kind as class\npredict s = linear(f_*)", frame | {"kind": kind})
    chosen = solution.summary()["targets"]["s"]["penalty"]
    peer = LogisticRegression(alpha=2 * 300 * chosen, tol=1e-10).fit(x, kind)
    assert solution.table.column_names == ["row", "s", "s[low]", "s[mid]", "s[top]"]
    assert solution.table["s[top]"].to_numpy() == pytest.approx(peer.predict_proba(x)[:, 2], abs=1e-4)
    noise = solve_text("fit s to kind as class\npredict s = linear(f_*)", frame | {"kind": np.sort(kind)})
    assert noise.summary()["targets"]["s"]["penalty"] > 10 * chosen


def test_tags_may_be_partly_known_or_none():
    frame = {"team": [1, 1, 1, 2, 2, 2], "tags": ["a|b", "a|?b", "", "-", "-", ""]}
    solution = solve_text("edges e = same team\nfit s to tags as tags\nsmooth s over e", frame)
    assert list(solution.values["s"]) == ["a|b"] * 3 + ["-"] * 3
    assert solution.table["s[b]"].to_numpy() == pytest.approx([1, 1, 1, 0, 0, 0], abs=1e-4)


def test_the_view_that_agrees_is_trusted_more():
    _, y, frame = generate_features(200)
    views = (
        "edges good = nearest 8 by f_0\nedges bad = nearest 8 by f_1\nfit s to y\nsmooth s over good, bad weight 0.3"
    )
    shares = solve_text(views, frame | {"y": y}).summary()["targets"]["s"]["shares"]
    assert shares["good"] > shares["bad"] == pytest.approx(1 - shares["good"])


@pytest.mark.parametrize("scaling", ["", "scaling paper\n"])
@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_smoothing_is_the_same_in_any_unit(factor, scaling):
    _, y, frame = generate_features()
    text = scaling + "edges e = nearest 5 by f_0\nfit s to y\nsmooth s over e"
    plain, scaled = (solve_text(text, frame | {"y": y * entry}).values["s"] for entry in (1, factor))
    assert scaled / factor == pytest.approx(plain, abs=1e-4)


def test_flattening_names_the_rule_that_does_it():
    _, y, frame = generate_features()
    with pytest.warns(pohlang.PohWarning, match="spread: heavy can"):
        solve_text(
            "fit s to y\nrule light: f_0>(i,j) -> s>(i,j) weight 0.01\nrule heavy: f_1>(i,j) -> s>(i,j) weight 9",
            frame | {"y": y},
        )


def test_a_rule_on_a_class_that_no_row_has():
    with pytest.raises(pohlang.ModelError, match='no labelled row has "c"'):
        solve_text('fit s to kind as class\nx>(i,j) -> s["c"]>(i,j)', {"x": [1, 2], "kind": ["a", "b"]})


def test_a_total_needs_one_limit_for_each_group():
    frame = {"y": [1.0, 2, 3], "team": [1, 1, 2], "cap": [2.0, 2, 9]}
    assert solve_text("fit s to y\nbound sum(s) at most cap per team", frame).values["s"] == pytest.approx(
        [0.5, 1.5, 3]
    )
    with pytest.raises(pohlang.PohError, match="limit"):
        solve_text("fit s to y\nbound sum(s) at most cap", frame)
