"""Checks a fit's `weight`, which is a number or arithmetic on columns."""

from pohlang.check import typed_ast as c
from pohlang.check.columns import references_column
from pohlang.check.expressions import check_numeric_expression, get_non_negative_option
from pohlang.check.scope import SymbolTable
from pohlang.syntax import SyntaxNode
from pohlang.syntax.nodes import NAME_KINDS


def check_fit_weight(scope: SymbolTable, fit: SyntaxNode) -> tuple[float, c.Expression | None]:
    """Return the weight of the whole term, and the expression for the row weights if there is one."""
    node = fit.get_option("weight")
    if node is None or not _references_non_constant(scope, node):
        return get_non_negative_option(scope, fit, "weight", 1.0), None
    factor, row_weight = _split_constant_factor(check_numeric_expression(scope, node, "a weight"))
    if factor < 0:
        scope.report_error(f"`weight` cannot be negative, but it has the factor {factor:g}", node, "use 0 or more")
    return factor, row_weight


def _references_non_constant(scope: SymbolTable, node: SyntaxNode) -> bool:
    """A lone unknown name counts as a column, so that the error suggests a similar column or param."""
    if node.kind in NAME_KINDS and node.text not in scope.params and node.text != "auto":
        return True
    return references_column(scope, node) or any(
        isinstance(scope.params.get(child.text), str) for child in node.walk() if child.kind == "name"
    )


def _split_constant_factor(expression: c.Expression) -> tuple[float, c.Expression | None]:
    """Split a product or quotient into its constant factor and the remainder, which is None for a constant."""
    match expression:
        case c.Constant(float(value)):
            return value, None
        case c.Operation("*" | "/" as operator, (left, right)):
            left_factor, left_remainder = _split_constant_factor(left)
            right_factor, right_remainder = _split_constant_factor(right)
            if operator == "/" and right_factor == 0:
                return 1.0, expression  # the division by zero is reported when the data is read
            factor = left_factor * right_factor if operator == "*" else left_factor / right_factor
            if right_remainder is None:
                return factor, left_remainder
            if left_remainder is None and operator == "*":
                return factor, right_remainder
            operands = left_remainder or c.Constant(1.0), right_remainder
            return factor, c.Operation(operator, operands, span=expression.span)
    return 1.0, expression
