"""The opening of a solution's report: what changed, each bound's use, and totals by the model's groups."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest

import numpy as np

from pohlang.check import typed_ast, walk
from pohlang.compile.context import CompilationContext
from pohlang.data import Dataset
from pohlang.numerics.types import Floats
from pohlang.report.elements import Cell, Element, HeadingElement, TableElement
from pohlang.report.summaries import SummaryData
from pohlang.results.changes import compute_changes
from pohlang.results.solved_target import SolvedTarget
from pohlang.runtime.formatting import format_count, format_number

type Grouping = tuple[typed_ast.ColumnRef, ...]

_MAX_GROUPING_COUNT = 4
_MAX_GROUP_COUNT = 60


def _compute_percentage(numerator: float, denominator: float) -> float | None:
    return round(100 * numerator / denominator, 1) + 0.0 if denominator > 0 else None


def describe_changes(solved: SolvedTarget) -> Iterator[str]:
    """Yield sentences on how many rows differ from their labels, and by how much in all."""
    changes = compute_changes(solved)
    is_labelled = ~np.isnan(changes)
    labelled_count, unlabelled_count = int(is_labelled.sum()), int((~is_labelled).sum())
    if not labelled_count:
        yield f"{solved.name}: {format_count(unlabelled_count, 'row')} got a value."
        return
    changes = changes[is_labelled]
    rows = format_count(labelled_count, "labelled row" if unlabelled_count else "row")
    sentence = f"{solved.name}: {np.count_nonzero(changes):,} of {rows} changed"
    if solved.numeric and changes.any():
        directions = [
            f"{len(selected):,} {direction} by {format_number(abs(float(selected.sum())))} in all"
            for direction, selected in (("up", changes[changes > 0]), ("down", changes[changes < 0]))
            if len(selected)
        ]
        label_total, net_change = float(solved.compiled.labels.numbers[is_labelled].sum()), float(changes.sum())
        percentage = _compute_percentage(net_change, label_total)
        yield f"{sentence}: {', and '.join(directions)}."
        yield (
            f"The total of the {rows} goes from {format_number(label_total)} "
            f"to {format_number(label_total + net_change)}"
            f"{'' if percentage is None else f' ({percentage:+,}%)'}. "
            f"The largest change is {format_number(changes[abs(changes).argmax()])}."
        )
        if solved.rounding:
            is_unmoved = solved.rounding.unrounded_values == solved.compiled.labels.numbers
            if rounded_count := np.count_nonzero(changes[is_unmoved[is_labelled]]):
                yield f"Of the changes, {rounded_count:,} come from rounding alone."
    else:
        yield f"{sentence}."
    if unlabelled_count:
        yield f"{format_count(unlabelled_count, 'row')} without a label got a value."


def render_bound_usage(bounds: Sequence[SummaryData], source_lines: Sequence[str]) -> Iterator[Element]:
    """Yield each total's value against its limit, and then the number of rows at each row bound."""
    row_bounds: list[Sequence[Cell]] = []
    for bound in bounds:
        statement = source_lines[bound["line"] - 1].strip() if bound["line"] else "bound"
        if "groups" not in bound:
            row_bounds.append((statement, bound["rows"], bound["binding"]))
            continue
        groups = nsmallest(_MAX_GROUP_COUNT, bound["groups"], key=lambda group: not group["binding"])
        yield f"Line {bound['line']}: {statement}"
        if skipped_count := len(bound.get("skipped", ())):
            yield f"It skips {format_count(skipped_count, 'group')} in which a mean has no rows."
        if not groups:
            continue
        is_budget = bound["side"] == "at most" and all(group["limit"] > 0 for group in groups)
        headers = (*groups[0]["group"], "value", bound["side"], *["% used"] * is_budget, "slack", "at the limit")
        rows = [
            (
                *group["group"].values(),
                group["value"],
                group["limit"],
                *([_compute_percentage(group["value"], group["limit"])] if is_budget else []),
                0 if group["binding"] else abs(group["limit"] - group["value"]),
                "yes" if group["binding"] else "no",
            )
            for group in groups
        ]
        yield TableElement(headers, rows)
        if len(groups) < len(bound["groups"]):
            yield f"{len(groups)} of {len(bound['groups']):,} groups are shown; {bound['binding']:,} are at the limit."
    if row_bounds:
        yield TableElement(("bound on each row", "rows", "at the limit"), row_bounds)


