"""Checks the sides of a `bound`: arithmetic that is linear in the targets, by row or over sums and means."""

from collections.abc import Iterator

from pohlang.check import typed_ast as c
from pohlang.check.conditions import check_where
from pohlang.check.dependencies import walk
from pohlang.check.expressions import FUNCTIONS, INVALID_EXPRESSION, check_numeric_expression
from pohlang.check.scope import SymbolTable
from pohlang.syntax import SyntaxNode
from pohlang.syntax.nodes import NAME_KINDS

AGGREGATE_FUNCTIONS = ("sum", "mean")
_CALL_KINDS = ("call", "filtered_call")
_AGGREGATE_HINTS = {
    "max": "to limit the largest value, bound each row: `bound TARGET at most X`",
    "min": "to limit the smallest value, bound each row: `bound TARGET at least X`",
    "abs": "to limit a distance, write `between -X and X`",
    "avg": "write `mean`",
    "average": "write `mean`",
}


def walk_operands(node: SyntaxNode) -> Iterator[SyntaxNode]:
    """Yield `node` and its descendants, except for function names and `where` conditions."""
    yield node
    for child in node.children[node.kind in _CALL_KINDS :]:
        yield from walk_operands(child)


def is_aggregate(node: SyntaxNode) -> bool:
    return node.kind in _CALL_KINDS and node.children[0].text in AGGREGATE_FUNCTIONS


def find_target_nodes(scope: SymbolTable, side: SyntaxNode, is_limit: bool) -> list[SyntaxNode]:
    """Return the nodes of `side` that name a target. In a limit, a param of the same name takes precedence."""
    names = (node for node in walk_operands(side) if node.kind in NAME_KINDS and node.text in scope.targets)
    return [node for node in names if not (is_limit and node.kind == "name" and node.text in scope.params)]


def get_target_names(expression: c.BoundExpression) -> list[str]:
    return list(dict.fromkeys(node.name for node in walk(expression) if isinstance(node, c.TargetRef)))


def check_bound_side(
    scope: SymbolTable, node: SyntaxNode, is_limit: bool, is_aggregated: bool = False
) -> c.BoundExpression:
    """Check one side of a bound. `is_aggregated` is true for the operand of a sum or mean."""

    def check_operand(operand: SyntaxNode) -> c.BoundExpression:
        return check_bound_side(scope, operand, is_limit, is_aggregated)

    if not (find_target_nodes(scope, node, is_limit) or any(map(is_aggregate, walk_operands(node)))):
        return check_numeric_expression(scope, node, "a limit" if is_limit else "a bounded value")
    if node.kind in NAME_KINDS:
        return c.TargetRef(node.text, span=node.span)
    if node.kind == "neg":
        return c.BoundArithmetic((c.Constant(-1.0), check_operand(node.children[0])), ("*",), span=node.span)
    if node.kind == "chain":
        operands, operators = map(check_operand, node.children[::2]), (sign.text for sign in node.children[1::2])
        return _require_linear(scope, c.BoundArithmetic(tuple(operands), tuple(operators), span=node.span))
    if is_aggregate(node) and not is_aggregated:
        function, operand = node.children[0].text, check_bound_side(scope, node.children[1], is_limit, True)
        return c.Aggregate("sum" if function == "sum" else "mean", operand, check_where(scope, node), span=node.span)
    if is_aggregate(node):
        scope.report_error("a sum or mean cannot contain another", node, "move the inner one out of the brackets")
    elif node.kind not in _CALL_KINDS:
        scope.report_error("a condition cannot be used as a value", node, "put the condition after `where`")
    elif find_target_nodes(scope, node, is_limit):
        function = node.children[0].text
        hint = _AGGREGATE_HINTS.get(function, "a bound can add targets, scale them, and take their `sum` or `mean`")
        scope.report_error(f"`{function}` of a target is not linear, so it cannot be bounded", node, hint)
    elif node.kind == "call" and (name := scope.resolve_choice(node.children[0], "a function", FUNCTIONS)):
        return c.BoundFunction(name, check_operand(node.children[1]), span=node.span)
    elif node.kind != "call":
        scope.report_error("only `sum` and `mean` take a `where`", node, "move the `where` to the end of the bound")
    return INVALID_EXPRESSION.expression


def _require_linear(scope: SymbolTable, chain: c.BoundArithmetic) -> c.BoundExpression:
    names = get_target_names(chain.operands[0])
    for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
        operand_names = get_target_names(operand)
        if operator == "/" and operand_names:
            message = f"dividing by the target `{operand_names[0]}` is not linear, and such a bound is not convex"
            scope.report_error(message, chain, "multiply both sides by the divisor, as in `bound a at most 0.9 * b`")
        elif operator == "*" and names and operand_names:
            message = (
                f"the product of the targets `{names[0]}` and `{operand_names[0]}` is not linear, "
                "and such a bound is not convex"
            )
            scope.report_error(message, chain, "multiply a target only by numbers, params and columns")
        elif operator == "/" and operand == c.Constant(0.0):
            scope.report_error("this divides by zero", chain, "use another divisor")
        names = names or operand_names
    return chain


def is_total_bound(scope: SymbolTable, left: c.BoundExpression, right: c.BoundExpression) -> bool:
    """Return whether the bound applies to each group, and not to each row. Report one that mixes the two."""
    nodes = [*walk(left), *walk(right)]
    targets = [node for node in nodes if isinstance(node, c.TargetRef)]
    if not targets:
        return any(isinstance(node, c.Aggregate) for node in walk(left))
    aggregated_ids = {id(child) for node in nodes if isinstance(node, c.Aggregate) for child in walk(node)}
    row_targets = [target for target in targets if id(target) not in aggregated_ids]
    if 0 < len(row_targets) < len(targets):
        scope.report_error(
            f"this bound mixes each row's `{row_targets[0].name}` with a sum or mean of a target",
            row_targets[0],
            "put every target inside `sum(...)` or `mean(...)`, or take the sum or mean of a column",
        )
    return not row_targets
