"""The pairs of a conjunction: an implicit cover if one exists, else enumerated from the sparsest source."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pohlang.errors import Span
from pohlang.relations import size_limits
from pohlang.relations.disjoint_dnf import Conjunction
from pohlang.relations.formula import (
    ONE,
    ZERO,
    Formula,
    MaximumFormula,
    ProductFormula,
    RangePredicate,
    SparsePredicate,
    build_product,
    evaluate_formula,
    iter_predicates,
    substitute,
)
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.pair_cover import build_pair_cover
from pohlang.relations.pair_enumeration import PairEnumerator, count_distinct_pairs, count_pairs_with_duplicates
from pohlang.relations.sparse_relations import CooccurrenceRelation, CooRelation, SparseRelation
from pohlang.runtime.parallel import parallel_map


@dataclass(frozen=True, eq=False)
class ConjunctionPairs:
    """A conjunction's pairs. If both lists are non-empty, `materialized_sets` holds only the weight above 1."""

    conjunction: Conjunction
    implicit_sets: list[LeveledSets]
    materialized_sets: list[LeveledSets]

    @property
    def all_sets(self) -> list[LeveledSets]:
        return self.implicit_sets + self.materialized_sets

    def count_nonzeros(self, row_count: int) -> int:
        if self.conjunction.cooccurrence is None:
            return count_pairs_with_duplicates(self.implicit_sets or self.materialized_sets)
        hint = "`scaling paper` counts a rule's different pairs: use the default scaling, or smaller hyperedges"
        return count_distinct_pairs(
            self.implicit_sets, row_count, get_error_span_and_hint(self.conjunction.residual)[0], hint
        )

    def iter_distinct_sets(self, row_count: int) -> Iterator[LeveledSets]:
        """Yield sets that contain each pair once. Overlapping hyperedges are deduplicated one chunk at a time."""
        if self.conjunction.cooccurrence is None:
            yield from self.implicit_sets or self.materialized_sets
        elif self.implicit_sets:
            span = get_error_span_and_hint(self.conjunction.residual)[0]
            hint = "an audit visits each pair of overlapping hyperedges to count it once: use smaller hyperedges"
            visited_count = count_pairs_with_duplicates(self.implicit_sets)
            size_limits.check_pair_count(visited_count, size_limits.MAX_VISITED_PAIRS, span, hint)
            enumerator = PairEnumerator(self.implicit_sets, row_count)
            for chunk in enumerator.chunks:
                first, second, _ = enumerator.enumerate_chunk(chunk)
                if len(first):
                    yield LeveledSets.from_pairs(first, second, np.ones(len(first)))


def build_conjunction_pairs(conjunction: Conjunction, row_count: int) -> ConjunctionPairs:
    if not conjunction.needs_enumeration:
        return ConjunctionPairs(conjunction, build_pair_cover(conjunction, row_count), [])
    candidates = _CandidatePairs(conjunction, row_count)
    sources = candidates.find_support(conjunction.residual)
    if sources is not None:
        return ConjunctionPairs(conjunction, [], candidates.materialize(sources))
    if substitute(conjunction.residual, lambda _: ZERO) != ONE:
        return ConjunctionPairs(conjunction, [], candidates.materialize([None]))
    # As in `near(i,j) | x>(i,j)`: every pair has weight 1, and the few heavier ones add their excess.
    sources = [
        predicate.source
        for predicate in iter_predicates(conjunction.residual)
        if isinstance(predicate, SparsePredicate)
    ]
    return ConjunctionPairs(conjunction, candidates.get_cover(None), candidates.materialize(sources, baseline=1.0))