def _find_groupings(target: typed_ast.TargetDefinition, context: CompilationContext) -> list[Grouping]:
    """Return the groups of each total, the columns by which other statements group rows, and then other categories."""

    def find_categories(nodes: Iterable[typed_ast.TypedNode]) -> list[typed_ast.ColumnRef]:
        columns = (node for node in nodes if isinstance(node, typed_ast.ColumnRef))
        return [column for column in columns if context.dataset.get_column(column).labels]

    totals = (bound for bound in target.bounds if getattr(bound, "per", ()))
    groupings = [tuple(dict.fromkeys((*getattr(bound, "per", ()), *find_categories(walk(bound))))) for bound in totals]
    nodes = [node for statement in (*target.bounds, *target.rules) for node in walk(statement)]
    graph_names = [name for smooth in target.smooths for name in smooth.graphs]
    graph_names += [node.edges for node in nodes if isinstance(node, typed_ast.InEdges)]
    edges = context.model.edges
    keys: list[object] = []
    for node in (*nodes, *(family for name in graph_names if name in edges for family in edges[name].families)):
        keys += getattr(node, "per", ())
        if isinstance(node, typed_ast.PairComparison) and node.operator == "=":
            keys.append(node.column)
        elif isinstance(node, typed_ast.EdgeFamily) and node.kind == "same":
            keys += node.features
    groupings += [(key,) for key in (*keys, *find_categories(nodes)) if isinstance(key, typed_ast.ColumnRef)]
    return list(dict.fromkeys(groupings))


def _render_totals(columns: Grouping, solved: SolvedTarget, changes: Floats, dataset: Dataset) -> Iterator[Element]:
    rows = np.flatnonzero(~np.isnan(changes))
    keys = np.zeros(len(rows), np.int64)
    for column in columns:  # unlike one call for all columns, this keeps an empty cell as a value of its column
        codes = dataset.encode_groups([column])[rows] + 1
        keys = np.unique(keys * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]
    _, first_indices, group_indices = np.unique(keys, return_index=True, return_inverse=True)
    if not 1 < len(first_indices) < len(rows):
        return
    row_counts, changed_counts = np.bincount(group_indices), np.bincount(group_indices, changes[rows] != 0)
    headers, cells = ["rows", "changed"], [row_counts, changed_counts]
    priorities = changed_counts
    if solved.numeric:
        before = np.bincount(group_indices, solved.compiled.labels.numbers[rows])
        after, net_changes = np.bincount(group_indices, solved.values[rows]), np.bincount(group_indices, changes[rows])
        priorities = np.bincount(group_indices, abs(changes[rows]))
        net_changes[abs(net_changes) <= 1e-9 * priorities] = 0  # increases and decreases that cancel
        headers += ["total before", "total after", "change", "mean before", "mean after"]
        cells += [before, after, net_changes, before / row_counts, after / row_counts]
    text_columns = [dataset.get_text_column(column) for column in columns]
    table_rows: list[Sequence[Cell]] = []
    for group in np.sort(np.argsort(-priorities, kind="stable")[:_MAX_GROUP_COUNT]):
        row = rows[first_indices[group]]
        codes_and_labels = ((texts.values[row], texts.labels) for texts in text_columns)
        names = ["(empty)" if np.isnan(code) else labels[int(code)] for code, labels in codes_and_labels]
        table_rows.append((*names, *(float(values[group]) for values in cells)))
    yield TableElement((*(column.name for column in columns), *headers), table_rows)
    if len(table_rows) < len(first_indices):
        yield f"Of {len(first_indices):,} groups, the {len(table_rows)} that changed most are shown."


def render_group_totals(solved: SolvedTarget, context: CompilationContext) -> Iterator[Element]:
    """Yield a table of the labelled rows' totals for each column by which the model groups them."""
    changes, groupings = compute_changes(solved), _find_groupings(solved.compiled.statement, context)
    elements = [
        element
        for columns in groupings[:_MAX_GROUPING_COUNT]
        for element in _render_totals(columns, solved, changes, context.dataset)
    ]
    if elements:
        yield HeadingElement(f"{solved.name}: totals by group")
        yield from elements
