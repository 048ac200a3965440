"""Large rules have compact representations, or raise `LimitError` before any pair is materialized."""

import numpy as np
import pytest

from pohlang.check import typed_ast as c
from pohlang.errors import LimitError, Span
from pohlang.hypergraph import Hypergraph
from pohlang.relations import pair_cover, size_limits
from pohlang.runtime.parallel import limit_threads
from tests.relations.random_cases import (
    MockDataset,
    build_comparison,
    build_conjunction,
    build_hypergraph,
    compute_dense_relation,
    enumerate_block_pairs,
)

GREATER_HEAD = c.RuleHead(">")
ATOM_SPAN = Span("model.poh", 3, 5, 9, "a & near(i,j) -> score>(i,j)")


def build_large_dataset(row_count):
    rng = np.random.default_rng(0)
    columns = {name: rng.permutation(row_count) for name in "abcd"} | {"city": np.arange(row_count) % 20}
    members = (np.arange(row_count)[:, None] + np.arange(10)) % row_count
    near = Hypergraph(row_count, np.arange(row_count + 1) * 10, members.ravel().astype(np.int32))
    same = build_hypergraph(row_count, [np.arange(city, row_count, 20) for city in range(20)], disjoint=True)
    return MockDataset(columns, {"near": near, "same": same})


@pytest.mark.parametrize(
    ("body", "head", "max_per_row", "max_growth"),
    [
        (build_conjunction(build_comparison("a", ">"), build_comparison("b", ">")), GREATER_HEAD, 65, 16),
        (build_comparison("a", ">"), c.RuleHead(">", margin=1), 18, 12.5),
        (build_comparison("a", ">", by=100), GREATER_HEAD, 18, 12.5),
    ],
)
def test_memberships_grow_nearly_linearly(body, head, max_per_row, max_growth):
    small, large = (build_large_dataset(row_count).compile(body).estimate_size(head) for row_count in (20_000, 200_000))
    assert large.pairs > 9e9 and large.listed == 0
    assert large.memberships < min(max_per_row * 200_000, max_growth * small.memberships)
    assert large.bytes == 48 * large.memberships < 1e9


@pytest.mark.parametrize(
    ("body", "head", "blocks", "memberships"),
    [
        (build_conjunction(build_comparison("city", "="), build_comparison("a", ">")), GREATER_HEAD, 20, 1),
        (
            build_conjunction(c.InEdges("same"), build_comparison("a", "<=")),
            c.RuleHead("<", slope=2, slope_column=c.ColumnRef("a")),
            20,
            1,
        ),
        (build_conjunction(c.InEdges("near"), build_comparison("a", ">")), GREATER_HEAD, 1000, 10),
        (build_comparison("a", ">"), c.RuleHead(">", margin=1, hard=True), 1, 1),
        (build_comparison("city", "="), c.RuleHead("="), 20, 1),
        (build_comparison("city", "="), c.RuleHead("=", margin=1, hard=True), 20, 2),
        (c.InEdges("near"), c.RuleHead("=", hard=True), 1, 1),
        (c.Not(c.InEdges("same")), GREATER_HEAD, 2, 2),
        (c.Or((c.InEdges("same"), build_comparison("a", ">"))), GREATER_HEAD, 21, 2),
    ],
)
def test_common_rules_take_the_fewest_blocks(body, head, blocks, memberships):
    relation = build_large_dataset(1000).compile(body)
    estimate = relation.estimate_size(head)
    assert (estimate.blocks, estimate.memberships, estimate.listed) == (blocks, 1000 * memberships, 0)
    assert len(relation.lower(head).blocks) == 1


def test_disjunction_of_dense_and_sparse_atoms_materializes_only_sparse_pairs():
    estimate = (
        build_large_dataset(50_000)
        .compile(c.Or((c.InEdges("near"), build_comparison("a", ">"))))
        .estimate_size(GREATER_HEAD)
    )
    assert estimate.pairs > 1e9 and 0 < estimate.listed < 16 * 50_000 + 1


