"""Linear bounds and linked targets through the public API. Promises are checked on the written values."""

import re

import numpy as np
import pytest

import pohlang
from pohlang.errors import DataError, InfeasibleError, ModelError, PohError, PohWarning

LINKED_FITS = "fit list to price\nfit wholesale to cost\n"
PAY_REVIEW = """fit pay to price
rule grades: grade>(i,j) -> pay>=(i,j) hard
bound pay at least price
bound sum(pay - price) at most {budget}
bound mean(pay where sex = "F") at least mean(pay where sex = "M") per grade
"""


def generate_table(row_count=60, seed=0):
    generator = np.random.default_rng(seed)
    grade, is_female = np.arange(row_count) % 3, np.arange(row_count) // 3 % 2 == 0
    price = (100 + 20 * grade - 8 * is_female + generator.normal(0, 6, row_count)).round()
    return {
        "price": price,
        "cost": (price * generator.uniform(0.75, 1, row_count)).round(2),
        "volume": generator.integers(1, 50, row_count),
        "grade": grade,
        "sex": np.where(is_female, "F", "M"),
    }


def solve_text(text, table=None, solver="auto"):
    return pohlang.parse(text).compile(table or generate_table()).solve(solver=solver)


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize("soft_rule", ["", "volume>(i,j) -> pay>(i,j) weight 0.1"])
def test_written_pay_meets_every_bound_without_tolerance(solver, soft_rule):
    table = generate_table()
    solution = solve_text(PAY_REVIEW.format(budget=400) + soft_rule, table, solver)
    pay, grade = solution.table["pay"].to_numpy(), table["grade"]
    assert (pay >= table["price"]).all() and (pay - table["price"]).sum() <= 400
    assert (pay[:, None] >= pay)[grade[:, None] > grade].all()
    for level, group in enumerate(solution.bounds[-1]["groups"]):
        women, men = (pay[(grade == level) & (table["sex"] == sex)].mean() for sex in "FM")
        assert women >= men
        assert (group["value"], group["limit"]) == pytest.approx((women, men))
        assert group["group"] == {"grade": str(level)} and group["binding"] == (women - men < 1e-6)


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize("kind", ["", " as log"])
def test_link_moves_only_the_violating_rows(solver, kind):
    table = generate_table()
    text = f"fit list to price{kind}\nfit wholesale to cost{kind}\nbound wholesale at most 0.9 * list"
    solution = solve_text(text, table, solver)
    retail, wholesale = solution.values["list"], solution.values["wholesale"]
    is_violating = table["cost"] > 0.9 * table["price"]
    assert (wholesale <= 0.9 * retail).all()
    assert (retail > table["price"])[is_violating].all() and (wholesale < table["cost"])[is_violating].all()
    assert (retail == table["price"])[~is_violating].all()
    assert solution.bounds == [
        {"line": 3, "target": "wholesale", "targets": ["wholesale", "list"], "rows": 60, "binding": is_violating.sum()}
    ]


@pytest.mark.parametrize(
    "text",
    [
        LINKED_FITS + "bound wholesale at most 0.9 * list\nbound sum(volume * list) at most sum(volume * price)",
        "fit list to price as log\nbound sum(volume * list) at most 0.9 * sum(volume * price) per grade",
    ],
)
def test_exported_problem_has_the_same_optimum(text):
    program = pohlang.parse(text).compile(generate_table())
    expected = program.to_cvxpy()[0].solve("CLARABEL")
    assert expected > 1e-3 and program.solve().objective == pytest.approx(expected, rel=1e-5)


def test_row_bound_with_coefficients_of_either_sign():
    table = {"label": [10.0, 10.0, 10.0], "factor": [3.0, -3.0, 0.0]}
    values = solve_text("fit score to label\nbound (factor * score) at most 10 where factor != 7", table).values
    assert values["score"] == pytest.approx([10 / 3, 10, 10]) and 3 * values["score"][0] <= 10


def test_row_bound_against_the_mean_of_a_column():
    table = generate_table()
    pay = solve_text("fit pay to price\nbound pay at least mean(price) per grade", table).values["pay"]
    means = np.array([table["price"][table["grade"] == grade].mean() for grade in table["grade"]])
    assert pay == pytest.approx(np.maximum(table["price"], means))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINKED_FITS + "bound list * wholesale at most 5", "product of the targets"),
        (LINKED_FITS + "bound sum(list) * mean(list) at most 5", "product of the targets"),
        (LINKED_FITS + "bound wholesale / list at most 0.9", "dividing by the target"),
        (LINKED_FITS + "bound abs(list - price) at most 5", "not linear"),
        (LINKED_FITS + "bound list at most mean(list)", "mixes each row"),
        (LINKED_FITS + "bound sum(mean(list)) at most 5", "cannot contain another"),
        (LINKED_FITS + "bound list at most 5 per grade", "`per` needs a sum or mean"),
        (LINKED_FITS + "bound sum(list where wholesale > 5) at most 5", "is a target, not a column"),
        ("fit list to price as log\nbound sum(volume * list) at least 5", "not convex"),
        ("fit list to price as log\nfit wholesale to cost\nbound wholesale at most list", "convex"),
        ("fit list to price\nfit group to sex as class\nbound list at most group", "cannot have bounds"),
    ],
)
def test_nonconvex_bounds_are_rejected(text, message):
    with pytest.raises(ModelError, match=message):
        solve_text(text)


