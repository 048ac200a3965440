"""Cache keys that capture everything on which a statement's structure depends."""

from collections.abc import Hashable, Iterator, Sequence

from pohlang.check import typed_ast, walk
from pohlang.data import Dataset


def build_cache_key(nodes: Sequence[typed_ast.TypedNode], model: typed_ast.CheckedModel, dataset: Dataset) -> Hashable:
    """Return a key that is equal for two compilations of the same files only if `nodes` read the same inputs."""
    descendants = [descendant for node in nodes for descendant in walk(node)]
    pairs = {name for node in descendants if (name := getattr(node, "pairs", None))}
    # These determine the set of rows. Without a main table, the ids in the pairs do.
    files = *model.tables.values(), *(model.pairs.values() if pairs or typed_ast.MAIN_TABLE not in model.tables else ())
    definitions = *files, *model.orders, *_find_let_dependencies([*nodes, *files], model)
    mask_fingerprint = dataset.get_mask_fingerprint(
        [node for node in descendants if isinstance(node, typed_ast.ColumnRef)], pairs
    )
    dependencies = [
        get_factor_inputs(node.pairs, model) for node in descendants if isinstance(node, typed_ast.LatentFeatures)
    ]
    dependencies += [[model.edges[node.edges]] for node in descendants if isinstance(node, typed_ast.InEdges)]
    return (
        tuple(nodes),
        definitions,
        mask_fingerprint,
        tuple(build_cache_key(dependency, model, dataset) for dependency in dependencies),
    )


def _find_let_dependencies(
    nodes: Sequence[typed_ast.TypedNode], model: typed_ast.CheckedModel
) -> Iterator[typed_ast.LetStatement]:
    referenced = {descendant for node in nodes for descendant in walk(node)}
    for let in reversed(list(model.lets.values())):
        if typed_ast.ColumnRef(let.name) in referenced:
            referenced.update(walk(let))
            yield let


def get_supervising_targets(pairs: str, model: typed_ast.CheckedModel) -> list[typed_ast.TargetDefinition]:
    """Return the targets whose labels supervise the factor on `pairs`: those that predict or smooth by it."""
    from pohlang.compile.lower_factor import is_supervised

    def uses_factor(target: typed_ast.TargetDefinition) -> bool:
        if target.comparison:  # it has no labels
            return False
        graphs = [model.edges.get(name) for smooth in target.smooths for name in smooth.graphs]
        return any(typed_ast.LatentFeatures(pairs) in walk(node) for node in (target.predictor, *graphs) if node)

    return list(filter(uses_factor, model.targets.values())) if is_supervised(model.factors[pairs]) else []


def get_factor_inputs(pairs: str, model: typed_ast.CheckedModel) -> list[typed_ast.TypedNode]:
    return [model.factors[pairs], *map(strip_to_fits, get_supervising_targets(pairs, model))]


def strip_to_fits(target: typed_ast.TargetDefinition) -> typed_ast.TargetDefinition:
    """Return `target` with only the fields that determine its labels and their weights."""
    return typed_ast.TargetDefinition(target.name, target.kind, target.fits, comparison=target.comparison)