def test_counts_past_32_bits():
    row_count, dataset = 1_000_000, MockDataset({"a": np.arange(1_000_000), "city": np.arange(1_000_000) % 20})
    relation = dataset.compile(build_conjunction(build_comparison("city", "="), build_comparison("a", ">")))
    counts = relation.count_pairs(
        GREATER_HEAD, -(np.arange(row_count) // 40.0)
    )  # descending, and tied in pairs within each city
    assert relation.pairs == relation.count_nonzeros() == counts.pairs == 20 * 50_000 * 49_999 // 2
    assert (counts.held, counts.tied, counts.broken) == (0, row_count // 2, counts.pairs - row_count // 2)


def test_a_hard_grid_is_its_rows_and_columns():
    grid_points = np.repeat(np.arange(30 * 40), 3)
    relation = MockDataset({"a": grid_points // 40, "b": grid_points % 40}).compile(
        build_conjunction(build_comparison("a", ">="), build_comparison("b", ">="))
    )
    (blocks,) = relation.lower(c.RuleHead(">", hard=True)).blocks
    assert blocks.orders_equal_levels and len(blocks) == 30 + 40 - 2  # two chains turn a corner
    # each grid point once with all its rows, and once with one
    assert len(blocks.rows) == len(grid_points) + 30 * 40 - 2


@pytest.mark.parametrize("operators", [(">=", ">=", "<="), (">", ">=", ">"), (">", ">", ">")])
def test_hard_dominance_keeps_exactly_the_hasse_edges(operators):
    rng = np.random.default_rng(1)
    dataset = MockDataset(
        dict(zip("abc", np.unravel_index(rng.choice(600**3, 400, replace=False), (600,) * 3), strict=True))
    )
    body = build_conjunction(*map(build_comparison, "abc", operators, strict=True))
    (blocks,) = dataset.compile(body).lower(c.RuleHead(">", hard=True)).blocks
    steps = np.flatnonzero(blocks.levels > 0)
    actual, order = np.zeros((400, 400)), compute_dense_relation(body, dataset)
    np.add.at(actual, (blocks.rows[steps], blocks.rows[steps - 1]), 1)
    assert np.array_equal(actual, order * (order @ order == 0))


def test_explicit_pairs_share_their_upper_row():
    first, second = np.nonzero(np.tri(50, k=-1))
    dataset = MockDataset({"a": np.arange(50)}, pairs={"won": (first, second, np.ones(len(first)))})
    lowered = dataset.compile(c.InPairs("won")).lower(GREATER_HEAD)
    assert len(enumerate_block_pairs(lowered.blocks)[0]) == len(first)
    assert len(lowered.blocks[0].rows) == len(first) + 49


def test_the_pair_limit_error_names_the_count_and_the_atom():
    relation = build_large_dataset(200_000).compile(
        build_conjunction(build_comparison("a", ">"), c.Not(c.InEdges("near", span=ATOM_SPAN)))
    )
    with pytest.raises(LimitError, match="19,999,900,000 pairs") as raised:
        relation.estimate_size(GREATER_HEAD)
    assert raised.value.span == ATOM_SPAN and "`!`" in raised.value.hint


def test_an_oversized_matrix_raises_though_the_rule_is_solvable():
    relation = build_large_dataset(20_000).compile(build_conjunction(c.InEdges("near"), build_comparison("a", ">")))
    assert relation.build_partial_incidence().sum() == 45 * 20_000
    with pytest.raises(LimitError, match="199,990,000 pairs"):
        relation.build_relation_matrix()


def test_pairs_that_hyperedges_repeat_count_once_towards_the_limit(monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_MATERIALIZED_PAIRS", 18_000)
    assert build_large_dataset(1000).compile(c.InEdges("near")).build_partial_incidence().nnz == 18_000
    with pytest.raises(LimitError, match="18,018 pairs"):
        build_large_dataset(1001).compile(c.InEdges("near")).build_partial_incidence()


@pytest.mark.parametrize("columns", ["a", "abc"])
def test_too_many_memberships_raise(columns, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_MEMBERSHIPS", 5000)
    body = build_conjunction(*(build_comparison(name, ">", span=ATOM_SPAN) for name in columns))
    with pytest.raises(LimitError, match="memberships") as raised:
        build_large_dataset(1000).compile(body).estimate_size(c.RuleHead(">", margin=1))
    assert raised.value.span == ATOM_SPAN


def test_the_size_estimate_raises_only_above_the_limit(monkeypatch):
    dataset, body = build_large_dataset(5000), build_conjunction(*(build_comparison(name, ">") for name in "abcd"))
    pairs = dataset.compile(body).pairs  # takes about 310,000 memberships to count
    monkeypatch.setattr(pair_cover, "_SAMPLE_MEMBERSHIP_COUNT", 20_000)
    monkeypatch.setattr(size_limits, "MAX_MEMBERSHIPS", 320_000)
    assert dataset.compile(body).pairs == pairs
    monkeypatch.setattr(size_limits, "MAX_MEMBERSHIPS", 200_000)
    with pytest.raises(LimitError, match="0,000 block memberships"):  # a round number, so not the exact count
        dataset.compile(body).estimate_size(GREATER_HEAD)


def test_a_body_with_a_million_cases_is_not_expanded():
    rng = np.random.default_rng(0)
    body = build_conjunction(*(build_comparison(f"c{k}", "!=") for k in range(20)))
    small, large = (
        MockDataset({f"c{k}": rng.integers(30, size=row_count) for k in range(20)}) for row_count in (40, 20_000)
    )
    assert np.array_equal(small.compile(body).build_partial_incidence().toarray(), compute_dense_relation(body, small))
    with pytest.raises(LimitError, match="more than 256 cases"):
        large.compile(body).estimate_size(GREATER_HEAD)


def test_results_do_not_depend_on_the_thread_count():
    dataset, body = (
        build_large_dataset(40_000),
        build_conjunction(build_comparison("a", ">"), build_comparison("b", ">")),
    )
    results = []
    for thread_count in (1, 2):
        with limit_threads(thread_count):
            relation = dataset.compile(body)
            (blocks,) = relation.lower(GREATER_HEAD).blocks
            counts = relation.count_pairs(GREATER_HEAD, dataset.columns["c"] // 7)
            results.append((blocks.indptr.tobytes(), blocks.rows.tobytes(), blocks.levels.tobytes(), counts))
    assert results[0] == results[1]