class _CandidatePairs:
    """Candidate pairs by source: a sparse atom's pairs or, for None, all pairs that meet the conditions."""

    def __init__(self, conjunction: Conjunction, row_count: int) -> None:
        self._conjunction, self._row_count = conjunction, row_count
        self._covers: dict[CooccurrenceRelation | None, list[LeveledSets]] = {}

    def get_cover(self, source: CooccurrenceRelation | None) -> list[LeveledSets]:
        if source not in self._covers:
            residual = ONE if source is None else SparsePredicate(source, "value")
            self._covers[source] = build_pair_cover(
                Conjunction(self._conjunction.conditions, residual), self._row_count
            )
        return self._covers[source]

    def find_support(self, formula: Formula) -> list[SparseRelation] | None:
        """Return the sources with the fewest pairs that contain the support of `formula`, or None."""
        if isinstance(formula, SparsePredicate) and formula.mode != "absent":
            return [formula.source]
        if not isinstance(formula, ProductFormula | MaximumFormula):
            return None
        supports = [support for operand in formula.operands if (support := self.find_support(operand)) is not None]
        if isinstance(formula, ProductFormula):
            return min(supports, key=self._count_candidates, default=None)
        return (
            [source for support in supports for source in support] if len(supports) == len(formula.operands) else None
        )

    def _count_candidates(self, sources: list[SparseRelation]) -> int:
        return sum(
            len(source) if isinstance(source, CooRelation) else count_pairs_with_duplicates(self.get_cover(source))
            for source in set(sources)
        )

    def materialize(self, sources: list[SparseRelation] | list[None], baseline: float = 0.0) -> list[LeveledSets]:
        """Return the pairs of `sources` whose value exceeds `baseline`, weighted by the excess."""
        enumerators = {
            source: source if isinstance(source, CooRelation) else self._build_enumerator(source)
            for source in dict.fromkeys(sources)
        }
        size_limits.check_pair_count(
            sum(map(len, enumerators.values())),
            size_limits.MAX_MATERIALIZED_PAIRS,
            *get_error_span_and_hint(self._conjunction.residual),
        )
        batches, formula = [], build_product([self._conjunction.conditions, self._conjunction.residual])
        for source, enumerator in enumerators.items():
            batches += parallel_map(partial(_materialize_chunk, enumerator, formula, baseline), enumerator.chunks)
            if source is not None:  # so that no later source repeats a pair
                formula = build_product([formula, SparsePredicate(source, "absent")])
        return [sets for sets in batches if len(sets)]

    def _build_enumerator(self, source: CooccurrenceRelation | None) -> PairEnumerator:
        max_multiplicity = source.max_shared_edge_count if source else 1
        return PairEnumerator.build_within_limit(
            self.get_cover(source),
            self._row_count,
            max_multiplicity,
            *get_error_span_and_hint(self._conjunction.residual),
        )


def _materialize_chunk(
    enumerator: PairEnumerator | CooRelation, formula: Formula, baseline: float, chunk: tuple[int, int]
) -> LeveledSets:
    first, second, _ = enumerator.enumerate_chunk(chunk)
    values = evaluate_formula(formula, first, second) - baseline
    selected = np.flatnonzero(values > 0)
    return LeveledSets.from_pairs(first[selected], second[selected], values[selected])


def get_error_span_and_hint(formula: Formula) -> tuple[Span | None, str]:
    """Return the span of the atom that forces enumeration of `formula`, and a hint."""
    grouping_hint = "or confine the rule to groups with an atom such as `city=(i,j)`"
    comparison_spans = [
        predicate.encoding.span for predicate in iter_predicates(formula) if isinstance(predicate, RangePredicate)
    ]
    sparse_predicates = [predicate for predicate in iter_predicates(formula) if isinstance(predicate, SparsePredicate)]
    negated_predicates = [predicate for predicate in sparse_predicates if predicate.mode == "absent"]
    if comparison_spans or not sparse_predicates:
        span = comparison_spans[-1] if comparison_spans else None
        return (
            span,
            f"the body's `|` and `!=` make more than {size_limits.MAX_CONJUNCTIONS} "
            f"cases: split it into rules, {grouping_hint}",
        )
    if negated_predicates:
        return negated_predicates[0].span, f"under `!` this atom needs every pair listed: drop it, {grouping_hint}"
    return sparse_predicates[
        -1
    ].span, f"only a single hyperedge atom, joined by `&`, needs no listing: drop this one, {grouping_hint}"
