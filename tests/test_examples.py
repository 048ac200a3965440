"""The worked examples, checked against their tables without pohlang's help."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pohlang
from pohlang.cli.session import run_command
from pohlang.tables import write_table

MODELS = Path(__file__).parent.parent / "models"


def solve_to_table(model, output_directory, **options):
    write_table(pohlang.load(MODELS / model).compile(**options).solve().table, output_directory / "out.csv", ())
    return pd.read_csv(output_directory / "out.csv")


def test_no_better_diamond_costs_less(tmp_path):
    diamonds = pd.read_csv(MODELS / "diamonds.csv.gz")
    prices = solve_to_table("diamonds.poh", tmp_path).list_price.to_numpy()
    grades = (
        np.unique(diamonds.carat, return_inverse=True)[1],
        diamonds.cut.map(["Fair", "Good", "Very Good", "Premium", "Ideal"].index).to_numpy(),
        diamonds.color.map("JIHGFED".index).to_numpy(),
        diamonds.clarity.map(["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"].index).to_numpy(),
    )
    max_price_below = np.zeros([grade.max() + 1 for grade in grades])
    np.maximum.at(max_price_below, grades, prices)
    for axis in range(4):
        max_price_below = np.maximum.accumulate(max_price_below, axis=axis)
    assert len(prices) == 53_940
    assert np.array_equal(prices, max_price_below[grades])
    assert np.median(abs(prices / diamonds.price - 1)) < 0.1


def test_the_pay_review_cuts_nobody_and_keeps_its_budget(tmp_path):
    staff = pd.read_csv(MODELS / "salaries.csv").assign(pay=solve_to_table("pay_review.poh", tmp_path).pay)
    assert (staff.pay >= staff.salary).all()
    assert 1_999_999 < (staff.pay - staff.salary).sum() <= 2_000_000
    for _, people in staff.groupby("discipline"):
        pay = people.groupby("rank").pay
        assert pay.max()["AsstProf"] <= pay.min()["AssocProf"]
        assert pay.max()["AssocProf"] <= pay.min()["Prof"]


def test_an_infeasible_budget_names_the_minimum_feasible_limit(tmp_path):
    staff, minimum = pd.read_csv(MODELS / "salaries.csv"), 0
    for _, people in staff.groupby("discipline"):
        lower_bounds = (
            people.groupby("rank").salary.max()[["AsstProf", "AssocProf", "Prof"]].cummax().shift(fill_value=0)
        )
        minimum += (people["rank"].map(lower_bounds) - people.salary).clip(0).sum()
    with pytest.raises(pohlang.InfeasibleError, match=f"a limit of {minimum:,} would do"):
        solve_to_table("pay_review.poh", tmp_path, params={"budget": 100_000})


def run_to_frame(command, model, output_directory, *options):
    output_path = output_directory / f"{command}.csv"
    assert run_command([command, str(MODELS / model), *options, "-o", str(output_path)]) == 0
    return pd.read_csv(output_path)


def build_greater_matrix(values):
    return np.asarray(values)[:, None] > np.asarray(values)


def test_pay_equity_closes_each_gap_and_agrees_with_its_audit(tmp_path):
    staff = run_to_frame("solve", "pay_equity.poh", tmp_path, "--keep", "*", "--details")
    pd.testing.assert_frame_equal(staff.iloc[:, :7], pd.read_csv(MODELS / "salaries.csv"))
    ranks, disciplines = staff["rank"].map(["AsstProf", "AssocProf", "Prof"].index), staff.discipline.to_numpy()
    is_pair = build_greater_matrix(ranks) & (disciplines[:, None] == disciplines)
    assert not (is_pair & build_greater_matrix(-staff.pay)).any()
    assert (staff.pay % 1 == 0).all() and (staff.pay_change == staff.pay - staff.salary).all()
    assert staff.pay_change.min() == 0 and staff.pay_change.sum() <= 2_100_000
    assert staff.pay_reason.isna().equals(staff.pay_change == 0)
    means = staff.pivot_table(["salary", "pay"], "rank", "sex")
    assert (means.salary.Female < means.salary.Male).all() and (means.pay.Female >= means.pay.Male).all()

    violations = run_to_frame("audit", "pay_equity.poh", tmp_path)
    listed_pairs = violations[violations.statement == "ranks"][["first", "second"]].astype(int).to_numpy() - 1
    expected_pairs = np.argwhere(is_pair & build_greater_matrix(-staff.salary))
    assert sorted(listed_pairs.tolist()) == expected_pairs.tolist()


def test_price_list_is_ordered_rounded_and_keeps_its_revenue(tmp_path):
    items = run_to_frame("solve", "price_list.poh", tmp_path, "--keep", "*", "--details")
    grades = (
        items.carat,
        items.cut.map(["Fair", "Good", "Very Good", "Premium", "Ideal"].index),
        items.color.map("JIHGFED".index),
        items.clarity.map(["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"].index),
    )
    dominates = ~np.any([build_greater_matrix(-grade) for grade in grades], axis=0)
    assert (dominates & build_greater_matrix(-items.price)).any()
    assert not (dominates & build_greater_matrix(-items["list"])).any()
    assert (items["list"] % 10 == 0).all() and (items.wholesale % 5 == 0).all()
    assert (10 * items.wholesale <= 9 * items["list"]).all() and (10 * items.lowest_price > 9 * items.price).any()
    assert items.stones @ items["list"] >= items.stones @ items.price
    assert items.list_reason.isna().equals(items.list_change == 0)
    assert np.median(abs(items.list_change / items.price)) < 0.01
