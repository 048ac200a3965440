"""Random tables, bodies and heads, and a dense reference evaluation of them."""

import operator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from types import SimpleNamespace

import numpy as np

from pohlang.check import typed_ast as c
from pohlang.hypergraph import Hypergraph
from pohlang.relations import compile_relation
from pohlang.tables.column import Column

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
}


@dataclass
class MockDataset:
    """Columns, hypergraphs and pairs, with the part of the `Dataset` interface that a relation uses."""

    columns: dict
    graphs: dict = field(default_factory=dict)
    pairs: dict = field(default_factory=dict)

    def __len__(self):
        return len(next(iter(self.columns.values())))

    def get_column(self, ref):
        return Column(ref.name, "number", np.asarray(self.columns[ref.name], float))

    def evaluate_condition(self, test):
        values = self.get_column(test.left).values
        holds = OPERATORS[test.operator](values, test.right.value)
        return holds & ~np.isnan(values), ~holds & ~np.isnan(values)

    def get_pairs(self, name):
        return SimpleNamespace(get_weighted_edges=lambda: self.pairs[name])

    def compile(self, body, **sides):
        return compile_relation(body, self, self.graphs, **sides)


def build_comparison(name, op, by=0.0, span=None):
    return c.PairComparison(c.ColumnRef(name), op, by, span=span)


def build_conjunction(*operands):
    return c.And(operands)


def build_hypergraph(row_count, sets, disjoint=False):
    indptr = np.cumsum([0, *map(len, sets)])
    return Hypergraph(row_count, indptr, np.concatenate(sets).astype(np.int32), is_disjoint=disjoint)


def generate_dataset(rng, row_count):
    def generate_column(level_count):
        values = rng.integers(level_count, size=row_count) / 10
        return np.where(rng.random(row_count) < rng.choice([0, 0, 0.15]), np.nan, values)

    def generate_overlapping_edges():
        sizes = rng.integers(0, row_count + 1, rng.integers(1, 6))
        return build_hypergraph(row_count, [rng.choice(row_count, count, replace=False) for count in sizes])

    def generate_pairs(weights):
        return *rng.integers(row_count, size=(2, 3 * row_count), dtype=np.int32), rng.choice(weights, 3 * row_count)

    groups = rng.integers(-1, 3, row_count)
    same = build_hypergraph(row_count, [np.flatnonzero(groups == group) for group in range(3)], disjoint=True)
    return MockDataset(
        {"a": generate_column(2), "b": generate_column(4), "x": generate_column(12), "y": generate_column(200)},
        {"near": generate_overlapping_edges(), "far": generate_overlapping_edges(), "same": same},
        {"won": generate_pairs([0.0, 0.25, 1.0, 3.0]), "met": generate_pairs([1.0])},
    )


def generate_atom(rng):
    name, op = str(rng.choice(list("abxy"))), str(rng.choice(list(OPERATORS)))
    match rng.choice(5, p=[0.5, 0.12, 0.15, 0.16, 0.07]):
        case 0:
            return build_comparison(name, op)
        case 1:
            return build_comparison(name, str(rng.choice([">", "<"])), float(rng.choice([0.1, 0.2, 0.45])))
        case 2:
            return c.RowTest(str(rng.choice(["i", "j"])), c.RowComparison(c.ColumnRef(name), op, c.Constant(0.1)))
        case 3:
            return c.InEdges(str(rng.choice(["near", "far", "same"])))
    return c.InPairs(str(rng.choice(["won", "met"])), bool(rng.integers(2)))


def generate_body(rng, depth=3):
    kind = rng.choice(4, p=[0.25, 0.45, 0.2, 0.1]) if depth else 0
    if kind == 0:
        return generate_atom(rng)
    if kind == 3:
        return c.Not(generate_body(rng, depth - 1))
    operands = tuple(generate_body(rng, rng.integers(depth)) for _ in range(rng.integers(2, 4)))
    return c.And(operands) if kind == 1 else c.Or(operands)


def get_conjuncts(node):
    return [atom for operand in node.parts for atom in get_conjuncts(operand)] if isinstance(node, c.And) else [node]


def generate_head(rng, body, hard=False):
    ordered_columns = [
        atom.column
        for atom in get_conjuncts(body)
        if isinstance(atom, c.PairComparison) and atom.operator not in ("=", "!=")
    ]
    options = [{}, {"margin": 0.5}, *([{"slope": 2.5, "slope_column": ordered_columns[0]}] if ordered_columns else [])]
    head_options = options[rng.integers(len(options))]
    return c.RuleHead(str(rng.choice([">", "<", "="])), hard=hard, balanced=rng.random() < 0.3, **head_options)


