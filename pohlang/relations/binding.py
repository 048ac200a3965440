"""Binding of a checked rule body to its data, producing a formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from pohlang.check.typed_ast import (
    And,
    BooleanExpression,
    ColumnRef,
    InEdges,
    InPairs,
    Not,
    Or,
    PairComparison,
    RowTest,
)
from pohlang.relations.formula import (
    Formula,
    SparsePredicate,
    build_maximum,
    build_product,
    build_range_predicate,
    build_row_predicate,
)
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.rank_encoding import ABOVE, ALWAYS, AT_LEAST, NEVER, DifferenceThreshold, RankEncoding
from pohlang.relations.sparse_relations import CooccurrenceRelation, CooRelation, SparseRelation

if TYPE_CHECKING:
    from pohlang.data import Dataset
    from pohlang.hypergraph import Hypergraph


def get_conjuncts(body: BooleanExpression) -> list[BooleanExpression]:
    """Return the operands of the top-level `&` of `body`, flattened."""
    return (
        [conjunct for operand in body.parts for conjunct in get_conjuncts(operand)] if isinstance(body, And) else [body]
    )


class FormulaBinder:
    """Binds atoms to data, encoding each column and sparse atom only once."""

    def __init__(self, dataset: Dataset, hypergraphs: Mapping[str, Hypergraph]) -> None:
        self._dataset, self._hypergraphs = dataset, hypergraphs
        self.encodings: dict[ColumnRef, RankEncoding] = {}
        self._sparse_atoms: dict[InEdges | InPairs, SparseRelation | RankEncoding] = {}

    def bind(self, node: BooleanExpression, negated: bool = False, weighted: bool = True) -> Formula:
        """Return the formula of `node`. `weighted` is False under `!`, where only zero or nonzero matters."""
        match node:
            case Not(operand):
                return self.bind(operand, not negated, weighted=False)
            case And(operands) | Or(operands):
                combine = build_product if isinstance(node, And) != negated else build_maximum
                return combine(self.bind(operand, negated, weighted) for operand in operands)
            case RowTest(side, test):
                return build_row_predicate(side, self._dataset.evaluate_condition(test)[negated])
            case PairComparison(column, operator, by):
                if column not in self.encodings:
                    self.encodings[column] = RankEncoding.from_column(self._dataset.get_column(column), node.span)
                return _build_comparison(self.encodings[column], operator, by, negated)
            case InEdges() | InPairs():
                if node not in self._sparse_atoms:
                    self._sparse_atoms[node] = (
                        self._bind_edges(node) if isinstance(node, InEdges) else self._bind_pairs(node)
                    )
                source = self._sparse_atoms[node]
                if isinstance(source, RankEncoding):
                    return _build_comparison(source, "=", 0.0, negated)
                return SparsePredicate(source, "absent" if negated else "value" if weighted else "present", node.span)
        raise TypeError(f"{node} is not part of a rule's body")

    def _bind_edges(self, atom: InEdges) -> CooccurrenceRelation | RankEncoding:
        graph = self._hypergraphs[atom.edges]
        sets = LeveledSets.from_sets(*graph.locality_sorted)
        if not graph.is_disjoint:
            return CooccurrenceRelation(graph.row_count, sets)
        # Disjoint hyperedges reduce to `=` on a column of group indices. An isolated row gets a unique index.
        groups = np.full(graph.row_count, -1, np.int32)
        groups[sets.rows] = sets.broadcast_to_members(np.arange(len(sets)))
        isolated_rows = np.flatnonzero(groups < 0)
        groups[isolated_rows] = len(sets) + np.arange(len(isolated_rows))
        return RankEncoding(groups, np.arange(len(sets) + len(isolated_rows), dtype=np.float64), atom.span)

    def _bind_pairs(self, atom: InPairs) -> CooRelation:
        first, second, weights = self._dataset.get_pairs(atom.pairs).get_weighted_edges()
        if atom.flipped:
            first, second = second, first
        return CooRelation.from_pairs(len(self._dataset), first, second, weights)


def _build_comparison(encoding: RankEncoding, operator: str, by: float, negated: bool) -> Formula:
    low, high = {
        "=": (AT_LEAST, ABOVE),
        "!=": (AT_LEAST, ABOVE),
        ">": (DifferenceThreshold(by, True), NEVER),
        ">=": (AT_LEAST, NEVER),
        "<": (ALWAYS, DifferenceThreshold(-by, False)),
        "<=": (ALWAYS, ABOVE),
    }[operator]
    if negated == (operator == "!="):
        return build_range_predicate(encoding, low, high)
    return build_maximum([build_range_predicate(encoding, ALWAYS, low), build_range_predicate(encoding, high, NEVER)])
