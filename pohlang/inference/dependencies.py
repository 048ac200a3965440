"""The parts of a model and of its training data that prediction reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pohlang.check import typed_ast, walk
from pohlang.check.links import get_row_bounds
from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.inference.fitted_target import FittedTarget
from pohlang.inference.hyperedges import get_grouping_columns


@dataclass(frozen=True)
class PredictionDependencies:
    """A target without a free part depends on none of its rules and smooths."""

    training_columns: tuple[typed_ast.ColumnRef, ...]
    uses_kernel_by_edges: Mapping[str, bool]
    factor_names: tuple[str, ...]
    pairs_names: tuple[str, ...]
    hard_rule_pairs_names: frozenset[str]  # the `pairs` that hard rules read, directly or through `members of`
    id_table_names: tuple[str, ...]
    statements: tuple[typed_ast.TypedNode, ...]  # those that read the query rows, except fits


def find_dependencies(model: typed_ast.CheckedModel, targets: Iterable[FittedTarget]) -> PredictionDependencies:
    rules: list[typed_ast.RuleStatement] = []
    statements: list[typed_ast.TypedNode] = []
    uses_kernel: dict[str, bool] = {}  # by graph name
    for target in targets:
        predictor = target.statement.predictor
        rules += target.rules
        statements += [predictor, *get_row_bounds(target.statement)]
        for smooth in target.free_part.smooths if target.free_part else ():
            uses_kernel[smooth.graph_name] = uses_kernel.get(smooth.graph_name) or smooth.uses_kernel
        if predictor.over:
            uses_kernel.setdefault(predictor.over, False)
    for graph_name in _get_graph_names(rules):
        uses_kernel.setdefault(graph_name, False)
    uses_kernel_by_edges = {name: kernel for name, kernel in uses_kernel.items() if name in model.edges}
    # Without a kernel, `all` contains every row regardless of its `by` columns.
    families = [
        family
        for name, kernel in uses_kernel_by_edges.items()
        for family in model.edges[name].families
        if family.kind != "all" or kernel
    ]
    statements += [*rules, *families]
    latent_names = [node.pairs for node in _get_descendants(statements) if isinstance(node, typed_ast.LatentFeatures)]
    factor_names = _deduplicate(latent_names if model.targets else model.factors)
    pairs_names = _deduplicate([*_get_pairs_names(uses_kernel, model), *factor_names])
    hard_rules = [rule for rule in rules if rule.head.hard]
    columns = [node for node in _get_descendants(rules) if isinstance(node, typed_ast.ColumnRef)]
    columns += [column for family in families for column in get_grouping_columns(family)]
    id_table_names = [MAIN_TABLE] if hard_rules or not model.targets else []
    id_table_names += [model.pairs[name].other or MAIN_TABLE for name in pairs_names]
    return PredictionDependencies(
        tuple(columns),
        uses_kernel_by_edges,
        factor_names,
        pairs_names,
        frozenset(_get_pairs_names(_get_graph_names(hard_rules), model)),
        _deduplicate(id_table_names),
        tuple(statements),
    )


def _get_descendants(statements: Iterable[typed_ast.TypedNode]) -> list[typed_ast.TypedNode]:
    return [node for statement in statements for node in walk(statement)]


def _get_graph_names(rules: Iterable[typed_ast.RuleStatement]) -> list[str]:
    atoms = [node for node in _get_descendants(rules) if isinstance(node, typed_ast.InEdges | typed_ast.InPairs)]
    return [atom.edges if isinstance(atom, typed_ast.InEdges) else atom.pairs for atom in atoms]


def _get_pairs_names(graph_names: Iterable[str], model: typed_ast.CheckedModel) -> list[str]:
    names = list(graph_names)
    families = [family for name in names if name in model.edges for family in model.edges[name].families]
    return [name for name in names if name not in model.edges] + [family.pairs for family in families if family.pairs]


def _deduplicate(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