def compute_dense_relation(node, dataset):
    """Return the matrix of the body's values, with a zero diagonal."""
    values = np.nan_to_num(_evaluate_three_valued(node, dataset))
    np.fill_diagonal(values, 0)
    return values


def _evaluate_three_valued(node, dataset):
    """Return the matrix of values of `node`, with NaN for unknown."""
    row_count = len(dataset)
    values = np.zeros((row_count, row_count))
    match node:
        case c.Not(operand):
            operand_values = _evaluate_three_valued(operand, dataset)
            return np.where(np.isnan(operand_values), np.nan, operand_values == 0)
        case c.And(operands):
            operand_values = np.array([_evaluate_three_valued(operand, dataset) for operand in operands])
            return np.where((operand_values == 0).any(axis=0), 0, operand_values.prod(axis=0))
        case c.Or(operands):
            operand_values = np.array([_evaluate_three_valued(operand, dataset) for operand in operands])
            return np.where(
                (operand_values > 0).any(axis=0), reduce(np.fmax, operand_values), operand_values.max(axis=0)
            )
        case c.RowTest(side, test):
            true, false = dataset.evaluate_condition(test)
            values[:] = np.where(true | false, true, np.nan)
            return values.T if side == "i" else values
        case c.InEdges(name):
            graph = dataset.graphs[name]
            for members in np.split(graph.indices, graph.indptr[1:-1]):
                values[np.ix_(members, members)] += 1
            return values
        case c.InPairs(name, flipped):
            first, second, weights = dataset.pairs[name]
            np.add.at(values, (first, second), weights)
            return values.T if flipped else values
    column = dataset.get_column(node.column).values
    differences, by = column[:, None] - column, node.by
    if by:  # in exact decimals
        decimals = np.array([int(Fraction(str(value)) * 100) for value in np.nan_to_num(column)])
        by = int(Fraction(str(by)) * 100) * (-1 if node.operator == "<" else 1)
    holds = OPERATORS[node.operator](decimals[:, None] - decimals if by else differences, by)
    return np.where(np.isnan(differences), np.nan, holds)


def compute_margins(head, dataset):
    if not head.slope:
        return np.full((len(dataset), len(dataset)), head.margin)
    column = dataset.get_column(head.slope_column).values
    return head.slope * np.nan_to_num(np.abs(column[:, None] - column))


def compute_violations(head, dataset, values):
    """Return each pair's signed violation, which is negative where the pair has slack."""
    differences, required_differences = values[:, None] - values, compute_margins(head, dataset)
    return {
        ">": required_differences - differences,
        "<": required_differences + differences,
        "=": np.abs(differences) - required_differences,
    }[head.operator]


def compute_balanced_relation(body, dataset):
    equalities = [atom for atom in get_conjuncts(body) if isinstance(atom, c.PairComparison) and atom.operator == "="]
    group_partner_counts = (
        compute_dense_relation(c.And(tuple(equalities)), dataset).sum(axis=1)
        if equalities
        else np.full(len(dataset), len(dataset) - 1)
    )
    return compute_dense_relation(body, dataset) / np.maximum(group_partner_counts, 1)[:, None]


def enumerate_block_pairs(all_blocks):
    """Return (i, j, margin, weight) of every pair in `all_blocks`, asserting the blocks' invariants."""
    pair_arrays = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))]
    for blocks in all_blocks:
        arrays = blocks.indptr, blocks.rows, blocks.levels, blocks.weights
        assert [array.dtype for array in arrays] == [np.int64, np.int32, np.int32, np.float64]
        assert all(array.flags.c_contiguous for array in arrays)
        assert (blocks.indptr[0], blocks.indptr[-1], len(blocks.indptr)) == (0, len(blocks.rows), len(blocks) + 1)
        shifts = np.zeros(len(blocks.rows)) if blocks.shifts is None else blocks.shifts
        for start, stop, weight in zip(blocks.indptr[:-1], blocks.indptr[1:], blocks.weights, strict=True):
            levels = blocks.levels[start:stop]
            assert levels[0] == 0 and set(np.diff(levels)) <= {0, 1} and weight > 0
            holds = (levels[:, None] + blocks.orders_equal_levels > levels) & ~np.eye(len(levels), dtype=bool)
            assert (holds | holds.T).any(axis=0).all(), "a member is in no pair"
            p, q = start + np.array(np.nonzero(holds))
            pair_arrays.append((blocks.rows[p], blocks.rows[q], shifts[p] - shifts[q], np.full(len(p), weight)))
    return [np.concatenate(arrays) for arrays in zip(*pair_arrays, strict=True)]
