"""The edges and columns by which a rule's body groups rows."""

from pohlang.check import typed_ast, walk
from pohlang.relations.binding import get_conjuncts


def find_rule_edges(rule: typed_ast.RuleStatement) -> list[str]:
    return [node.edges for node in walk(rule.body) if isinstance(node, typed_ast.InEdges)]


def find_equality_columns(rule: typed_ast.RuleStatement) -> list[typed_ast.ColumnRef]:
    """Return the columns of the `=` atoms in the top-level conjunction of `rule`."""
    return [
        atom.column
        for atom in get_conjuncts(rule.body)
        if isinstance(atom, typed_ast.PairComparison) and atom.operator == "="
    ]
