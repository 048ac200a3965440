import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import pohlang
from pohlang.sklearn import PohClassifier, PohRegressor

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

LINEAR = "param alpha = 0.1\nfit value to price\npredict value = linear(area, age) penalty alpha"


def generate_houses(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(30, 200, rows), "age": rng.uniform(0, 80, rows)})
    X["town"] = rng.choice(["Lyon", "Oslo"], rows)
    return X, (3 * X.area - X.age + 100 * (X.town == "Oslo") + rng.normal(0, 5, rows)).to_numpy()


@parametrize_with_checks([PohRegressor(), PohClassifier()])
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [PohRegressor(), PohClassifier()])
def test_conformance_on_named_columns(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_linear_model_is_ridge_regression():
    (X, y), (new, _) = generate_houses(), generate_houses(10, 1)
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=0.1 * len(y))).fit(X[["area", "age"]], y)
    expected = ridge.predict(new[["area", "age"]])
    np.testing.assert_allclose(PohRegressor(LINEAR).fit(X, y).predict(new), expected, rtol=1e-6)
    array_estimator = make_pipeline(StandardScaler(), PohRegressor(LINEAR.replace("area, age", "x0, x1")))
    actual = array_estimator.fit(X[["area", "age"]], y).predict(new[["area", "age"]])
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "objects"])
def test_the_default_model_reads_text_columns_in_any_container(form):
    convert = {
        "pandas": lambda frame: frame,
        "polars": lambda frame: pytest.importorskip("polars").DataFrame(frame.to_dict("list")),
        "arrow": lambda frame: pytest.importorskip("pyarrow").table(frame.to_dict("list")),
        "objects": lambda frame: frame.to_numpy(object),
    }[form]
    (X, y), (new, truth) = generate_houses(), generate_houses(20, 1)
    assert np.abs(PohRegressor().fit(convert(X), y).predict(convert(new)) - truth).mean() < 10  # 50 without the town


def test_the_default_model_keeps_columns_with_its_own_names():
    X, y = generate_houses()
    renamed = X.set_axis(["y", "prediction", "the town"], axis=1)
    np.testing.assert_allclose(PohRegressor().fit(renamed, y).predict(renamed), PohRegressor().fit(X, y).predict(X))


def test_the_default_classifier_is_nonlinear():
    X, y = make_circles(200, noise=0.08, factor=0.5, random_state=0)
    assert cross_val_score(PohClassifier(), X, y, cv=2).mean() > 0.9


@pytest.mark.parametrize("key", ["pohregressor__params__alpha", "pohregressor__params"])
def test_a_search_reaches_the_models_params(key):
    X, y = generate_houses()
    values = [100, 0.001, 10] if key.endswith("alpha") else [{"alpha": alpha} for alpha in (100, 0.001, 10)]
    search = GridSearchCV(make_pipeline(PohRegressor(LINEAR)), {key: values}, cv=3).fit(X, y)
    assert search.best_estimator_[-1].fit_.params == {"alpha": 0.001}
    assert list(search.cv_results_["rank_test_score"]) == [3, 1, 2]


def test_setting_one_param_keeps_the_others_and_the_callers_dict():
    supplied = {"a": 1, "b": 2}
    estimator = PohRegressor(params=supplied).set_params(params__b=3, seed=4)
    assert (supplied, estimator.params, clone(estimator).get_params()["params__b"]) == (
        {"a": 1, "b": 2},
        {"a": 1, "b": 3},
        3,
    )


def test_pickled_and_saved_estimators_predict_alike(tmp_path):
    (X, y), (new, _) = generate_houses(), generate_houses(10, 1)
    estimator = clone(PohRegressor(pohlang.parse(LINEAR + "\nparam unused = 1"))).fit(X, y)
    estimator.fit_.save(tmp_path / "fit.pohfit")
    assert np.array_equal(pickle.loads(pickle.dumps(estimator)).predict(new), estimator.predict(new))
    assert np.array_equal(
        pohlang.load_fit(tmp_path / "fit.pohfit").predict(new).values["value"], estimator.predict(new)
    )


