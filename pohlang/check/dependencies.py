"""Traversal of the typed AST, and the columns on which a statement depends."""

from collections.abc import Iterable, Iterator

from pohlang.check import typed_ast as c


def walk(node: c.TypedNode) -> Iterator[c.TypedNode]:
    """Yield `node` and its descendants in pre-order."""
    stack: list[object] = [node]
    while stack:
        item = stack.pop()
        if isinstance(item, c.TypedNode):
            yield item
            stack += reversed(vars(item).values())
        elif isinstance(item, tuple):
            stack += reversed(item)


def find_columns_read(nodes: c.TypedNode | Iterable[c.TypedNode], model: c.CheckedModel) -> frozenset[c.ColumnRef]:
    """Return the file columns that `nodes` read, directly or through lets, edges, pairs and factors.

    The result excludes the lets themselves and the labels that supervise a factor.
    """
    stack = [nodes] if isinstance(nodes, c.TypedNode) else list(nodes)
    visited_ids: set[int] = set()
    columns: set[c.ColumnRef] = set()
    while stack:
        for node in walk(stack.pop()):
            definitions = _find_definitions(node, model)
            stack += [definition for definition in definitions if id(definition) not in visited_ids]
            visited_ids.update(map(id, definitions))
            if isinstance(node, c.ColumnRef) and not definitions:
                columns.add(node)
            elif isinstance(node, c.PairsStatement):
                columns |= {c.ColumnRef(name, node.name) for name in (node.first, node.second, node.value) if name}
    return frozenset(columns)


def _find_definitions(node: c.TypedNode, model: c.CheckedModel) -> list[c.TypedNode]:
    """Return the statements that `node` refers to by name."""
    match node:
        case c.ColumnRef(name, c.MAIN_TABLE) if name in model.lets:
            return [model.lets[name]]
        case c.LatentFeatures(pairs):
            return [model.factors[pairs]]
        case c.InEdges(graph) | c.InPairs(graph) | c.FactorStatement(graph) | c.ComparisonFit(graph):
            graphs: tuple[str, ...] = (graph,)
        case c.EdgeFamily(pairs=str(graph)) | c.PredictStatement(over=str(graph)):
            graphs = (graph,)
        case c.SmoothStatement():
            graphs = node.graphs
        case _:
            return []
    return [model.edges[name] if name in model.edges else model.pairs[name] for name in graphs]