@pytest.mark.parametrize("suffix", ["", " per grade", " where volume < 0"])
def test_mean_over_no_rows_is_an_error(suffix):
    with pytest.raises(DataError, match="mean over no rows"):
        solve_text(f"fit pay to price\nbound mean(pay where grade > 5) at least 100{suffix}")


def test_group_with_an_empty_mean_is_skipped_and_reported():
    with pytest.warns(PohWarning, match="skips 1 group .* grade = 0"):
        solution = solve_text("fit pay to price\nbound mean(pay where grade > 0) at least 200 per grade")
    assert solution.bounds[0]["skipped"] == [{"grade": "0"}]
    assert [group["value"] for group in solution.bounds[0]["groups"]] == pytest.approx([200, 200])


def test_empty_cell_leaves_both_sides_only_with_skip_empty():
    table = {"price": [10.0, 20.0, 30.0], "floor": [20.0, 30.0, None]}
    text = "fit list to price\nbound sum(list) at least sum(floor)"
    with pytest.raises(DataError, match="`floor` is empty"):
        solve_text(text, table)
    assert solve_text(f"{text} skip empty", table).values["list"] == pytest.approx([20, 30, 30])


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize(
    ("template", "line", "conflict"),
    [
        (PAY_REVIEW, 4, "line 3, the bound on line 4 and the bound on line 5"),
        (
            LINKED_FITS + "bound sum(list) at most {budget}\nbound wholesale at most 0.9 * list\n"
            "bound wholesale at least cost",
            3,
            "line 3, the bound on line 4 and the bound on line 5",
        ),
    ],
)
def test_nearest_limit_is_feasible_and_tight(solver, template, line, conflict):
    with pytest.raises(InfeasibleError, match=conflict) as error:
        solve_text(template.format(budget=50), solver=solver)
    limit = float(re.search(rf"on line {line}, a limit of ([\d,.]+)", error.value.hint)[1].replace(",", ""))
    assert solve_text(template.format(budget=limit), solver=solver).gap < 1e-5
    with pytest.raises(InfeasibleError):
        solve_text(template.format(budget=limit - 0.01), solver=solver)


@pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")
def test_evaluation_hides_a_truth_that_only_the_linked_target_reads():
    generator = np.random.default_rng(0)
    table = dict(zip(("truth", "noise"), generator.normal(size=(2, 100)), strict=True))
    text = "fit a to noise weight 0.001\nfit b to truth\nbound a between b and b\nevaluate a against truth by rmse"
    assert pohlang.parse(text).evaluate(table).summary()["metrics"]["a"]["rmse"]["mean"] > 0.7


def test_evaluation_rejects_a_linked_label_that_the_truth_derives_from():
    text = "let double = 2 * price\nfit a to double\nfit b to price\nbound a at most 2 * b\nevaluate a by rmse"
    with pytest.raises(PohError, match="cannot be evaluated"):
        pohlang.parse(text).evaluate(generate_table())


@pytest.mark.filterwarnings("ignore:.*no label reaches")
def test_saved_fit_applies_row_bounds_and_links_but_not_totals(tmp_path):
    text = LINKED_FITS + (
        "bound wholesale at most 0.9 * list\nbound volume * list at most 3000\n"
        "bound sum(volume * list) at most sum(volume * price)"
    )
    solve_text(text).save(tmp_path / "prices.pohfit")
    rows = generate_table(seed=1)
    rows["price"][0] = np.nan
    prediction = pohlang.load_fit(tmp_path / "prices.pohfit").predict(rows)
    retail, wholesale = prediction.values["list"], prediction.values["wholesale"]
    assert (wholesale <= 0.9 * retail).all() and (rows["volume"] * retail <= 3000).all()
    assert (wholesale < rows["cost"]).any() and (retail < rows["price"]).any()
    assert [bound["line"] for bound in prediction.summary()["unapplied_bounds"]] == [5]


def test_explanation_attributes_a_change_to_the_link():
    solution = solve_text(LINKED_FITS + "bound wholesale at most 0.5 * list")
    for target in ("list", "wholesale"):
        assert "bound" in str(solution.explain("1", target=target))
