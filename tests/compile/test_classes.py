"""Rules on classes and tags, checked by brute force on the written probabilities."""

import numpy as np
import pytest

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

SMOOTH = "edges near = nearest 5 by z\nsmooth c over near"
LINEAR = "predict c = linear(x, z) + free"


def generate_table(class_count, seed, row_count=60):
    generator = np.random.default_rng(seed)
    x, z = generator.integers(0, 5, row_count), generator.normal(size=row_count)
    class_indices = np.argsort(np.argsort(z + 0.5 * generator.normal(size=row_count))) * class_count // row_count
    labels = ["abcd"[index] if row % 3 == 0 else None for row, index in enumerate(class_indices)]
    return {"x": x, "z": z, "label": labels}


def solve_model(text, table, solver="auto"):
    return pohlang.parse(text).compile(table).solve(solver)


def get_differences(solution, table, class_name):
    """p[i] - p[j] over the pairs with x[i] > x[j]."""
    probabilities = solution.table[f"c[{class_name}]"].to_numpy()
    return (probabilities[:, None] - probabilities)[table["x"][:, None] > table["x"]]


def test_a_hard_rule_on_two_classes_gives_the_isotonic_regression():
    table = {"x": [1, 2, 3, 4, 5, 6, 7], "label": list("nynnyny")}
    for rule in ('c["y"]>=(i,j)', 'c["n"]<=(i,j)'):
        solution = solve_model(f"fit c to label as class\nx>(i,j) -> {rule} hard", table)
        expected = np.array([0, 1 / 3, 1 / 3, 1 / 3, 0.5, 0.5, 1])
        np.testing.assert_allclose(solution.table["c[y]"].to_numpy(), expected, atol=1e-5)
        np.testing.assert_allclose(solution.table["c[n]"].to_numpy(), 1 - expected, atol=1e-5)


@pytest.mark.parametrize("margin", [0, 0.1])
@pytest.mark.parametrize("statements", ["", SMOOTH, LINEAR], ids=["free", "smooth", "linear"])
@pytest.mark.parametrize(
    ("options", "class_count"),
    [("class", 2), ("class loss absolute", 2), ("class loss squared", 4), ("class loss absolute", 3), ("tags", 3)],
)
def test_hard_rules_hold_in_the_written_probabilities(options, class_count, statements, margin):
    table = generate_table(class_count, seed=class_count)
    rules = f'x>(i,j) -> c["a"]>=(i,j) hard margin {margin}\nx>(i,j) -> c["b"]<=(i,j) hard'
    solution = solve_model(f"fit c to label as {options}\n{statements}\n{rules}", table)
    assert get_differences(solution, table, "a").min() >= margin - 1e-9 * bool(margin)
    assert get_differences(solution, table, "b").max() <= 0
    assert [rule.broken for rule in solution.rules] == [0, 0]
    probabilities = np.array([solution.table[f"c[{name}]"].to_numpy() for name in "abcd"[:class_count]])
    assert probabilities.min() >= 0 and probabilities.max() <= 1
    if options != "tags":
        np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-8)
        assert solution.table["c"].to_pylist() == ["abcd"[index] for index in probabilities.argmax(axis=0)]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("statements", [SMOOTH, LINEAR, "predict c = linear(x, z)"], ids=["smooth", "free", "linear"])
def test_soft_rules_are_counted_on_the_written_probabilities(statements, class_count):
    table = generate_table(class_count, seed=1)
    text = f'fit c to label as class\n{statements}\nx>(i,j) -> c["a"]>(i,j) weight 0.05'
    solution = solve_model(text, table)
    assert solution.rules[0].broken == np.count_nonzero(get_differences(solution, table, "a") < 0) > 0


def test_a_heavy_soft_rule_orders_a_softmax_probability():
    table = generate_table(3, seed=2)
    solution = solve_model(f'fit c to label as class\n{LINEAR}\nx>(i,j) -> c["a"]>(i,j) weight 1000', table)
    assert get_differences(solution, table, "a").min() > -1e-6


@pytest.mark.parametrize(
    ("fit_options", "class_count", "rule_options", "hint"),
    [("", 3, "", "as tags"), ("loss logistic", 2, "margin 0.1", "loss squared")],
)
def test_a_hard_rule_that_logits_cannot_keep_is_an_error(fit_options, class_count, rule_options, hint):
    text = f'fit c to label as class {fit_options}\n{LINEAR}\nx>(i,j) -> c["a"]>=(i,j) hard {rule_options}'
    with pytest.raises(pohlang.ModelError) as raised:
        solve_model(text, generate_table(class_count, seed=0))
    assert hint in raised.value.hint


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize(("kind", "class_count"), [("class", 2), ("class", 3), ("tags", 3)])
def test_margins_that_exceed_the_range_of_a_probability_are_infeasible(kind, class_count, solver):
    text = f'fit c to label as {kind}\nrule steep: x>(i,j) -> c["b"]>(i,j) hard margin 0.3'
    with pytest.raises(pohlang.InfeasibleError, match=r"steep .* between 0 and 1"):
        solve_model(text, generate_table(class_count, seed=0), solver)


def test_an_explanation_gives_written_probabilities():
    table = generate_table(2, seed=3)
    model = f"fit c to label as class\n{LINEAR}"
    solution = solve_model(f'{model}\nrule up: x>(i,j) -> c["a"]>=(i,j) hard', table)
    account = next(account for account in solution.explain(4).accounts if account.output == "a")
    probabilities = solution.table["c[a]"].to_pylist()
    assert account.probability == probabilities[3]
    assert account.costs[0].without == pytest.approx(solve_model(model, table).table["c[a]"][3].as_py(), abs=1e-3)
    partners = next(pull.partners for pull in account.pulls if pull.term == "up").resting_on
    assert partners and all(partner.score == probabilities[int(partner.id) - 1] for partner in partners)
