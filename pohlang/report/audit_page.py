"""Renders the summary and the HTML report of an audit."""

from collections.abc import Iterator

import numpy as np

from pohlang.audit.model_audit import ModelAudit
from pohlang.audit.output_tables import build_statement_table
from pohlang.report.elements import Element, HeadingElement, SourceElement, TableElement
from pohlang.report.summaries import SummaryData, format_warnings
from pohlang.runtime.formatting import format_count

_MAX_REPORTED_ROWS, _MAX_REPORTED_COLUMNS = 20, 14


def render_audit_summary(summary: SummaryData) -> Iterator[Element]:
    row_count = format_count(summary["rows"], "row")
    if summary["broken"]:
        violation_count = format_count(summary["broken"], "violation")
        yield f"{violation_count}, involving {summary['rows_with_violations']:,} of {row_count}"
    else:
        yield f"No violations in {row_count}"
    if summary["rules"]:
        keys = ("name", "pairs", "broken", "rows", "listed")
        yield TableElement(("rule", *keys[1:]), [[rule[key] for key in keys] for rule in summary["rules"]])
    if summary["bounds"]:
        rows = [
            (f"line {bound['line']}", bound["applies_to"], bound["checked"], bound["broken"], bound["listed"])
            for bound in summary["bounds"]
        ]
        yield TableElement(("bound", "on", "checked", "broken", "listed"), rows)


def render_audit_page(audit: ModelAudit, model_text: str) -> Iterator[Element]:
    dataset, counts = audit.context.dataset, audit.violation_counts
    yield from render_audit_summary(audit.summary())
    yield from format_warnings(audit.context.warnings)
    if counts.any():
        rows = np.argsort(-counts, kind="stable")[: min(_MAX_REPORTED_ROWS, np.count_nonzero(counts))]
        yield HeadingElement("Rows with the most violations")
        yield TableElement((dataset.id_name, "violations"), [(dataset.get_id(row), int(counts[row])) for row in rows])
    for statement in audit.statements:
        if len(statement.first):
            table = build_statement_table(statement, dataset).slice(0, _MAX_REPORTED_ROWS)
            names = [name for name in table.column_names[1:] if table[name].null_count < len(table)]
            table = table.select(names[:_MAX_REPORTED_COLUMNS])
            yield HeadingElement(f"Largest violations of {statement.name}")
            yield TableElement(table.column_names, [list(line.values()) for line in table.to_pylist()], 10)
    yield HeadingElement("Model")
    yield SourceElement(model_text)
