import numpy as np
import pytest

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore:.*flatten it")

PEOPLE = {"name": ["ann", "bo", "cy"], "a": [1, 2, 3], "b": [3, 1, 2], "pay": [30.1, 20.2, 10.3]}
PREAMBLE = 'table "people.csv" id name\nfit s to pay\n'
ORDERED = PREAMBLE + "rule up: a>(i,j) -> s>=(i,j) hard\n"


def solve_model(text, table=PEOPLE, solver="auto"):
    return pohlang.parse(text).compile(table).solve(solver)


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize(
    ("text", "expected_fragments"),
    [
        (ORDERED + "rule across: b>(i,j) -> s>(i,j) hard margin 1", ["cycle", "up keeps", "across keeps ann"]),
        (
            ORDERED + "bound s at least pay\nbound s at most 25 where a = 3",
            ["ann must be at least 30.1", "cy must", "25"],
        ),
        (PREAMBLE + "bound s at least pay\nbound s at most 25", ["ann must be at least 30.1", "at most 25"]),
        (ORDERED + "bound s at least pay\nbound sum(s - pay) at most 20", ["at most 20,", "allow is 29.7"]),
        (ORDERED.replace("pay", "pay as log") + "bound s at least pay\nbound sum(s) at most 90", ["allow is 90.3"]),
        (PREAMBLE + "bound s at most 5\nbound sum(s) at least 16", ["at least 16", "the most", "is 15"]),
        (ORDERED + "bound sum(s) at least 9 where a = 1\nbound sum(s) at most 10 where a > 1", ["line 4", "line 5"]),
    ],
)
def test_infeasibility_error_names_the_constraints(text, expected_fragments, solver):
    with pytest.raises(pohlang.InfeasibleError) as caught:
        solve_model(text, solver=solver)
    assert [fragment for fragment in expected_fragments if fragment not in caught.value.message] == []
    assert caught.value.exit_status == 3


def test_minimum_feasible_budget_is_accepted():
    assert (
        list(solve_model(ORDERED + "bound s at least pay\nbound sum(s - pay) at most 29.7").values["s"]) == [30.1] * 3
    )


def test_a_total_can_be_fixed_from_both_sides():
    values = solve_model(ORDERED + "bound sum(s) at least 90\nbound sum(s) at most 90").values["s"]
    assert values == pytest.approx([30, 30, 30], abs=1e-8)


def test_a_cycle_without_a_margin_ties_and_warns():
    with pytest.warns(pohlang.PohWarning) as caught:
        values = solve_model(ORDERED + "b>(i,j) -> s>=(i,j) hard").values["s"]
    assert list(values) == [20.2] * 3
    assert "ties 3 rows" in caught[0].message.message


def test_intended_equalities_are_not_reported_as_cycles(recwarn):
    table = {"name": list("wxyz"), "a": [1, 1, 2, 2], "pay": [1.0, 2, 5, 6]}
    for rule in ("a>=(i,j) -> s>=(i,j) hard", "a=(i,j) -> s=(i,j) hard"):
        assert list(solve_model(PREAMBLE + rule, table).values["s"]) == [1.5, 1.5, 5.5, 5.5]
    assert not recwarn.list


@pytest.mark.filterwarnings("ignore::pohlang.PohWarning")
@pytest.mark.parametrize("scale", ["", " as log"])
@pytest.mark.parametrize("seed", range(4))
def test_constraints_hold_exactly_on_the_output(seed, scale):
    rng = np.random.default_rng(seed)
    a, pay = rng.integers(12, size=400), np.round(np.exp(rng.normal(10, 0.3, 400)), 2)
    table = {"a": a, "b": rng.normal(size=400), "pay": pay, "floor": pay * rng.uniform(0.3, 0.7, 400)}
    budget = round(float(table["floor"].max() * 400 * 1.02))
    text = f"fit s to pay{scale}\na>(i,j) -> s>=(i,j) hard\nb>(i,j) -> s>(i,j)\nbound s at least floor\n"
    values = solve_model(text + f"bound sum(s) at most {budget}", table).values["s"]
    assert (values >= table["floor"]).all()
    assert (values[:, None] >= values)[a[:, None] > a].all()
    assert values.sum() <= budget
