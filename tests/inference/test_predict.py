"""Prediction through the public interface: independence of rows, limits, and inputs that differ from training."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import pohlang
from pohlang.inference import rule_blocks
from tests.inference.examples import (
    MODELS,
    QUERY,
    QUERY_LISTINGS,
    TRAINING,
    VERSION_1_DIRECTORY,
    assert_tables_close,
    drop_columns,
    generate_people,
    select_listings,
    select_rows,
    solve_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

THREE_SIZES = {"id": ["a", "b", "c"], "size": [1, 2, 3], "worth": [10.1, 20.2, 30.3]}
HARD = 'table "t.csv" id id\nfit price to worth\nrule bigger: size>=(i,j) -> price>=(i,j) hard\n'
LINEAR = 'table "t.csv" id person\nfit wage to pay\npredict wage = linear(age, town) penalty 0.1\n'


@pytest.mark.parametrize("name", ["free", "linear", "latent", "squares"])
def test_new_rows_are_independent_without_hard_rules(name, save_and_load, monkeypatch):
    fit, data = (
        save_and_load(solve_model(MODELS[name].replace(" hard", ""))),
        select_listings(MODELS[name], QUERY_LISTINGS),
    )
    batch_result = fit.predict(QUERY, data, labels="use").table.to_pydict()
    for row in range(5):
        assert_tables_close(
            fit.predict(select_rows(QUERY, [row]), data, labels="use").table.to_pydict(),
            select_rows(batch_result, [row]),
            1e-4,
        )
    monkeypatch.setattr(rule_blocks, "split_into_batches", lambda _: [np.arange(2), np.arange(2, 5)])
    assert_tables_close(fit.predict(QUERY, data, labels="use", threads=1).table.to_pydict(), batch_result, 1e-9)


def test_hard_rules_give_a_range_and_hold_exactly(save_and_load):
    query = {"id": ["w", "x", "y", "z"], "size": [0, 2, 2.5, 9], "worth": [99, 5, 25, None]}
    actual = save_and_load(solve_model(HARD, THREE_SIZES)).predict(query).table.to_pydict()
    assert actual == {
        "id": ["w", "x", "y", "z"],
        "price": [10.1, 20.2, 25, 30.3],
        "price_low": [None, 20.2, 20.2, 30.3],
        "price_high": [10.1, 20.2, 30.3, None],
        "price_unreached": [False, False, False, True],
    }


def test_hard_rules_hold_exactly_on_a_logarithmic_scale(save_and_load):
    text = "fit wage to pay as log\nage>=(i,j) & hours>=(i,j) -> wage>=(i,j) hard"
    solution, query = solve_model(text, training := generate_people(300, "old", 4)), generate_people(300, "new", 5)
    actual, training_values = save_and_load(solution).predict(query).values["wage"][:, None], solution.values["wage"]
    for sign in (1, -1):
        is_matched = [sign * np.subtract.outer(query[column], training[column]) >= 0 for column in ("age", "hours")]
        assert (sign * (actual - training_values) >= 0)[is_matched[0] & is_matched[1]].all()


def test_an_empty_interval_names_the_row_the_training_rows_and_the_rule(save_and_load):
    fit = save_and_load(solve_model(HARD.replace(">=", ">").replace("hard", "hard margin 6"), THREE_SIZES))
    with pytest.raises(pohlang.InfeasibleError) as raised:
        fit.predict({"id": ["fine", "squeezed"], "size": [4, 1.5]})
    assert raised.value.message == (
        "price has no feasible value for the new row squeezed: bigger requires at least 16.1, as the training row a "
        "has 10.1; but bigger requires at most 14.2, as the training row b has 20.2"
    )


def test_a_bound_can_empty_the_range_and_a_total_cannot(save_and_load):
    fit = save_and_load(
        solve_model(HARD + "bound price at most 35 / size * 3\nbound sum(price) at most 61", THREE_SIZES)
    )
    assert fit.predict({"size": [3.1] * 2, "worth": [99] * 2}).values["price"].tolist() == [35 / 3.1 * 3] * 2
    with pytest.raises(pohlang.InfeasibleError, match=r"row c has 30\.3; but the bound on line 4 requires at most 21"):
        fit.predict({"size": [5]})


def test_a_slope_that_leaves_one_value_is_not_lost_to_rounding(save_and_load):
    training = {"size": [0.1, 0.7], "worth": [0.3, 0.31]}
    solution = solve_model("fit price to worth\nsize>(i,j) -> price>(i,j) hard slope 0.7", training)
    sizes = np.linspace(0.11, 0.69, 59)
    actual = save_and_load(solution).predict({"size": sizes}).table.to_pydict()
    np.testing.assert_allclose(actual["price"], solution.values["price"][0] + 0.7 * (sizes - 0.1), atol=1e-10)
    assert all(
        np.less_equal(actual["price_low"], actual["price"]) & np.less_equal(actual["price"], actual["price_high"])
    )


def test_rules_on_many_rows_list_no_pairs(save_and_load):
    """10⁹ pairs of a query row and a training row far exceed the limit on enumerated pairs."""
    row_count = 32_000
    training = {"x": np.arange(row_count, dtype=float), "y": np.arange(row_count, dtype=float)}
    solution = solve_model("fit t to y\nx>(i,j) -> t>(i,j) weight 1000", training)
    actual = save_and_load(solution).predict({"x": training["x"] + 0.5, "y": np.zeros(row_count)}).values["t"]
    # At f, the fit has the derivative 2f/(n·s²), and each of the x − f lower rows − 1000/(s·n(n − 1)/2).
    ratio = training["y"].std() * 1000 / (row_count - 1)
    np.testing.assert_allclose(actual, training["x"] * ratio / (1 + ratio), atol=1.01)


@pytest.mark.parametrize(("row_count", "dimension"), [(5_000, 2), (600, 30)])
def test_neighbors_agree_with_brute_force_in_a_tree_and_in_a_scan(row_count, dimension, save_and_load):
    rng, hyperedge_size = np.random.default_rng(0), 4
    training, query = (
        rng.integers(40 // dimension + 2, size=(row_count, dimension)),
        rng.integers(-1, 40 // dimension + 3, size=(40, dimension)),
    )
    groups, query_groups = rng.integers(2, size=row_count), rng.integers(3, size=40)

    def build_table(points, groups):
        return {"g": groups, **{f"x{k}": column for k, column in enumerate(points.T)}}

    text = (
        f"fit t to y\nedges near = nearest {hyperedge_size} by x* raw per g pairwise\nsmooth t over near weight 0.001"
    )
    solution = solve_model(text, {"y": rng.normal(size=row_count), **build_table(training, groups)})
    actual, values = save_and_load(solution).predict(build_table(query, query_groups)).table, solution.values["t"]
    training_distances = (
        (training**2).sum(axis=1)[:, None] + (training**2).sum(axis=1) - 2 * training @ training.T.astype(float)
    )
    max_distances = np.partition(np.where(groups[:, None] == groups, training_distances, np.inf), hyperedge_size - 1)[
        :, hyperedge_size - 1
    ]
    assert actual["t_unreached"].to_pylist() == (query_groups == 2).tolist()
    for row in np.flatnonzero(query_groups < 2):
        squared_distances = np.where(groups == query_groups[row], ((training - query[row]) ** 2).sum(axis=1), np.inf)
        neighbors = [
            *np.argsort(squared_distances, kind="stable")[: hyperedge_size - 1],
            *np.flatnonzero(squared_distances < max_distances),
        ]
        assert actual["t"][row].as_py() == pytest.approx(values[neighbors].mean(), abs=1e-9)


def test_a_row_with_zero_kernel_weights_is_unreached(save_and_load):
    fit = save_and_load(solve_model("edges n = nearest 3 by age\nfit t to pay\nsmooth t over n kernel"))
    actual = fit.predict({"age": [30, 1e90]}).table.to_pydict()
    assert actual["t"] == [fit.predict({"age": [30]}).values["t"][0], pytest.approx(np.mean(TRAINING["pay"]))]
    assert actual["t_unreached"] == [False, True]


def test_columns_may_be_reordered_recased_and_extended(save_and_load, tmp_path):
    fit = save_and_load(solve_model(LINEAR))
    lines = [
        f"{town.upper()};x;{age},0;{person}"
        for person, age, town in zip(QUERY["person"], QUERY["age"], QUERY["town"], strict=True)
    ]
    (tmp_path / "new.csv").write_text("\n".join(["New staff", "", " TOWN;note;Age;Person", *lines]), "utf-16")
    actual = fit.predict(tmp_path / "new.csv")
    assert actual.table.equals(fit.predict(QUERY).table)
    assert actual.inputs == (tmp_path / "new.csv", tmp_path / "fit.pohfit")


def test_cells_are_read_with_the_models_options_and_layout_is_not_imposed(save_and_load, tmp_path):
    (tmp_path / "old.csv").write_text("title\ncode|x|y\n007|1|1\n7|2|5\n007|?|3\n7|4|9\n")
    (tmp_path / "m.poh").write_text(
        'table "old.csv" header 2 separator "|" missing "?"\nfit t to y\npredict t = linear(code, x) penalty 0.1'
    )
    solution = pohlang.load(tmp_path / "m.poh").compile().solve()
    (tmp_path / "old.csv").unlink()
    (tmp_path / "new.csv").write_text("code,x\n007,?\n007,1\n")  # alone, 007 would be the number 7
    np.testing.assert_allclose(
        save_and_load(solution).predict(tmp_path / "new.csv").values["t"], solution.values["t"][[2, 0]]
    )


def test_an_unseen_category_is_none_of_the_known_ones(save_and_load):
    actual = save_and_load(solve_model(LINEAR)).predict({"age": [30] * 4, "town": ["Lyon", "Oslo", "Pune", "Kyiv"]})
    assert actual.values["wage"][3] == pytest.approx(actual.values["wage"][:3].mean())
    assert [(warning.span.line, '"Kyiv"' in warning.message) for warning in actual.warnings] == [(4, True)]
    assert actual.table["row"].to_pylist() == ["1", "2", "3", "4"]


def test_unseen_categories_equal_no_training_row(save_and_load):
    fit = save_and_load(solve_model("fit wage to pay\ntown=(i,j) -> wage=(i,j) hard"))
    actual = fit.predict({"town": ["Kyiv", "Kyiv", "oslo", "Rome"], "pay": [1, 2, 3, 4]}).values["wage"]
    oslo = [pay for pay, town in zip(TRAINING["pay"], TRAINING["town"], strict=True) if town == "Oslo"]
    np.testing.assert_allclose(actual, [1.5, 1.5, np.mean(oslo), 4], rtol=1e-6)


def test_an_unseen_class_is_no_label(save_and_load):
    fit = save_and_load(solve_model("fit job to role as class\nedges g = same town\nsmooth job over g"))
    actual = fit.predict({"town": ["Oslo"] * 4, "role": ["pilot", None, "LEAD", "lead"]}, labels="use")
    probabilities = actual.table["job[lead]"].to_pylist()
    assert probabilities[0] == probabilities[1] < probabilities[2] == probabilities[3]
    assert '"pilot"' in actual.warnings[0].message


@pytest.mark.parametrize("rule", ["", 'age>(i,j) -> job["lead"]>(i,j) weight 0.01'])
def test_a_saved_calibration_gives_the_probabilities_of_training(rule, save_and_load):
    training = generate_people(120, "old", 6)
    roles = [role if role == "lead" else "staff" for role in training["role"]]
    training["role"] = roles[:60] + [None] * 60
    text = f"fit job to role as class\nedges g = same age\nsmooth job over g\n{rule}"
    solution = solve_model(text, training)
    assert solution.targets["job"].calibration is not None
    actual = save_and_load(solution).predict({"age": training["age"][60:]}).table["job[lead]"]
    np.testing.assert_allclose(actual, solution.table["job[lead]"][60:], atol=0.03 if rule else 1e-3)


def test_where_chooses_the_rows_to_fit_and_not_those_to_predict(save_and_load):
    fit = save_and_load(solve_model(LINEAR.replace("id person", "id person where hours > 20 & pay > 0")))
    assert fit.rows == sum(hours > 20 for hours in TRAINING["hours"])
    assert len(fit.predict(drop_columns(QUERY, "pay", "hours")).table) == len(QUERY["age"])


@pytest.mark.parametrize(
    ("text", "query", "message_pattern"),
    [
        (LINEAR, {"agee": [1], "town": ["Oslo"]}, 'no column `age`, which the fit reads\n.*did you mean "agee"'),
        (LINEAR, {"age": ["old"], "town": ["Oslo"]}, '"old" in column `age` is not a number'),
        (LINEAR, {"age": np.array(["2024-01-01"], "datetime64[D]"), "town": ["Oslo"]}, "`age` is not a number"),
        (LINEAR, {"age": [], "town": []}, "no rows"),
        (LINEAR, {"person": ["a", "a"], "age": [1, 2], "town": ["Oslo"] * 2}, 'the id "a" is on row 1 and again'),
        (LINEAR.replace("pay", "pay as log"), {"age": [30, 1e9], "town": ["Oslo"] * 2}, "new row 2 is too large"),
        (
            "edges n = nearest 3 by age\nfit t to pay\nsmooth t over n",
            {"age": [1e200]},
            "too far from the training rows",
        ),
        ("fit wage to pay as log", {"pay": [0]}, "needs labels above zero"),
        ("let rate = pay / hours\nfit t to rate\npredict t = linear(hours)", {"age": [1]}, "no column `hours`"),
        (MODELS["linear"], {**QUERY, "grade": ["top"] * 5}, '"top" is not in the order'),
        ("let a = log(age)\nfit t to pay\na(i) > 3 -> t>(i,j)", {"age": [30, -1]}, "takes the log of -1"),
    ],
)
def test_invalid_new_rows_are_refused(text, query, message_pattern, save_and_load):
    fit = save_and_load(solve_model(text))
    with pytest.raises(pohlang.DataError, match=message_pattern):
        fit.predict(query)


def test_the_training_params_are_kept(save_and_load):
    text = "param by = age\nparam p = 1\nfit wage to pay\npredict wage = linear(by) penalty p"
    solution = solve_model(text, params={"by": "hours", "p": 0.5})
    fit = pickle.loads(pickle.dumps(save_and_load(solution)))
    assert (fit.text, fit.params, fit.targets) == (text, {"by": "hours", "p": 0.5}, ["wage"])
    np.testing.assert_allclose(fit.predict({"hours": TRAINING["hours"]}).values["wage"], solution.values["wage"])


def test_the_command_predicts_a_network_without_torch(tmp_path):
    (tmp_path / "new.csv").write_text("person,age,hours,town\nann,30,40,Oslo\n")
    code = "import sys; sys.modules['torch'] = None; from pohlang.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", VERSION_1_DIRECTORY / "networks.pohfit", tmp_path / "new.csv"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    expected = pohlang.load_fit(VERSION_1_DIRECTORY / "networks.pohfit").predict(tmp_path / "new.csv").values["wage"][0]
    assert float(process.stdout.splitlines()[1].split(",")[1]) == pytest.approx(expected)
