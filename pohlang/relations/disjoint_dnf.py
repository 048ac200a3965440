"""Shannon expansion of a formula into disjoint conjunctions, over its range and row predicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, pairwise

import numpy as np

from pohlang.numerics.types import Bools
from pohlang.relations import size_limits
from pohlang.relations.formula import (
    ONE,
    ZERO,
    Formula,
    PairSide,
    Predicate,
    RangePredicate,
    RowPredicate,
    SparsePredicate,
    build_missing_value_cases,
    build_product,
    build_range_predicate,
    build_row_predicate,
    get_factors,
    iter_predicates,
    substitute,
)
from pohlang.relations.rank_encoding import ALWAYS, NEVER, DifferenceThreshold, RankEncoding
from pohlang.relations.sparse_relations import CooccurrenceRelation, CooRelation


@dataclass(frozen=True)
class Conjunction:
    """The pairs that satisfy `conditions`, each weighted by the value of `residual`."""

    conditions: Formula  # a product of row predicates and at most one range predicate per column
    residual: Formula = ONE

    @property
    def comparisons(self) -> list[RangePredicate]:
        """The range predicates, by ascending unique value count: few values decompose most cheaply."""
        predicates = [factor for factor in get_factors(self.conditions) if isinstance(factor, RangePredicate)]
        return sorted(predicates, key=lambda comparison: len(comparison.encoding.unique_values))

    @property
    def inequalities(self) -> list[RangePredicate]:
        return [comparison for comparison in self.comparisons if not comparison.is_equality]

    @property
    def cooccurrence(self) -> CooccurrenceRelation | None:
        """The co-occurrence relation that makes up all of `residual`, or None."""
        match self.residual:
            case SparsePredicate(CooccurrenceRelation() as source, "value"):
                return source
        return None

    @property
    def needs_enumeration(self) -> bool:
        return self.residual != ONE and self.cooccurrence is None

    def compute_row_mask(self, side: PairSide, row_count: int) -> Bools:
        """Return the mask of the rows that may be on `side` of a pair."""
        mask = np.ones(row_count, np.bool_)
        for factor in get_factors(self.conditions):
            if isinstance(factor, RangePredicate):
                mask &= factor.encoding.is_present
            elif isinstance(factor, RowPredicate) and factor.side == side:
                mask &= factor.mask
        return mask


def expand_to_disjoint_dnf(formula: Formula) -> list[Conjunction]:
    """Return disjoint conjunctions that sum to `formula`.

    Beyond `MAX_CONJUNCTIONS` cases, return a single conjunction whose pairs must be enumerated.
    """
    cases = list(islice(_iter_cases(ONE, formula, allow_branching=True), 8 * size_limits.MAX_CONJUNCTIONS))
    conjunctions = [conjunction for conjunction in cases if conjunction.residual != ZERO]
    if len(conjunctions) > size_limits.MAX_CONJUNCTIONS or len(cases) == 8 * size_limits.MAX_CONJUNCTIONS:
        return [
            conjunction
            for conjunction in _iter_cases(ONE, formula, allow_branching=False)
            if conjunction.residual != ZERO
        ]
    return conjunctions


def _iter_cases(conditions: Formula, residual: Formula, allow_branching: bool) -> Iterator[Conjunction]:
    """Yield the leaves of the decision tree, including empty ones so that the caller can bound the work."""
    pending = [Conjunction(conditions, residual)]
    while pending:
        conjunction = pending.pop()
        predicate = _select_split_predicate(conjunction.residual, allow_branching)
        if conjunction.conditions == ZERO or predicate is None:
            yield Conjunction(ZERO, ZERO) if conjunction.conditions == ZERO else conjunction
        else:
            branches = (
                _split_on_rows(predicate, conjunction.residual)
                if isinstance(predicate, RowPredicate)
                else _split_on_column(predicate.encoding, conjunction.residual)
            )
            pending += [
                Conjunction(build_product([conjunction.conditions, condition]), remainder)
                for condition, remainder in branches
            ]


def _select_split_predicate(formula: Formula, allow_branching: bool) -> RangePredicate | RowPredicate | None:
    """Return the next predicate to split on: a required one, else the one with the fewest branches."""
    operands = get_factors(formula)
    required = [factor for factor in operands if isinstance(factor, RangePredicate | RowPredicate)]
    if required:
        return required[0]
    if not allow_branching or any(_requires_explicit_pair(factor) for factor in operands):
        return None
    candidates = [predicate for predicate in iter_predicates(formula) if not isinstance(predicate, SparsePredicate)]
    # Equalities come last, because the negation of one splits into two inequalities.
    return min(
        candidates,
        key=lambda predicate: (
            (False, 0)
            if isinstance(predicate, RowPredicate)
            else (predicate.is_equality, len(predicate.encoding.unique_values))
        ),
        default=None,
    )


def _requires_explicit_pair(factor: Formula) -> bool:
    """Return whether `factor` restricts pairs to those of a pairs file, which are cheapest to enumerate."""
    return isinstance(factor, SparsePredicate) and isinstance(factor.source, CooRelation) and factor.mode != "absent"


def _split_on_rows(row_predicate: RowPredicate, formula: Formula) -> Iterator[tuple[Formula, Formula]]:
    yield row_predicate, substitute(formula, lambda predicate: ONE if predicate == row_predicate else predicate)
    yield (
        build_row_predicate(row_predicate.side, ~row_predicate.mask),
        substitute(formula, lambda predicate: ZERO if predicate == row_predicate else predicate),
    )


def _split_on_column(encoding: RankEncoding, formula: Formula) -> Iterator[tuple[Formula, Formula]]:
    """Yield each range of differences in `encoding`, with `formula` simplified for that range."""
    column_predicates = [
        predicate
        for predicate in iter_predicates(formula)
        if isinstance(predicate, RangePredicate) and predicate.encoding is encoding
    ]
    thresholds = sorted(
        {
            ALWAYS,
            NEVER,
            *(threshold for predicate in column_predicates for threshold in (predicate.low, predicate.high)),
        }
    )

    def resolve(passed_threshold: DifferenceThreshold, predicate: Predicate) -> Formula:
        if isinstance(predicate, RangePredicate) and predicate.encoding is encoding:
            return ONE if predicate.low <= passed_threshold < predicate.high else ZERO
        return predicate

    for remainder, equivalent_ranges in groupby(
        pairwise(thresholds), key=lambda bounds: substitute(formula, partial(resolve, bounds[0]))
    ):
        ranges = list(equivalent_ranges)
        yield build_range_predicate(encoding, ranges[0][0], ranges[-1][1]), remainder
    remainder = substitute(formula, partial(resolve, NEVER))
    if remainder != ZERO:
        yield from ((missing_case, remainder) for missing_case in build_missing_value_cases(encoding))