@pytest.mark.parametrize("column", ["price", "Price "])
def test_a_label_in_x_is_never_read(column):
    model = "fit value to price\nedges near = nearest 4 by area\nsmooth value over near\nprice>(i,j) -> value>(i,j)"
    (X, y), (new, truth) = generate_houses(), generate_houses(10, 1)
    leaky = PohRegressor(model).fit(X.assign(**{column: -y}), y).predict(new.assign(**{column: truth}))
    assert np.array_equal(leaky, PohRegressor(model).fit(X, y).predict(new))


def test_unlabelled_rows_take_part():
    X = np.arange(20.0)[:, None] + 100 * (np.arange(20) >= 10)[:, None]
    labels = np.array(["low", *[None] * 18, "high"], object)
    model = "fit side to y as class\nedges near = within 1 by x0 raw\nsmooth side over near"
    classifier = PohClassifier(model).fit(X, labels)
    assert list(classifier.transduction_) == ["low"] * 10 + ["high"] * 10
    assert list(classifier.predict([[9.5], [109.5]])) == ["low", "high"]
    regressor = PohRegressor(model.replace(" as class", "")).fit(X, [1, *[np.nan] * 18, 3])
    np.testing.assert_allclose(regressor.predict([[9.5], [109.5]]), [1, 3], atol=0.01)


def test_probabilities_follow_the_classes_and_rules_may_name_them():
    X = np.repeat([[0.0], [5.0], [10.0]], 5, axis=0)
    model = 'fit k to y as class\nedges same_x = same x0\nsmooth k over same_x\nx0>(i,j) -> k["10"]>(i,j)'
    classifier = PohClassifier(model).fit(X, np.repeat([2.0, 9.0, 10.0], 5))  # as text, 10 comes first
    np.testing.assert_allclose(classifier.predict_proba(X[::5]), np.eye(3), atol=1e-4)
    assert np.array_equal(classifier.transduction_, np.repeat([2, 9, 10], 5))


def test_the_table_statement_needs_neither_its_file_nor_its_ids():
    X, y = generate_houses()
    actual = PohRegressor('table "absent.csv" id house\n' + LINEAR).fit(X, y).predict(X)
    assert np.array_equal(actual, PohRegressor(LINEAR).fit(X, y).predict(X))


def test_label_chooses_among_targets():
    X, y = generate_houses()
    estimator = PohRegressor("fit older to age\n" + LINEAR, label="price").fit(X, y)
    assert estimator.target_ == "value"
    assert np.array_equal(estimator.predict(X), PohRegressor(LINEAR).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("estimator", "labels", "message_fragment"),
    [
        (PohRegressor("fit t to y as class"), [0, 1, 0], "cannot predict `t`"),
        (PohClassifier("fit t to y"), [0, 1, 0], "cannot predict `t`"),
        (PohRegressor("fit t to x0", label="y"), [0, 1, 0], "no target is fitted to it"),
        (PohRegressor("fit t to 1\nx0>(i,j) -> t>(i,j) margin 1"), [0, 1, 0], "no target to a column"),
        (PohRegressor('pairs p = "p.csv" (a, b)\nfit t to y'), [0, 1, 0], "cannot read a `pairs`"),
        (PohRegressor(params={"nieghbours": 3}), [0, 1, 0], "neighbours"),
        (PohClassifier(), ["Paris", "paris", "Rome"], "finds 2 classes in y, which has 3"),
    ],
)
def test_a_usage_error_names_its_cause(estimator, labels, message_fragment):
    with pytest.raises(pohlang.PohError, match=message_fragment):
        estimator.fit([[1.0], [2.0], [3.0]], labels)


def test_without_scikit_learn_the_error_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import pohlang; print('fine'); import pohlang.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "fine\n"
    assert "extra `sklearn`" in run.stderr
