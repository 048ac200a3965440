"""Checks `round` statements."""

from collections.abc import Mapping
from dataclasses import replace

from pohlang.check import typed_ast as c
from pohlang.check.expressions import evaluate_number
from pohlang.check.scope import SymbolTable
from pohlang.syntax import ParsedModel


def check_rounding(
    scope: SymbolTable, model: ParsedModel, targets: Mapping[str, c.TargetDefinition]
) -> dict[str, c.TargetDefinition]:
    """Return `targets`, each with its `round` statement if it has one."""
    rounded_targets = dict(targets)
    for statement in scope.index_by_name(model.get_statements("round"), "the rounding of").values():
        name_node, step_node = statement.children
        name = scope.resolve_name(name_node, "target", scope.targets, "`round` takes a name that a `fit` declares")
        step, offset_node = evaluate_number(scope, step_node), statement.get_option("offset")
        offset = evaluate_number(scope, offset_node) if offset_node else 0.0
        if step <= 0:
            scope.report_error(f"the step must be above 0, but it is {step:g}", step_node, "write `to 1` or `to 0.01`")
        if name is None or name not in targets:
            continue
        if targets[name].kind in ("class", "tags"):
            message = f"a target fitted `as {targets[name].kind}` cannot be rounded"
            scope.report_error(message, statement, "`round` is for numeric targets")
        rounded_targets[name] = replace(targets[name], rounding=c.RoundStatement(step, offset, span=statement.span))
    return rounded_targets
