"""Exact rational arithmetic on the written file finds no violation after rounding."""

import csv
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import pohlang
from pohlang.cli.session import run_command
from pohlang.compile.lower_target import compile_target
from pohlang.rounding.group_rounder import GroupRounder
from pohlang.rounding.integer_program import MAX_VARIABLE_COUNT

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")


def build_columns(seed, row_count):
    generator = np.random.default_rng(seed)
    # Each woman has a man of her department, grade and years, so no rule contradicts equal mean pay.
    duplicate_indices = np.arange(row_count) // 6 * 3 + np.arange(row_count) % 3
    grade = generator.integers(0, 5, row_count)[duplicate_indices]
    return {
        "dept": np.arange(row_count) % 3,
        "female": np.arange(row_count) // 3 % 2,
        "grade": grade,
        "years": generator.integers(0, 60, row_count)[duplicate_indices] / 4,
        "volume": generator.integers(1, 30, row_count),
        "old": np.round(200 + 8 * grade + generator.normal(0, 25, row_count), 2),
        "old_cost": np.round(180 + generator.normal(0, 25, row_count), 2),
    }


def convert_to_rows(columns):
    return [
        dict(zip(columns, (Fraction(str(cell)) for cell in cells), strict=True))
        for cells in zip(*columns.values(), strict=True)
    ]


def check_pairs(predicate):
    return lambda rows: all(predicate(i, j) for i, j in itertools.permutations(rows, 2) if i["dept"] == j["dept"])


def check_rows(predicate):
    return lambda rows: all(map(predicate, rows))


def compute_mean_pay(rows, dept, female):
    values = [row["pay"] for row in rows if (row["dept"], row["female"]) == (dept, female)]
    return sum(values) / len(values)


# Each statement, with an exact test of it.
RULES = {
    "dept=(i,j) & grade>(i,j) -> pay>=(i,j) hard": check_pairs(
        lambda i, j: i["grade"] <= j["grade"] or i["pay"] >= j["pay"]
    ),
    "dept=(i,j) & grade>=(i,j) -> pay>=(i,j) hard": check_pairs(
        lambda i, j: i["grade"] < j["grade"] or i["pay"] >= j["pay"]
    ),
    "dept=(i,j) & grade>(i,j) -> pay>(i,j) hard margin 3.3": check_pairs(
        lambda i, j: i["grade"] <= j["grade"] or i["pay"] - j["pay"] >= Fraction("3.3")
    ),
    "dept=(i,j) & years>(i,j) -> pay>(i,j) hard slope 0.7": check_pairs(
        lambda i, j: i["years"] <= j["years"] or i["pay"] - j["pay"] >= Fraction("0.7") * (i["years"] - j["years"])
    ),
    "dept=(i,j) & years>(i,j) by 2 -> pay>(i,j) hard slope 0.7": check_pairs(
        lambda i, j: i["years"] <= j["years"] + 2 or i["pay"] - j["pay"] >= Fraction("0.7") * (i["years"] - j["years"])
    ),
    "dept=(i,j) -> pay=(i,j) hard margin 27": check_pairs(lambda i, j: abs(i["pay"] - j["pay"]) <= 27),
    "dept=(i,j) & years>(i,j) -> pay=(i,j) hard slope 9": check_pairs(
        lambda i, j: i["years"] <= j["years"] or abs(i["pay"] - j["pay"]) <= 9 * (i["years"] - j["years"])
    ),
    "dept=(i,j) & grade>(i,j) & years>(i,j) -> pay>(i,j) hard margin 1": check_pairs(
        lambda i, j: i["grade"] <= j["grade"] or i["years"] <= j["years"] or i["pay"] >= j["pay"] + 1
    ),
}
ROW_BOUNDS = {
    "bound pay at least 0.6 * old": check_rows(lambda row: row["pay"] >= Fraction("0.6") * row["old"]),
    "bound 2 * pay - old at most 371.3": check_rows(lambda row: 2 * row["pay"] - row["old"] <= Fraction("371.3")),
}
TOTALS = {
    "bound sum(pay - old) at most -31.7 per dept": lambda rows: all(
        sum(row["pay"] - row["old"] for row in rows if row["dept"] == dept) <= Fraction("-31.7") for dept in range(3)
    ),
    "bound sum(volume * pay) at least sum(volume * old)": lambda rows: (
        sum(row["volume"] * (row["pay"] - row["old"]) for row in rows) >= 0
    ),
    "bound mean(pay where female = 1) at least mean(pay where female = 0) per dept": lambda rows: all(
        compute_mean_pay(rows, dept, 1) >= compute_mean_pay(rows, dept, 0) for dept in range(3)
    ),
}
LINKS = {
    "bound cost at most 0.9 * pay": check_rows(
        lambda row: row["cost"] <= Fraction("0.9") * row["pay"] + Fraction(1, 10**12)
    ),
    "bound cost + pay at most 401": check_rows(lambda row: row["cost"] + row["pay"] <= 401 + Fraction(1, 10**12)),
    "bound sum(cost) at most 0.8 * sum(pay) per dept": lambda rows: all(
        sum(row["cost"] - Fraction("0.8") * row["pay"] for row in rows if row["dept"] == dept) <= Fraction(1, 10**9)
        for dept in range(3)
    ),
}
GRIDS = [("10", "0"), ("1", "0.99"), ("0.05", "0"), ("2.5", "-1")]


