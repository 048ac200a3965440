"""Random bodies, heads and tables, with ties and empty cells, tested against the dense reference."""

from dataclasses import astuple

import numpy as np
import pytest

from pohlang.check import typed_ast as c
from pohlang.relations import hasse_diagram, size_limits
from tests.relations.random_cases import (
    build_comparison,
    build_conjunction,
    compute_balanced_relation,
    compute_dense_relation,
    compute_margins,
    compute_violations,
    enumerate_block_pairs,
    generate_body,
    generate_dataset,
    generate_head,
    get_conjuncts,
)

SEEDS = range(6)


def iter_cases(seed, count):
    for case in range(count):
        rng = np.random.default_rng([seed, case])
        yield (
            rng,
            generate_dataset(rng, rng.choice([1, 2, 7, 16, 50], p=[0.03, 0.05, 0.25, 0.45, 0.22])),
            generate_body(rng),
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_matrices_and_partners(seed):
    for rng, dataset, body in iter_cases(seed, 60):
        relation, expected = dataset.compile(body), compute_dense_relation(body, dataset)
        assert np.allclose(relation.build_partial_incidence().toarray(), expected), body
        assert relation.build_partial_incidence().nnz == relation.count_nonzeros() == np.count_nonzero(expected), body
        assert relation.pairs == pytest.approx(expected.sum())
        assert len(relation.warnings) == (not expected.any())
        others = [
            compute_dense_relation(conjunct, dataset)
            for conjunct in get_conjuncts(body)
            if not isinstance(conjunct, c.InEdges)
        ]
        assert np.allclose(
            relation.build_relation_matrix().toarray(), np.prod([1 - np.eye(len(dataset)), *others], axis=0)
        )
        row = rng.integers(len(dataset))
        assert np.allclose(relation.compute_partner_weights(row), (expected[row], expected[:, row]))


def assert_costs_match(rng, dataset, relation, head, weights):
    lowered = relation.lower(head)
    first, second, required_differences, pair_weights = enumerate_block_pairs(lowered.blocks)
    assert lowered.total_weight == pytest.approx(weights.sum())
    for power in (1, 2):
        values = rng.normal(size=len(dataset))
        cost = pair_weights @ np.maximum(values[second] - values[first] + required_differences, 0) ** power
        assert cost == pytest.approx(
            (weights * np.maximum(compute_violations(head, dataset, values), 0) ** power).sum()
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_have_the_cost_of_the_pairs(seed):
    for rng, dataset, body in iter_cases(seed, 80):
        head = generate_head(rng, body)
        weights = (compute_balanced_relation if head.balanced else compute_dense_relation)(body, dataset)
        assert_costs_match(rng, dataset, dataset.compile(body), head, weights)


def test_restricting_the_rows_of_i_and_j():
    for rng, dataset, body in iter_cases(10, 80):
        first, second = rng.random((2, len(dataset))) < 0.6
        head = generate_head(rng, body)
        weights = (compute_balanced_relation if head.balanced else compute_dense_relation)(body, dataset) * np.outer(
            first, second
        )
        assert_costs_match(rng, dataset, dataset.compile(body, first=first, second=second), head, weights)


def test_a_body_with_too_many_cases_is_enumerated(monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_CONJUNCTIONS", 1)
    enumerated_count = 0
    for rng, dataset, body in iter_cases(11, 80):
        head, relation = generate_head(rng, body), dataset.compile(body)
        assert_costs_match(
            rng,
            dataset,
            relation,
            head,
            (compute_balanced_relation if head.balanced else compute_dense_relation)(body, dataset),
        )
        enumerated_count += relation.estimate_size(head).listed > 0
    assert enumerated_count > 20


def compute_dense_counts(weights, head, dataset, values):
    is_known = ~np.isnan(values)
    weights = weights * np.outer(is_known, is_known)
    tolerance = 1e-9 * np.ptp(values[is_known]) if is_known.any() and (head.margin or head.slope) else 0
    broken = compute_violations(head, dataset, values) > tolerance
    tied = ~broken & (values[:, None] == values)
    is_reversed = {">": values[:, None] < values, "<": values[:, None] > values, "=": False}[head.operator]
    return [(weights * mask).sum() for mask in (True, ~broken & ~tied, tied, broken, broken & is_reversed)]


@pytest.mark.parametrize("seed", SEEDS)
def test_counts(seed):
    for rng, dataset, body in iter_cases(seed, 100):
        head = generate_head(rng, body)
        values = rng.integers(2, rng.choice([4, 12, 99]), len(dataset)) / 4  # often exactly a margin apart
        values[rng.random(len(dataset)) < rng.choice([0, 0.3])] = np.nan
        expected = compute_dense_counts(compute_dense_relation(body, dataset), head, dataset, values)
        assert astuple(dataset.compile(body).count_pairs(head, values)) == pytest.approx(expected), (body, head)


@pytest.mark.parametrize("operator", ["<", ">="])
def test_counts_where_a_slope_requires_less_than_the_tolerance(operator):
    rng = np.random.default_rng(0)
    dataset = generate_dataset(rng, 60)
    dataset.columns["x"] = rng.integers(3, size=60) + rng.integers(4, size=60) * 7e-10
    values = rng.integers(2, size=60) + rng.integers(3, size=60) * 4.3e-10
    body, head = build_comparison("x", operator), c.RuleHead(">", slope=1.0, slope_column=c.ColumnRef("x"))
    expected = compute_dense_counts(compute_dense_relation(body, dataset), head, dataset, values)
    assert astuple(dataset.compile(body).count_pairs(head, values)) == tuple(expected)


def compute_closure(row_count, first, second, required_differences):
    """Return the implied lower bounds on f[i] - f[j], by longest paths, or None if they are infeasible."""
    min_differences = np.where(np.eye(row_count), 0, -np.inf)
    np.maximum.at(min_differences, (first, second), required_differences)
    for middle in range(row_count):
        min_differences = np.maximum(min_differences, min_differences[:, [middle]] + min_differences[middle] - 1e-12)
        if min_differences.diagonal().max() > 1e-6:
            return None
    return min_differences


def assert_same_feasible_set(dataset, body, head):
    first, second = np.nonzero(compute_dense_relation(body, dataset))
    required_differences = compute_margins(head, dataset)[first, second]
    rule = {
        ">": (first, second, required_differences),
        "<": (second, first, required_differences),
        "=": (np.r_[first, second], np.r_[second, first], -np.r_[required_differences, required_differences]),
    }[head.operator]
    blocks = enumerate_block_pairs(dataset.compile(body).lower(head).blocks)[:3]
    expected, actual = compute_closure(len(dataset), *rule), compute_closure(len(dataset), *blocks)
    assert (expected is None) == (actual is None), (body, head)
    assert expected is None or np.allclose(expected, actual), (body, head)


@pytest.mark.parametrize("seed", SEEDS)
def test_hard_blocks_have_the_feasible_set_of_the_pairs(seed):
    for rng, dataset, body in iter_cases(seed, 70):
        assert_same_feasible_set(dataset, body, generate_head(rng, body, hard=True))


@pytest.mark.parametrize(
    "limit", [("_MAX_BITSET_BYTES", 1 << 27), ("_MAX_BITSET_BYTES", 100), ("_MAX_SEARCH_STEPS", 0)]
)
def test_hard_dominance(limit, monkeypatch):
    monkeypatch.setattr(hasse_diagram, *limit)
    for case in range(80):
        rng = np.random.default_rng(case)
        dataset = generate_dataset(rng, rng.choice([12, 40, 140], p=[0.45, 0.45, 0.1]))
        operators = [[">=", "<="], [">=", "<=", ">", "<", "="]][rng.integers(2)]
        names = rng.permutation(list("abxy"))[: rng.integers(2, 5)]
        edge_atoms = [c.InEdges("near")] if rng.random() < 0.2 else []
        body = build_conjunction(
            *(build_comparison(str(name), str(rng.choice(operators))) for name in names), *edge_atoms
        )
        assert_same_feasible_set(dataset, body, generate_head(rng, body, hard=True))
