"""Brute force agrees with every count and list of an audit."""

from functools import partial

import numpy as np
import pytest

import pohlang
from pohlang.numerics.segmented_sort import split_by_nnz
from pohlang.relations import violation_search
from tests.audit.brute_force import compute_pair_differences, compute_violation_matrix

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

PREAMBLE = """pairs link = "link.csv" (source, sink) value strength
edges groups = same dept + same site
edges near = nearest 4 by z
"""
HEADS = [
    (">=", "", 0),
    ("<", "", 0),
    (">", "margin 2", 2),
    ("<=", "margin 0.5 hard", 0.5),
    ("=", "", 0),
    ("=", "margin 3", 3),
]


def build_case(seed, row_count):
    """Return the columns, the listed pairs, and the boolean matrix of each body."""
    generator = np.random.default_rng(seed)
    columns = {
        name: generator.integers(0, size, row_count).astype(float)
        for name, size in {"dept": 3, "site": 4, "grade": 6, "age": 40, "pay": 25}.items()
    }
    for name in ("dept", "grade", "pay"):
        columns[name][generator.random(row_count) < 0.08] = np.nan
    columns["z"] = generator.random(row_count)
    source, sink = generator.integers(0, row_count, (2, 3 * row_count))
    source, sink = np.unique([source[source != sink], sink[source != sink]], axis=1)
    links = {"source": source + 1, "sink": sink + 1, "strength": generator.integers(1, 4, len(sink))}
    is_linked = np.zeros((row_count, row_count), bool)
    is_linked[source, sink] = True
    dept, site, grade, age, z = (compute_pair_differences(columns[k]) for k in ("dept", "site", "grade", "age", "z"))
    incidence = (abs(z) <= np.sort(abs(z))[:, 3:4]).astype(int)
    is_near, is_grouped = incidence.T @ incidence > 0, (dept == 0) | (site == 0)
    bodies = {
        "grade>(i,j)": grade > 0,
        "dept=(i,j) & grade>=(i,j)": (dept == 0) & (grade >= 0),
        "site=(i,j) & grade<(i,j) by 1": (site == 0) & (grade < -1),
        "dept=(i,j)": dept == 0,
        "site!=(i,j)": site != 0,
        "grade>=(i,j) & age>=(i,j) & z>(i,j)": (grade >= 0) & (age >= 0) & (z > 0),
        "grade>(i,j) | age>(i,j) by 20": (grade > 0) | (age > 20),
        "age(i) > 10 & age(j) < 30 & grade>=(i,j)": (columns["age"] > 10)[:, None]
        & (columns["age"] < 30)
        & (grade >= 0),
        "groups(i,j) & grade>(i,j)": is_grouped & (grade > 0),
        "!groups(i,j)": ~is_grouped,
        "near(i,j) & grade>(i,j)": is_near & (grade > 0),
        "near(i,j) | age>(i,j)": is_near | (age > 0),
        "link(i,j) & grade>(i,j)": is_linked & (grade > 0),
        "link(j,i) | near(i,j)": is_linked.T | is_near,
    }
    return columns, links, bodies


@pytest.mark.parametrize(("seed", "row_count", "limit"), [(0, 12, 10_000), (1, 70, 10_000), (2, 70, 25), (3, 150, 1)])
def test_rules_match_brute_force(seed, row_count, limit, monkeypatch):
    monkeypatch.setattr(violation_search, "split_by_nnz", partial(split_by_nnz, chunk_nnz=5 * row_count))
    columns, links, bodies = build_case(seed, row_count)
    grade_distances, cases = abs(compute_pair_differences(columns["grade"])), {}
    for body, matched in bodies.items():
        has_slope_column = "grade" in body and "|" not in body and "z>" not in body
        slope_heads = [(operator, "slope 1.5", 1.5 * grade_distances) for operator in "><="] * has_slope_column
        for operator, options, required in HEADS + slope_heads:
            violations = compute_violation_matrix(matched, columns["pay"], operator[0], required)
            cases[f"{body} -> pay{operator}(i,j) {options}"] = matched, violations
    audit = pohlang.parse(PREAMBLE + "\n".join(cases)).audit(columns, data={"link": links}, limit=limit)

    table = {name: np.array(cells) for name, cells in audit.table.to_pydict().items()}
    is_known, expected_counts = ~np.isnan(compute_pair_differences(columns["pay"])), np.zeros(row_count, int)
    np.fill_diagonal(is_known, False)
    for rule, (text, (matched, violations)) in zip(audit.summary()["rules"], cases.items(), strict=True):
        assert (rule["pairs"], rule["broken"]) == ((matched & is_known).sum(), (violations > 0).sum()), text
        expected_counts += (violations > 0).sum(axis=0) + (violations > 0).sum(axis=1)
        lines = {name: cells[table["statement"] == rule["name"]] for name, cells in table.items()}
        first, second = lines["first"].astype(int) - 1, lines["second"].astype(int) - 1
        assert lines["violation"].tolist() == sorted(violations[violations > 0], reverse=True)[:limit], text
        assert lines["violation"].tolist() == violations[first, second].tolist(), text
        assert len(set(zip(first, second, strict=True))) == len(first), text
        assert lines["first_value"].tolist() == columns["pay"][first].tolist()
        assert lines["second_value"].tolist() == columns["pay"][second].tolist()
    assert audit.rows["violation_count"].to_pylist() == expected_counts.tolist()
    assert expected_counts.sum() > 0


@pytest.mark.parametrize("subject", ["pay", "new_pay"])
@pytest.mark.parametrize("seed", range(3))
def test_bounds_match_brute_force(seed, subject):
    columns, _, _ = build_case(seed, 60)
    pay, age, site = columns["pay"], columns["age"], columns["site"]
    text = f"""bound {subject} between 5 and age
bound 2 * {subject} - age at most 10 where site > 0
bound sum({subject}) at most 170 per site
bound mean({subject} where age < 20) at least mean({subject} where age >= 20) per site
fit new_pay to pay"""
    groups = [(site == code) & ~np.isnan(pay) for code in range(4)]
    excesses = [
        np.maximum(5 - pay, pay - age),
        np.where(site > 0, 2 * pay - age - 10, 0),
        np.array([pay[group].sum() - 170 for group in groups]),
        np.array([pay[group & (age >= 20)].mean() - pay[group & (age < 20)].mean() for group in groups]),
    ]
    audit = pohlang.parse(text).audit(columns, limit=3)
    lines = audit.table.to_pylist()
    for line, (bound, excess) in enumerate(zip(audit.summary()["bounds"], excesses, strict=True), 1):
        assert (bound["line"], bound["broken"]) == (line, (excess > 0).sum())
        listed = [entry["violation"] for entry in lines if entry["statement"] == f"bound on line {line}"]
        assert listed == pytest.approx(sorted(excess[excess > 0], reverse=True)[:3])
    assert audit.rows["violation_count"].to_pylist() == np.sum(np.array(excesses[:2]) > 0, axis=0).tolist()
