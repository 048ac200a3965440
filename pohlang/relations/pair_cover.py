"""Cover a conjunction's pairs with leveled sets, each pair once per hyperedge that contains it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import log2, prod

import numpy as np

from pohlang.numerics.types import Bools
from pohlang.relations import size_limits
from pohlang.relations.biclique_cover import (
    Bicliques,
    build_cross_product,
    decompose_into_bicliques,
    filter_by_comparison,
)
from pohlang.relations.disjoint_dnf import Conjunction
from pohlang.relations.formula import RangePredicate
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.rank_encoding import ABOVE, AT_LEAST, RankEncoding

_SAMPLE_MEMBERSHIP_COUNT = 1 << 20  # kept by the size estimate after each decomposition
_ESTIMATE_SAFETY_FACTOR = 1.1  # an estimate within this factor of the limit defers to the exact count


def build_pair_cover(conjunction: Conjunction, row_count: int) -> list[LeveledSets]:
    """Return pairwise disjoint leveled sets for a `conjunction` that needs no enumeration."""
    _check_estimated_size(conjunction, row_count)
    return _build_cover_with(conjunction, row_count, Bicliques.build)


def _check_estimated_size(conjunction: Conjunction, row_count: int) -> None:
    """Raise `LimitError` early if a sample shows that nested decompositions would exceed the limit."""
    member_count = len(conjunction.cooccurrence.sets.rows) if conjunction.cooccurrence else row_count
    growth_factors = [
        1 + log2(len(inequality.encoding.unique_values))
        for inequality in conjunction.inequalities
        for _ in range(inequality.bound_count)
    ]
    if len(growth_factors) < 4 or member_count * prod(growth_factors[:-1]) <= size_limits.MAX_MEMBERSHIPS:
        return

    def build_sample(bicliques: Bicliques) -> LeveledSets:
        estimated_memberships = (bicliques.weights * bicliques.sizes).sum()
        if estimated_memberships > _ESTIMATE_SAFETY_FACTOR * size_limits.MAX_MEMBERSHIPS:
            size_limits.check_membership_count(int(float(f"{estimated_memberships:.2g}")))
        return bicliques.build_sample(_SAMPLE_MEMBERSHIP_COUNT)

    _build_cover_with(conjunction, row_count, build_sample)


def build_equality_groups(conjunction: Conjunction, row_mask: Bools) -> LeveledSets:
    """Return the sets that contain the pairs: the hyperedges or the whole table, split by the equalities."""
    sets = _filter_rows(
        conjunction.cooccurrence.sets if conjunction.cooccurrence else LeveledSets.from_all_rows(len(row_mask)),
        row_mask,
    )
    for comparison in conjunction.comparisons:
        if comparison.is_equality:
            sets = _split_by_value(sets, comparison.encoding)
    return sets


def _split_by_value(sets: LeveledSets, encoding: RankEncoding) -> LeveledSets:
    return sets.assign_levels(encoding.ranks[sets.rows], "mutual").split_by_level()


def _filter_rows(sets: LeveledSets, row_mask: Bools) -> LeveledSets:
    return sets if row_mask.all() else sets.filter_members(row_mask[sets.rows])


def _build_cover_with(
    conjunction: Conjunction, row_count: int, build: Callable[[Bicliques], LeveledSets]
) -> list[LeveledSets]:
    first_mask, second_mask = conjunction.compute_row_mask("i", row_count), conjunction.compute_row_mask("j", row_count)
    batches = _PairCoverBuilder(first_mask, second_mask, build).iter_cover(
        build_equality_groups(conjunction, first_mask | second_mask), conjunction.inequalities
    )
    return [leveled_sets for leveled_sets in batches if len(leveled_sets)]


@dataclass(frozen=True)
class _PairCoverBuilder:
    first_mask: Bools  # the rows that may be i
    second_mask: Bools
    build: Callable[[Bicliques], LeveledSets]

    def iter_cover(self, sets: LeveledSets, inequalities: Sequence[RangePredicate]) -> Iterator[LeveledSets]:
        while len(sets) and inequalities and not (len(inequalities) == 1 and inequalities[0].is_simple_inequality):
            leading, *inequalities = inequalities
            if not leading.includes_ties:
                yield self._build_bipartite_sets(sets, [leading, *inequalities], self.first_mask, self.second_mask)
                return
            # Ties are handled separately: they need no decomposition, and the rest cannot pair a row with itself.
            for strict_range in (replace(leading, high=AT_LEAST), replace(leading, low=ABOVE)):
                if strict_range.low < strict_range.high:
                    yield self._build_bipartite_sets(
                        sets, [strict_range, *inequalities], self.first_mask, self.second_mask
                    )
            sets = _split_by_value(sets, leading.encoding)
        if not len(sets):
            return
        # Rows that may be on either side form multi-level blocks directly.
        both_sides_mask = self.first_mask & self.second_mask
        yield _order_sets(_filter_rows(sets, both_sides_mask), inequalities[0] if inequalities else None)
        for upper, lower in (
            (self.first_mask & ~both_sides_mask, self.second_mask),
            (both_sides_mask, self.second_mask & ~both_sides_mask),
        ):
            if upper.any() and lower.any():
                yield self._build_bipartite_sets(sets, inequalities, upper, lower)

    def _build_bipartite_sets(
        self, sets: LeveledSets, inequalities: Sequence[RangePredicate], first_mask: Bools, second_mask: Bools
    ) -> LeveledSets:
        """Decompose into bicliques for every bound but the last, which counting can handle directly."""
        leveled_sets = build_cross_product(sets, first_mask, second_mask)
        for comparison in inequalities:
            for upper, lower in comparison.iter_bound_keys():
                leveled_sets = filter_by_comparison(
                    self.build(decompose_into_bicliques(leveled_sets))
                    if leveled_sets.kind == "sided"
                    else leveled_sets,
                    upper,
                    lower,
                )
        return leveled_sets


def _order_sets(sets: LeveledSets, comparison: RangePredicate | None) -> LeveledSets:
    if comparison is None:
        return sets.filter_sets(np.diff(sets.indptr) > 1)
    return sets.assign_levels(
        comparison.get_oriented_ranks()[sets.rows], "mutual" if comparison.includes_ties else "strict"
    )
