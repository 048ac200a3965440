"""Checks conditions on one row."""

import math
from collections.abc import Callable
from typing import cast

from pohlang.check import typed_ast as c
from pohlang.check.columns import KIND_NAMES, find_column, require_order
from pohlang.check.expressions import INVALID_EXPRESSION, TypedExpression, check_expression, coerce_date
from pohlang.check.scope import SymbolTable, format_names
from pohlang.syntax import SyntaxNode
from pohlang.syntax.suggestions import suggest_name
from pohlang.tables import arrow_utils
from pohlang.tables.parsing.durations import parse_durations
from pohlang.tables.parsing.type_inference import BOOLEANS

MIRRORED_OPERATORS: dict[str, c.ComparisonOperator] = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
INVALID_COMPARISON = c.RowComparison(INVALID_EXPRESSION.expression, "=", INVALID_EXPRESSION.expression)


def check_boolean_expression(
    node: SyntaxNode, check_leaf: Callable[[SyntaxNode], c.BooleanExpression]
) -> c.BooleanExpression:
    """Check the `&`, `|` and `!` of a condition or rule body, flattening nested operators of the same kind."""
    if node.kind == "not":
        return c.Not(check_boolean_expression(node.children[0], check_leaf), span=node.span)
    if node.kind not in ("and", "or"):
        return check_leaf(node)
    node_type = c.And if node.kind == "and" else c.Or
    parts: list[c.BooleanExpression] = []
    for part in (check_boolean_expression(part, check_leaf) for part in node.children):
        parts += part.parts if isinstance(part, c.And | c.Or) and isinstance(part, node_type) else [part]
    return node_type(tuple(parts), span=node.span)


def check_where(
    scope: SymbolTable, statement: SyntaxNode, table: str = c.MAIN_TABLE, option: str = "where"
) -> c.BooleanExpression | None:
    def check_leaf(node: SyntaxNode) -> c.RowComparison:
        if node.kind != "test":
            scope.report_error("a condition must compare two things", node, 'as in `year >= 2020` or `city != "Paris"`')
            return INVALID_COMPARISON
        left, sign, right = node.children
        return check_comparison(scope, check_expression(scope, left, table), sign.text, right, table, node)

    condition = statement.get_option(option)
    return None if condition is None else check_boolean_expression(condition, check_leaf)


def check_comparison(
    scope: SymbolTable, left: TypedExpression, sign: str, right_node: SyntaxNode, table: str, node: SyntaxNode
) -> c.RowComparison:
    """Check a comparison of `left` with the unchecked `right_node`. A constant operand is moved to the right."""
    right = _check_right_operand(scope, left, right_node, table)
    operator = cast(c.ComparisonOperator, sign)
    if isinstance(left.expression, c.Constant):
        left, operator, right = right, MIRRORED_OPERATORS[sign], left
    if "unknown" in (left.kind, right.kind):
        return INVALID_COMPARISON
    if left.kind == "date":
        right = coerce_date(right)
    elif left.kind == "number":
        right = _parse_quoted_number(scope, right)
    if isinstance(left.expression, c.Constant):
        hint = "a column's name has no quotes; if it has spaces, put it in backticks"
        scope.report_error("this compares no column", node, hint)
    elif {left.kind, right.kind} <= {"text", "ordered"}:
        _check_text_comparison(scope, cast(c.ColumnRef, left.expression), sign, right.expression, node)
    elif left.kind != right.kind:
        message = f"cannot compare {KIND_NAMES[left.kind]} with {KIND_NAMES[right.kind]}"
        scope.report_error(message, node, _build_mismatch_hint(left, right))
    return c.RowComparison(left.expression, operator, right.expression, span=node.span)


def _check_right_operand(scope: SymbolTable, left: TypedExpression, node: SyntaxNode, table: str) -> TypedExpression:
    if node.kind == "name" and node.text in scope.quoted_params:
        return check_expression(scope, node, None)
    is_unknown_name = node.kind == "name" and node.text not in scope.params and not find_column(scope, node.text, table)
    if is_unknown_name and left.kind in ("text", "ordered"):
        scope.report_error(f"there is no column or param `{node.text}`", node, f'a text goes in quotes: "{node.text}"')
        return INVALID_EXPRESSION
    return check_expression(scope, node, table)


def _parse_quoted_number(scope: SymbolTable, typed: TypedExpression) -> TypedExpression:
    """Convert a quoted boolean or duration to the number that such a cell has. Return anything else unchanged."""
    constant = typed.expression
    if not (isinstance(constant, c.Constant) and isinstance(constant.value, str)):
        return typed
    text = constant.value.strip().casefold()
    duration = parse_durations(arrow_utils.from_strings([text]), None)
    if any(flaw.mask.any() for flaw in duration.errors):
        scope.report_error(f'"{text}" {duration.errors[0].message}', constant, f'write "{text}:00" or "0:{text:0>5}"')
    value = BOOLEANS.get(text, float(duration.values[0]))
    return typed if math.isnan(value) else TypedExpression(c.Constant(value, span=constant.span), "number")


def _check_text_comparison(
    scope: SymbolTable, left: c.ColumnRef, sign: str, right: c.Expression, node: SyntaxNode
) -> None:
    order = scope.orders.get(left)
    if sign not in ("=", "!="):
        require_order(scope, left, sign)
        if order and isinstance(right, c.ColumnRef) and getattr(scope.orders.get(right), "values", ()) != order.values:
            message = f"`{left.name}` and `{right.name}` do not have the same order"
            scope.report_error(message, node, "give both the same `order`")
    if order and isinstance(right, c.Constant) and right.value not in order.values:
        hint = suggest_name(str(right.value), order.values) or f"its values are {format_names(order.values)}"
        scope.report_error(f'"{right.value}" is not in the order of `{left.name}`', right, hint)


def _build_mismatch_hint(left: TypedExpression, right: TypedExpression) -> str:
    if left.kind == "number" and right.kind == "text" and coerce_date(right).kind == "date":
        return 'if these are the day numbers of a spreadsheet, make dates of them: let day = "1899-12-30" + COL'
    if "date" in (left.kind, right.kind):
        return 'compare a date with a date; write one in quotes with the year first, as in "2025-03-04"'
    if isinstance(right.expression, c.Constant) and left.kind != "number":
        return "put the value in quotes"
    return "write a number without quotes; to read a column of codes as text, add: let NAME = text(COL)"
