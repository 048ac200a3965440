"""Audits every rule and bound of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from pohlang.audit.bounds import audit_bounds
from pohlang.audit.output_tables import build_violation_table
from pohlang.audit.rules import audit_rule, get_label_columns
from pohlang.audit.violations import StatementViolations
from pohlang.compile.context import CompilationContext
from pohlang.errors import ModelError, UsageError
from pohlang.numerics.types import Ints
from pohlang.tables import make_table

if TYPE_CHECKING:
    import pyarrow as pa


def audit_statements(context: CompilationContext, limit: int) -> list[StatementViolations]:
    """Return the violations of each rule and bound in the model's order, listing at most `limit` of each."""
    if not isinstance(limit, Integral) or limit < 0:
        raise UsageError(f"limit must be a whole number, 0 or more, not {limit!r}")
    targets = [target for target in context.model.targets.values() if target.rules or target.bounds]
    for target in targets:
        if not get_label_columns(target):
            hint = "an audit reads a target's labels: name a column in its rules and bounds, or fit it to one"
            raise ModelError(
                f"`{target.name}` is not fitted to a column, so it has no values to audit", target.span, hint
            )
    statements = [audit_rule(rule, target, context, limit) for target in targets for rule in target.rules]
    statements += audit_bounds(context, limit)
    if not statements:
        hint = "add one, as in `grade>(i,j) -> salary>=(i,j)` or `bound salary at least 21_000`"
        raise ModelError("the model has no rule or bound to audit", hint=hint)
    return sorted(statements, key=lambda statement: statement.line)


@dataclass(frozen=True, eq=False, repr=False)
class ModelAudit:
    context: CompilationContext
    statements: Sequence[StatementViolations]

    @property
    def broken(self) -> int:
        """The number of violated pairs, rows and totals in all statements."""
        return sum(statement.summary["broken"] for statement in self.statements)

    @cached_property
    def violation_counts(self) -> Ints:
        """For each row, the number of violated pairs that contain it, plus the row bounds that it violates."""
        return np.sum([statement.row_counts for statement in self.statements], axis=0)

    @cached_property
    def table(self) -> pa.Table:
        """The largest violations of each statement, in descending order."""
        return build_violation_table(self.statements, self.context.dataset)

    @cached_property
    def rows(self) -> pa.Table:
        """Each row's id and `violation_count`, in input order."""
        dataset = self.context.dataset
        count_name = "violation_count" + "_" * (dataset.id_name == "violation_count")
        return make_table({dataset.id_name: dataset.ids, count_name: self.violation_counts})

    def summary(self) -> dict[str, Any]:
        """Return the counts, as JSON-serializable data."""
        entries = [(statement, statement.summary | {"listed": len(statement.first)}) for statement in self.statements]
        return {
            "rows": len(self.context.dataset),
            "broken": self.broken,
            "rows_with_violations": int(np.count_nonzero(self.violation_counts)),
            "rules": [entry for statement, entry in entries if statement.second is not None],
            "bounds": [entry for statement, entry in entries if statement.second is None],
            "warnings": [warning.message for warning in self.context.warnings],
        }
