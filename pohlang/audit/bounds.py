"""Audits the bounds on rows and on totals."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pohlang.audit.rules import get_label_columns, read_numeric_values
from pohlang.audit.violations import StatementViolations, round_amounts
from pohlang.check import typed_ast as c
from pohlang.check import walk
from pohlang.check.bounds import convert_to_linear_bounds
from pohlang.compile.context import CompilationContext
from pohlang.data import Dataset
from pohlang.data.bound_expansion import ExpandedBound, expand_bound, find_incomplete_rows, get_group_keys
from pohlang.errors import PohWarning, Span
from pohlang.numerics.types import Floats
from pohlang.runtime.formatting import format_count

# Relative to the operands' magnitude. So 110 is at least 1.1 * 100, which is 110.00000000000001 in floating point.
_ROW_TOLERANCE, _TOTAL_TOLERANCE = 4e-15, 1e-12


def audit_bounds(context: CompilationContext, limit: int) -> Iterator[StatementViolations]:
    model = context.model
    targets = [target for target in model.targets.values() if target.bounds]
    values = {target.name: read_numeric_values(target, context.dataset) for target in targets}
    bounds = [
        linear_bound
        for target in targets
        for bound in target.bounds
        for linear_bound in convert_to_linear_bounds(bound, target.name)
    ]
    sides_by_span: dict[Span | None, dict[str, c.LinearBound]] = {}
    for bound in (*bounds, *model.column_bounds):
        sides_by_span.setdefault(bound.span, {})[bound.side] = bound
    for sides in sides_by_span.values():
        yield _audit_statement(list(sides.values()), values, context, limit)


def _audit_statement(
    sides: Sequence[c.LinearBound], values: Mapping[str, Floats], context: CompilationContext, limit: int
) -> StatementViolations:
    """`sides` has one bound for each limit of the statement."""
    dataset, bound = context.dataset, sides[0]
    line, expansions = bound.span.line if bound.span else 0, [expand_bound(side, dataset, values) for side in sides]
    rows, left, right, amounts = map(
        np.concatenate, zip(*(_find_violations(expanded, values, dataset) for expanded in expansions), strict=True)
    )
    listed = np.lexsort((rows, -amounts))[:limit]
    broken_rows = np.unique(rows)
    row_counts = np.zeros(len(dataset), np.int64)
    if not bound.is_total:
        row_counts[broken_rows] = 1
    _warn_of_omissions(expansions[0], values, line, context)
    summary = {
        "line": line,
        "applies_to": "totals" if bound.is_total else "rows",
        "checked": len(np.unique(np.concatenate([expanded.first_rows for expanded in expansions]))),
        "broken": len(broken_rows),
    }
    return StatementViolations(
        f"bound on line {line}",
        line,
        summary,
        row_counts,
        rows[listed],
        None,
        left[listed],
        right[listed],
        amounts[listed],
        bound.per if bound.is_total else _find_listed_columns(sides, context.model),
        group_names=[
            ", ".join(keys.values()) or "all rows" for keys in get_group_keys(bound.per, rows[listed], dataset)
        ]
        if bound.is_total
        else None,
    )


def _find_listed_columns(sides: Sequence[c.LinearBound], model: c.CheckedModel) -> tuple[c.ColumnRef, ...]:
    """Return the columns and label columns that a row bound reads, except one that is its whole left side."""
    columns: list[c.ColumnRef] = []
    for node in (node for side in sides for node in walk(side) if node != side.left):
        if isinstance(node, c.ColumnRef | c.TargetRef):
            columns += [node] if isinstance(node, c.ColumnRef) else get_label_columns(model.targets[node.name])
    return tuple(dict.fromkeys(columns))


def _find_violations(expanded: ExpandedBound, values: Mapping[str, Floats], dataset: Dataset) -> tuple[np.ndarray, ...]:
    """Return the first row, the value, the limit and the excess of each group that violates its limit."""
    bound, left, right = expanded.statement, expanded.left.constants, expanded.right.constants
    magnitudes = np.maximum(abs(left), abs(right))
    for operand in _find_added_operands(bound):
        cells = values[operand.name] if isinstance(operand, c.TargetRef) else dataset.get_column(operand).values
        cell_sums = np.bincount(expanded.groups + 1, np.nan_to_num(abs(cells)), len(left) + 1)[1:]
        magnitudes = np.maximum(magnitudes, cell_sums / _get_mean_divisors(expanded))
    excess = expanded.compute_excess().constants
    is_violated = excess > (_TOTAL_TOLERANCE if bound.is_total else _ROW_TOLERANCE) * magnitudes
    left, right, excess, magnitudes = (array[is_violated] for array in (left, right, excess, magnitudes))
    # A plain cell is listed exactly as it was read.
    left = left if isinstance(bound.left, c.ColumnRef | c.TargetRef) else round_amounts(left)
    return expanded.first_rows[is_violated], left, round_amounts(right), round_amounts(excess, magnitudes)


def _get_mean_divisors(expanded: ExpandedBound) -> np.ndarray | int:
    has_mean = any(isinstance(node, c.Aggregate) and node.function == "mean" for node in walk(expanded.statement))
    return np.bincount(expanded.groups + 1, minlength=len(expanded.first_rows) + 1)[1:] if has_mean else 1


def _find_added_operands(bound: c.LinearBound) -> Iterator[c.ColumnRef | c.TargetRef]:
    """Yield the columns and targets that are added or subtracted, whose rounding errors survive cancellation."""
    for node in (*walk(bound.left), *walk(bound.right)):
        is_sum = isinstance(node, c.Operation) and node.operator in ("+", "-")
        if is_sum or (isinstance(node, c.BoundArithmetic) and node.operators[0] in ("+", "-")):
            assert isinstance(node, c.Operation | c.BoundArithmetic)
            yield from (operand for operand in node.operands if isinstance(operand, c.ColumnRef | c.TargetRef))


def _warn_of_omissions(
    expanded: ExpandedBound, values: Mapping[str, Floats], line: int, context: CompilationContext
) -> None:
    bound, dataset = expanded.statement, context.dataset
    if len(rows := expanded.skipped_rows):
        group = ", ".join(get_group_keys(bound.per, rows[:1], dataset)[0].values())
        message = f"the bound on line {line} skips {format_count(len(rows), 'group')} in which a mean has no rows"
        context.warn(PohWarning(f"{message}; the first is {group}", bound.span))
    if bound.skip_empty:
        return
    is_omitted = np.zeros(len(dataset), np.bool_) if bound.targets else find_incomplete_rows(bound, dataset)
    for name in bound.targets:  # other empty cells of a target's bound are reported when the data is read
        is_omitted = is_omitted | (np.isnan(values[name]) & dataset.get_condition_mask(bound.where))
    if is_omitted.any():
        message = f"the bound on line {line} omits {format_count(int(is_omitted.sum()), 'row')} with an empty cell"
        context.warn(PohWarning(f"{message}; the first is {dataset.get_id(int(is_omitted.argmax()))}", bound.span))
