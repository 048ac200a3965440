"""A rule's body bound to its data, in negation normal form.

A predicate and its negation are both 0 where the atom is unknown, which implements SQL's three-valued logic.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import numpy as np

from pohlang.errors import Span
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.relations.rank_encoding import ABOVE, ALWAYS, AT_LEAST, NEVER, DifferenceThreshold, RankEncoding
from pohlang.relations.sparse_relations import SparseRelation

type PairSide = Literal["i", "j"]
PAIR_SIDES: tuple[PairSide, PairSide] = ("i", "j")


@dataclass(frozen=True)
class RangePredicate:
    """True if both cells are present and their difference passes the threshold `low` but not `high`."""

    encoding: RankEncoding
    low: DifferenceThreshold
    high: DifferenceThreshold

    @property
    def is_equality(self) -> bool:
        return (self.low, self.high) == (AT_LEAST, ABOVE)

    @property
    def includes_ties(self) -> bool:
        return self.low <= AT_LEAST and self.high >= ABOVE

    @property
    def is_simple_inequality(self) -> bool:
        """Whether the comparison is one of `> >= < <=`, without `by`."""
        return (self.low == ALWAYS and self.high.difference == 0) or (self.low.difference == 0 and self.high == NEVER)

    @property
    def bound_count(self) -> int:
        return (self.low != ALWAYS) + (self.high != NEVER)

    def get_oriented_ranks(self) -> Ints:
        """Return the ranks of a simple inequality, oriented so that i's rank is the higher."""
        return self.encoding.ranks if self.high == NEVER else len(self.encoding.unique_values) - 1 - self.encoding.ranks

    def iter_bound_keys(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield, for each finite bound, keys such that a pair satisfies it if `upper[i] > lower[j]`."""
        rank_count = len(self.encoding.unique_values)
        if self.low != ALWAYS:
            yield self.encoding.compute_rank_upper_bounds(self.low), self.encoding.ranks
        if self.high != NEVER:
            yield rank_count - self.encoding.compute_rank_upper_bounds(self.high), rank_count - 1 - self.encoding.ranks


@dataclass(frozen=True)
class RowPredicate:
    """True if the row on `side` is in a mask, which is stored as bytes so that equal masks compare equal."""

    side: PairSide
    packed_mask: bytes
    row_count: int

    @property
    def mask(self) -> Bools:
        return np.unpackbits(np.frombuffer(self.packed_mask, np.uint8), count=self.row_count).view(np.bool_)


@dataclass(frozen=True)
class SparsePredicate:
    """A sparse atom's value, or the indicator of its presence or absence, according to `mode`."""

    source: SparseRelation
    mode: Literal["value", "present", "absent"]
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ProductFormula:
    operands: tuple[Formula, ...]


@dataclass(frozen=True)
class MaximumFormula:
    operands: tuple[Formula, ...]


type Predicate = RangePredicate | RowPredicate | SparsePredicate
type Formula = Predicate | ProductFormula | MaximumFormula
ONE, ZERO = ProductFormula(()), MaximumFormula(())


def build_row_predicate(side: PairSide, mask: Bools) -> Formula:
    if not mask.any():
        return ZERO
    return ONE if mask.all() else RowPredicate(side, np.packbits(mask).tobytes(), len(mask))


def build_range_predicate(encoding: RankEncoding, low: DifferenceThreshold, high: DifferenceThreshold) -> Formula:
    if (low, high) == (ALWAYS, NEVER):
        return build_product(build_row_predicate(side, encoding.is_present) for side in PAIR_SIDES)
    return RangePredicate(encoding, low, high) if low < high and len(encoding.unique_values) else ZERO


def build_missing_value_cases(encoding: RankEncoding) -> list[Formula]:
    """Return the two disjoint cases in which a comparison involves an empty cell."""
    return [
        build_row_predicate("i", ~encoding.is_present),
        build_product([build_row_predicate("i", encoding.is_present), build_row_predicate("j", ~encoding.is_present)]),
    ]


def get_factors(formula: Formula) -> tuple[Formula, ...]:
    return formula.operands if isinstance(formula, ProductFormula) else (formula,)


def build_product(operands: Iterable[Formula]) -> Formula:
    flattened = _merge_row_predicates(
        [factor for operand in operands for factor in get_factors(operand)], np.logical_and
    )
    if ZERO in flattened:
        return ZERO
    return flattened[0] if len(flattened) == 1 else ProductFormula(tuple(flattened))


def build_maximum(operands: Iterable[Formula]) -> Formula:
    flattened = [
        option
        for operand in operands
        for option in (operand.operands if isinstance(operand, MaximumFormula) else (operand,))
    ]
    flattened = list(dict.fromkeys(_merge_row_predicates(flattened, np.logical_or)))
    if ONE in flattened:  # only a sparse atom's value can be more than 1
        flattened = [
            operand for operand in flattened if operand == ONE or any(map(_is_weighted, iter_predicates(operand)))
        ]
    return flattened[0] if len(flattened) == 1 else MaximumFormula(tuple(flattened))


def _is_weighted(predicate: Predicate) -> bool:
    return isinstance(predicate, SparsePredicate) and predicate.mode == "value"


def _merge_row_predicates(operands: list[Formula], combine: np.ufunc) -> list[Formula]:
    """Combine the row predicates of each side into one, so that they do not split the rule into cases."""
    for side in PAIR_SIDES:
        predicates = [operand for operand in operands if isinstance(operand, RowPredicate) and operand.side == side]
        if len(predicates) > 1:
            merged = build_row_predicate(side, reduce(combine, (predicate.mask for predicate in predicates)))
            operands = [merged, *(operand for operand in operands if operand not in predicates)]
    return operands


def iter_predicates(formula: Formula) -> Iterator[Predicate]:
    if isinstance(formula, ProductFormula | MaximumFormula):
        for operand in formula.operands:
            yield from iter_predicates(operand)
    else:
        yield formula


def substitute(formula: Formula, replace: Callable[[Predicate], Formula]) -> Formula:
    if isinstance(formula, ProductFormula | MaximumFormula):
        combine = build_product if isinstance(formula, ProductFormula) else build_maximum
        return combine(substitute(operand, replace) for operand in formula.operands)
    return replace(formula)


def evaluate_formula(formula: Formula, first: Ints, second: Ints) -> Floats:
    """Return the value of `formula` at each pair (first[k], second[k]). A side of length 1 is broadcast."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    match formula:
        case ProductFormula(operands):
            return reduce(
                np.multiply, (evaluate_formula(operand, first, second) for operand in operands), np.ones(shape)
            )
        case MaximumFormula(operands):
            return reduce(
                np.maximum, (evaluate_formula(operand, first, second) for operand in operands), np.zeros(shape)
            )
        case RowPredicate(side):
            holds = formula.mask[first if side == "i" else second]
        case RangePredicate(encoding):
            holds = encoding.is_present[first] & encoding.is_present[second]
            for upper, lower in formula.iter_bound_keys():
                holds &= upper[first] > lower[second]
        case SparsePredicate(source, mode):
            values = source.get_values(first, second)
            if mode == "value":
                return values
            holds = (values > 0) == (mode == "present")
    return np.broadcast_to(holds, shape).astype(np.float64)
