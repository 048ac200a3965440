"""The interval that bounds, and hard rules against rows with fixed values, allow for each output of each query row.

Limits are in output units: written numbers, or the scores of classes and tags.
"""

from collections.abc import Iterable
from copy import copy, deepcopy
from typing import NamedTuple

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.links import get_row_bounds
from pohlang.data.bound_expansion import compute_row_limits
from pohlang.errors import attach_span
from pohlang.inference import rule_blocks
from pohlang.inference.context import PredictionContext
from pohlang.inference.fitted_target import FittedTarget
from pohlang.ir.blocks import Blocks
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.formatting import format_number

# In standardized units. Training values satisfy each margin to half of this.
MARGIN_TOLERANCE = 2e-9

_DOMAIN = -1  # the source index of a limit that no statement sets


def get_row_links(target: typed_ast.TargetDefinition) -> list[typed_ast.LinearBound]:
    """Return the row bounds of `target` that also read another target."""
    bounds = get_row_bounds(target)
    return [bound for bound in bounds if isinstance(bound, typed_ast.LinearBound) and len(bound.targets) > 1]


class ResolvedIntervals(NamedTuple):
    lower: Floats  # outputs × query rows
    upper: Floats
    is_empty: Bools  # by query row


class _OneSidedLimits:
    """The tightest limit on each value, with the index of its statement and the concatenated row that implies it."""

    def __init__(self, shape: tuple[int, int], is_lower: bool) -> None:
        self.is_lower = is_lower
        self.values = np.full(shape, -np.inf if is_lower else np.inf)
        self.exact_values = self.values.copy()  # the tightest limits that involve no margin or slope
        self.sources, self.partners = np.full((2, *shape), _DOMAIN)

    def tighten(self, output: int, rows: Ints, values: Floats, source: int, partners: Ints, is_exact: bool) -> None:
        for limits in (self.values, self.exact_values) if is_exact else (self.values,):
            (np.maximum if self.is_lower else np.minimum).at(limits[output], rows, values)
        tightest = np.flatnonzero(values == self.values[output, rows])
        self.sources[output, rows[tightest]], self.partners[output, rows[tightest]] = source, partners[tightest]