def solve_to_rows(directory, columns, statements):
    """Solve with the command, and return the input rows with the written cells as fractions."""
    with (directory / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    (directory / "m.poh").write_text("\n".join(['table "t.csv"', *statements]))
    assert run_command(["solve", str(directory / "m.poh"), "-o", str(directory / "out.csv")]) == 0, statements
    written = csv.DictReader((directory / "out.csv").read_text().splitlines())
    return [
        row | {name: Fraction(cell) for name, cell in cells.items()}
        for row, cells in zip(convert_to_rows(columns), written, strict=True)
    ]


def assert_on_grid(rows, name, step, offset):
    assert all(((row[name] - Fraction(offset)) / Fraction(step)).denominator == 1 for row in rows)


@pytest.mark.parametrize("seed", range(32))
def test_written_values_satisfy_every_constraint(seed, tmp_path):
    generator, (step, offset) = np.random.default_rng(seed), GRIDS[seed // len(RULES) % len(GRIDS)]
    checks = dict([list(RULES.items())[seed % len(RULES)]])
    checks |= {text: check for text, check in (ROW_BOUNDS | TOTALS).items() if generator.random() < 0.4}
    if len(checks.keys() & TOTALS.keys()) > 1:  # opposed totals can be infeasible even without rounding
        checks.pop(next(iter(TOTALS)), None)
    statements = [
        "fit pay to old weight volume" if seed % 2 else "fit pay to old",
        f"round pay to {step} offset {offset}",
    ]
    if seed % 3 == 0:
        checks |= dict([list(LINKS.items())[seed // 3 % len(LINKS)]])
        statements += ["fit cost to old_cost", "round cost to 0.25" * (seed % 2)]
    rows = solve_to_rows(tmp_path, build_columns(seed, 36), [*statements, *checks])
    assert_on_grid(rows, "pay", step, offset)
    if "round cost to 0.25" in statements:
        assert_on_grid(rows, "cost", "0.25", "0")
    assert [text for text, check in checks.items() if not check(rows)] == []


@pytest.mark.parametrize(("step", "offset"), GRIDS)
def test_logarithmic_margins_and_totals(step, offset, tmp_path):
    budget = next(iter(TOTALS))
    statements = [
        "fit pay to old as log",
        "dept=(i,j) & grade>(i,j) -> pay>(i,j) hard margin 0.06",
        "dept=(i,j) -> pay=(i,j) hard margin 0.4",
        f"round pay to {step} offset {offset}",
        budget,
    ]
    rows = solve_to_rows(tmp_path, build_columns(1, 45), statements)
    assert_on_grid(rows, "pay", step, offset)
    assert check_pairs(lambda i, j: i["grade"] <= j["grade"] or math.log(i["pay"] / j["pay"]) >= 0.06)(rows)
    assert check_pairs(lambda i, j: math.log(i["pay"] / j["pay"]) <= 0.4)(rows)
    assert TOTALS[budget](rows)


@pytest.mark.parametrize("seed", range(25))
def test_feasibility_matches_enumeration(seed):
    """With narrow limits, a model is refused if and only if no grid vector is feasible."""
    generator = np.random.default_rng(seed)
    columns = {
        "old": generator.uniform(5, 45, 4).round(1),
        "grade": generator.integers(0, 3, 4),
        "volume": generator.integers(1, 8, 4),
    }
    low = int(25 * columns["volume"].sum() + generator.integers(-30, 30))
    text = f"""fit pay to old
grade>(i,j) -> pay>(i,j) hard margin 4
bound pay between 0 and 50
bound sum(volume * pay) between {low} and {low + 4}
round pay to 10"""
    candidates = np.array(list(itertools.product(range(0, 51, 10), repeat=4)))
    is_above = columns["grade"][:, None] > columns["grade"]
    is_feasible = ((candidates[:, :, None] - candidates[:, None, :] >= 4) | ~is_above).all(axis=(1, 2))
    is_feasible &= abs(candidates @ columns["volume"] - low - 2) <= 2
    program = pohlang.parse(text).compile(columns)
    if is_feasible.any():
        assert program.solve().values["pay"].tolist() in candidates[is_feasible].tolist()
    else:
        with pytest.raises(pohlang.InfeasibleError, match="rounded to a multiple of 10"):
            program.solve()


@pytest.mark.parametrize("rule", RULES)
def test_predictions_satisfy_hard_rules_and_row_bounds(rule, tmp_path):
    columns, bound = build_columns(3, 40), next(iter(ROW_BOUNDS))
    training, query = ({name: cells[part] for name, cells in columns.items()} for part in (slice(24), slice(24, None)))
    solution = pohlang.parse(f"fit pay to old\n{rule}\n{bound}\nround pay to 0.5 offset 0.49").compile(training).solve()
    solution.save(tmp_path / "m.pohfit")
    try:
        prediction = pohlang.load_fit(tmp_path / "m.pohfit").predict(query)
    except pohlang.InfeasibleError as error:
        prediction = error.prediction
    values = np.append(solution.values["pay"], prediction.values["pay"])
    is_written = ~np.isnan(values)
    rows = convert_to_rows({name: cells[is_written] for name, cells in (columns | {"pay": values}).items()})
    assert len(rows) > 28
    assert_on_grid(rows, "pay", "0.5", "0.49")
    assert RULES[rule](rows)
    assert ROW_BOUNDS[bound](rows)


def test_pay_review_too_large_for_branch_and_bound():
    """Rows tied by the hard rule must not undo the moves that close each mean gap."""
    generator, row_count = np.random.default_rng(0), MAX_VARIABLE_COUNT + 1_000
    dept, grade, female = (generator.integers(count, size=row_count) for count in (30, 8, 2))
    old = (30_000 * 1.15**grade * (1 - 0.04 * female) * generator.lognormal(0, 0.03, row_count)).round()
    text = """fit pay to old
dept=(i,j) & grade>(i,j) -> pay>=(i,j) hard
bound pay at least old
bound mean(pay where female = 1) at least mean(pay where female = 0) per dept
round pay to 100"""
    solution = pohlang.parse(text).compile({"dept": dept, "grade": grade, "female": female, "old": old}).solve()
    pay, rounding = solution.values["pay"], solution.summary()["targets"]["pay"]["rounding"]
    assert (pay % 100 == 0).all()
    assert (pay >= old).all()
    for rows in map(np.flatnonzero, dept == np.arange(30)[:, None]):
        assert not ((grade[rows, None] > grade[rows]) & (pay[rows, None] < pay[rows])).any()
        assert pay[rows][female[rows] == 1].mean() >= pay[rows][female[rows] == 0].mean()
    assert rounding["mean_distance"] < 100


def test_closure_of_a_long_chain_with_edges_both_ways():
    """Each row is limited by its distance from the lowest upper bound, thousands of rows away."""
    row_count = 20_000
    position = np.random.default_rng(0).permutation(row_count)
    columns = {"position": position, "cap": 3 * position}
    context = (
        pohlang.parse(
            "fit pay to cap\nposition>(i,j) -> pay=(i,j) hard slope 2.5\nbound pay at most cap\nround pay to 1"
        )
        .compile(columns)
        .context
    )
    rounder = GroupRounder([compile_target(context.model.targets["pay"], context)], context)
    assert rounder.lattices[0].highest.tolist() == (2 * position).tolist()
