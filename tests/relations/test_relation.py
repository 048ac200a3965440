import pickle

import numpy as np
import pytest

from pohlang.check import typed_ast as c
from pohlang.errors import Span
from tests.relations.random_cases import MockDataset, build_comparison, build_conjunction, generate_dataset


@pytest.mark.parametrize(
    ("values", "by", "expected_pair_count"),
    [
        ([0.1, 0.3], 0.2, 0),
        ([0.7, 0.8], 0.1, 0),  # 0.8 - 0.7 is more than 0.1 in floats
        ([1000000.1, 1000000.3], 0.2, 0),
        ([0.1, 0.30000000001], 0.2, 1),
        ([1e14, 1e14 + 2], 1, 1),
        ([1e-12, 3e-12], 1e-12, 1),
    ],
)
@pytest.mark.parametrize("operator", [">", "<"])
def test_by_is_decided_in_decimals(values, by, expected_pair_count, operator):
    assert MockDataset({"x": values}).compile(build_comparison("x", operator, by)).pairs == expected_pair_count


def test_empty_cells_equal_nothing_and_differ_from_nothing():
    dataset = MockDataset({"x": [np.nan, np.nan, 1, 1, 2]})
    assert dataset.compile(build_comparison("x", "=")).pairs == 2
    assert dataset.compile(c.Not(build_comparison("x", "="))).pairs == 4


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"a": [1, 2, 3], "b": [1, 2, 3]}, "`a=(i,j)` holds for no pair"),
        ({"a": [1, 1, 2], "b": [np.nan] * 3}, "`b>(i,j)` holds for no pair"),
        ({"a": [1, 1, 2], "b": [5, 5, 6]}, "`b>(i,j)` holds for none of the pairs that the atoms before it leave"),
    ],
)
def test_a_rule_without_pairs_names_the_atom_that_empties_it(columns, expected_message):
    line = "a=(i,j) & b>(i,j) -> score>(i,j)"
    spans = [Span("model.poh", 1, column, 7, line) for column in (1, 11)]
    relation = MockDataset(columns).compile(
        build_conjunction(build_comparison("a", "=", span=spans[0]), build_comparison("b", ">", span=spans[1]))
    )
    (warning,) = relation.warnings
    assert expected_message in warning.message and warning.span == spans["`b>" in expected_message]
    assert relation.lower(c.RuleHead(">")).blocks == ()


def test_a_pickled_relation_keeps_its_blocks_and_its_meaning():
    dataset = generate_dataset(np.random.default_rng(3), 30)
    relation = dataset.compile(c.Or((c.InEdges("near"), c.InPairs("won"), build_comparison("x", ">"))))
    head, values = c.RuleHead(">", margin=0.5), np.arange(30.0)
    lowered = relation.lower(head)
    assert relation.lower(c.RuleHead(">", margin=0.5, squared=True)) is lowered
    copy = pickle.loads(pickle.dumps(relation))
    assert np.array_equal(copy.lower(head).blocks[0].rows, lowered.blocks[0].rows)
    assert copy.count_pairs(head, values) == relation.count_pairs(head, values)