class FeasibleIntervals:
    def __init__(self, target: FittedTarget, context: PredictionContext) -> None:
        """Apply the row bounds except the links, and the hard rules against the training rows."""
        self._target, self._context = target, context
        links = get_row_links(target.statement)
        bounds = [bound for bound in get_row_bounds(target.statement) if bound not in links]
        self._sources = [*(rule.statement for rule in target.hard_rules), *bounds]
        rows, shape = np.arange(len(context.query)), (target.output_count, len(context.query))
        self._lower, self._upper = _OneSidedLimits(shape, is_lower=True), _OneSidedLimits(shape, is_lower=False)
        for side, probability in ((self._lower, 0), (self._upper, 1)):
            side.values[target.bounded_outputs] = side.exact_values[target.bounded_outputs] = probability
        for source, bound in enumerate(bounds, len(target.hard_rules)):
            low, high = compute_row_limits(bound, context.query)
            self._lower.tighten(0, rows, low, source, rows, is_exact=True)
            self._upper.tighten(0, rows, high, source, rows, is_exact=True)
        self._fixed_values = np.zeros((target.output_count, 0))  # outputs × concatenated rows; NaN where not fixed
        if target.hard_rules and target.free_part and target.free_part.training_values is not None:
            self._fixed_values = np.hstack([target.free_part.training_values, np.full(shape, np.nan)])
        for source, (rule, output, _) in enumerate(target.hard_rules):
            for batch in rule_blocks.split_into_batches(context):
                self._apply_rule(source, output, rule_blocks.generate_training_blocks(rule, context, batch, True))

    def restrict_by_query_values(self, values: Floats, rows: Ints) -> FeasibleIntervals:
        """Return a copy in which `rows` also satisfy the hard rules against the query `values` that are not NaN."""
        context, restricted = self._context, copy(self)
        restricted._lower, restricted._upper = deepcopy((self._lower, self._upper))
        restricted._fixed_values = np.hstack([self._fixed_values[:, : context.training_row_count], values])
        masks = context.build_query_mask(rows), context.build_query_mask(np.flatnonzero(~np.isnan(values[0])))
        for source, (rule, output, _) in enumerate(self._target.hard_rules):
            restricted._apply_rule(source, output, rule_blocks.generate_bipartite_query_blocks(rule, context, *masks))
        return restricted

    def resolve_limits(self) -> ResolvedIntervals:
        """Limits that cross only by the tolerance of a margin are replaced by one value, within the exact limits."""
        scaler, lower, upper = self._target.scaler, self._lower.values.copy(), self._upper.values.copy()
        exact_lower, exact_upper = self._lower.exact_values, self._upper.exact_values
        is_merged = (lower > upper) & (exact_lower <= exact_upper)
        with np.errstate(invalid="ignore"):
            overlaps = scaler.convert_to_scores(lower[is_merged]) - scaler.convert_to_scores(upper[is_merged])
        is_merged[is_merged.copy()] = overlaps <= MARGIN_TOLERANCE * scaler.scale
        midpoints = (lower[is_merged] + upper[is_merged]) / 2
        lower[is_merged] = upper[is_merged] = midpoints.clip(exact_lower[is_merged], exact_upper[is_merged])
        is_empty = (lower > upper).any(axis=0)
        if scaler.kind == "log":
            is_empty |= upper[0] <= 0
        if self._target.uses_simplex:
            is_empty |= np.maximum(lower.sum(axis=0) - 1, 1 - upper.sum(axis=0)) > MARGIN_TOLERANCE
        return ResolvedIntervals(lower, upper, is_empty)

    def get_stated_limits(self) -> tuple[Floats, Floats]:
        """Return the lower and upper limits that rules and bounds set, NaN where there is none."""
        resolved = self.resolve_limits()
        lower, upper = (
            np.where((side.sources != _DOMAIN) & np.isfinite(values), values, np.nan)
            for side, values in zip(self._sides, (resolved.lower, resolved.upper), strict=True)
        )
        return lower, upper

    def explain_infeasibility(self, row: int) -> str:
        scaler, (lower, upper, is_empty) = self._target.scaler, self.resolve_limits()
        if not is_empty[row]:
            return "the hard rules between it and the other new rows cannot all be satisfied"
        for output in np.flatnonzero(lower[:, row] > upper[:, row])[::-1][:1]:
            return "; but ".join(dict.fromkeys(self._explain_limit(side, int(output), row) for side in self._sides))
        if scaler.kind == "log":
            return f"{self._explain_limit(self._upper, 0, row)}; but a target `as log` is always above 0"
        side = self._lower if lower[:, row].sum() > 1 else self._upper
        outputs = np.flatnonzero(side.sources[:, row] != _DOMAIN)
        reasons = [self._explain_limit(side, int(output), row) for output in outputs]
        return f"{'; '.join(reasons)}; but the probabilities must sum to 1"

    @property
    def _sides(self) -> tuple[_OneSidedLimits, _OneSidedLimits]:
        return self._lower, self._upper

    def _explain_limit(self, side: _OneSidedLimits, output: int, row: int) -> str:
        scaler, source = self._target.scaler, side.sources[output, row]
        limit = f"at {'least' if side.is_lower else 'most'} {format_number(side.values[output, row], 10)}"
        if source == _DOMAIN:
            return f"a probability is {limit}"
        statement = self._sources[source]
        if not isinstance(statement, typed_ast.RuleStatement):
            if np.isinf(side.values[output, row]):
                return f"no value satisfies the bound on line {statement.span and statement.span.line}"
            return f"the bound on line {statement.span and statement.span.line} requires {limit}"
        if scaler.classes:
            limit = f'{"a logit" if scaler.logistic else "a score"} for "{scaler.classes[output]}" of {limit}'
        partner = int(side.partners[output, row])
        partner_value = format_number(self._fixed_values[output, partner], 10)
        return f"{statement.name} requires {limit}, as {self._context.describe_row(partner)} has {partner_value}"

    def _apply_rule(self, source: int, output: int, bipartite_blocks: Iterable[Blocks]) -> None:
        scaler, fixed_values = self._target.scaler, self._fixed_values[output]
        with attach_span(self._sources[source].span):
            for blocks in bipartite_blocks:
                # Two values can have the same logarithm, so without a margin the values themselves are compared.
                keys = fixed_values if blocks.shifts is None else scaler.convert_to_scores(fixed_values)
                rows, partners, gaps, is_lower = _find_tightest_partners(blocks, keys)
                rows, partner_values = rows - self._context.training_row_count, fixed_values[partners]
                limits = partner_values * np.exp(gaps) if scaler.kind == "log" else partner_values + gaps
                for side, mask in ((self._lower, is_lower), (self._upper, ~is_lower)):
                    side.tighten(
                        output, rows[mask], limits[mask], source, partners[mask], is_exact=blocks.shifts is None
                    )


def _find_tightest_partners(blocks: Blocks, fixed_scores: Floats) -> tuple[Ints, Ints, Floats, Bools]:
    """Each block has fixed rows on one level, and rows whose `fixed_scores` are NaN on the other.

    For each member of the second kind, return its row, the fixed row that limits it most, the required difference of
    their scores, and whether that is a lower limit.
    """
    shifts = np.zeros(len(blocks.rows)) if blocks.shifts is None else blocks.shifts
    block_indices = np.repeat(np.arange(len(blocks)), np.diff(blocks.indptr))
    severities = np.where(blocks.levels > 0, -1, 1) * (fixed_scores[blocks.rows] - shifts)
    is_tightest = severities == np.fmax.reduceat(severities, blocks.indptr[:-1])[block_indices]
    tightest_members = np.zeros(len(blocks), np.int64)
    tightest_members[block_indices[is_tightest]] = np.flatnonzero(is_tightest)
    members = np.flatnonzero(np.isnan(severities))
    partners = tightest_members[block_indices[members]]
    return blocks.rows[members], blocks.rows[partners], shifts[members] - shifts[partners], blocks.levels[members] > 0
