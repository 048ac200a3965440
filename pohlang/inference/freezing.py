"""Extract a fitted model from a solution."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pohlang import syntax
from pohlang.check import typed_ast
from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.compile.context import CompilationContext
from pohlang.compile.lower_fits import compute_unit_weights, get_anchor_weight
from pohlang.data import Dataset
from pohlang.hypergraph import Hypergraph
from pohlang.hypergraph.rbf_kernel import estimate_bandwidth
from pohlang.inference.definition import ModelDefinition, StoredSchema
from pohlang.inference.dependencies import find_dependencies
from pohlang.inference.fitted_comparison import FittedComparison
from pohlang.inference.fitted_model import FittedModel
from pohlang.inference.fitted_target import FittedFreePart, FittedSmooth, FittedTarget
from pohlang.inference.hyperedges import FittedFamily, build_empty_hypergraph
from pohlang.ir.laplacian import LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.numerics.types import Bools
from pohlang.results.solved_target import SolvedTarget
from pohlang.tables import ReadOptions

if TYPE_CHECKING:
    from pohlang.results.model_solution import ModelSolution


def freeze_solution(solution: ModelSolution, parsed: syntax.ParsedModel) -> FittedModel:
    compilation_context = solution.context
    model, dataset = compilation_context.model, compilation_context.dataset
    targets = {name: _freeze_target(target, compilation_context) for name, target in solution.targets.items()}
    dependencies, factors = find_dependencies(model, targets.values()), {}
    for name in dependencies.factor_names:
        from pohlang.inference.factor import FrozenFactor

        factors[name] = FrozenFactor.from_predictor(compilation_context.get_factor(name).model, model.factors[name])
    ids = {MAIN_TABLE: dataset.ids} | {
        pairs.other: dataset.get_pairs(name).other_ids for name, pairs in model.pairs.items()
    }
    families_by_edges = {
        name: tuple(_freeze_edges(model.edges[name], uses_kernel, compilation_context))
        for name, uses_kernel in dependencies.uses_kernel_by_edges.items()
    }
    return FittedModel(
        ModelDefinition(parsed, model, _extract_schemas(parsed, model, dataset)),
        len(dataset),
        dependencies,
        targets,
        {column.name: dataset.get_column(column) for column in dependencies.training_columns},
        families_by_edges,
        factors,
        {name: tuple(ids[name].to_pylist()) for name in dependencies.id_table_names},
    )


def _extract_schemas(
    parsed: syntax.ParsedModel, model: typed_ast.CheckedModel, dataset: Dataset
) -> dict[str, StoredSchema]:
    """Keep only the columns that the model's text, or the value of a param, can refer to."""
    param_names = {value for value in model.params.values() if isinstance(value, str)}
    unqualified_names = {name.partition(".")[2] for name in param_names}
    reading = ReadOptions(mentioned=parsed.collect_mentioned_names() | param_names | unqualified_names)
    schemas = {}
    for table_name in (*model.tables, *model.pairs):
        table = dataset.get_table_view(table_name).table
        names, kinds = tuple(filter(reading.should_preload, table.names)), table.get_inferred_kinds()
        schemas[table_name] = StoredSchema(names, {name: kinds[name] for name in names if name in kinds})
    return schemas


def _freeze_target(solved_target: SolvedTarget, compilation_context: CompilationContext) -> FittedTarget:
    statement, scaler = solved_target.compiled.statement, solved_target.compiled.scaler
    feature_map = predictor = None
    if parameterization := solved_target.compiled.predictor:
        feature_map, predictor = parameterization.feature_map, parameterization.freeze(solved_target.result)
    free_part = _freeze_free_part(solved_target, compilation_context) if statement.predictor.free else None
    tag_threshold = solved_target.threshold if scaler.kind == "tags" else 0.0
    target = FittedTarget(
        statement, scaler, tag_threshold, solved_target.calibration, feature_map, predictor, free_part
    )
    if solved_target.comparison is None:
        return target
    dataset, seed = compilation_context.dataset, compilation_context.seed
    comparison = FittedComparison.from_solution(solved_target.comparison, dataset, seed)
    free_part = free_part and replace(free_part, centering_weight=comparison.prior_weight)
    return replace(target, free_part=free_part, comparison=comparison)


def _freeze_free_part(solved_target: SolvedTarget, compilation_context: CompilationContext) -> FittedFreePart:
    compiled, paper_scaling = solved_target.compiled, compilation_context.model.paper_scaling
    statement, scaler, row_count = compiled.statement, compiled.scaler, compiled.problem.row_count
    fits = zip(statement.fits, compiled.labels.by_fit, compiled.labels.row_weights, strict=True)
    label_weights = [compute_unit_weights(fit, labels, weights, scaler, paper_scaling) for fit, labels, weights in fits]
    rule_weights: dict[str, float | None] = {}
    for rule in statement.rules:
        if rule.head.hard:
            rule_weights[rule.name] = None
        elif terms := compiled.get_terms("rule", rule):
            rule_weights[rule.name] = terms[0][1].unit_weight
    smooths, is_anchored = tuple(_freeze_smooths(solved_target)), statement.predictor.kind == "free"
    return FittedFreePart(
        np.array(label_weights),
        get_anchor_weight(statement, scaler, row_count, paper_scaling) if is_anchored else 1 / row_count,
        smooths,
        _find_reached_rows(solved_target) if is_anchored and smooths else None,
        rule_weights,
        (solved_target.values[None] if solved_target.numeric else solved_target.scores) if rule_weights else None,
        rules_bind_probabilities=bool(scaler.classes),
    )


def _find_reached_rows(solved_target: SolvedTarget) -> Bools:
    compiled = solved_target.compiled
    anchored = (term.weights > 0 for term, _ in compiled.get_terms("anchor") if isinstance(term, SquaredLoss))
    # The anchor covers every logit and every strength, so there it does not identify the unreached rows.
    is_unreached = compiled.unreached if compiled.scaler.logistic or compiled.comparison else next(anchored, False)
    return ~np.broadcast_to(is_unreached, compiled.labels.pooled.shape)


def _freeze_smooths(solved_target: SolvedTarget) -> Iterator[FittedSmooth]:
    """Yield one for each graph that connects any training rows. A view keeps its effective weight at the solution."""
    values = solved_target.result.values - solved_target.variables.get("trend", 0.0)
    for term, origin in solved_target.compiled.get_terms("smooth"):
        assert isinstance(term, LaplacianPenalty | SqrtLaplacianPenalty) and isinstance(
            origin.statement, typed_ast.SmoothStatement
        )
        smoothness = term.penalty if isinstance(term, SqrtLaplacianPenalty) else term
        weight = smoothness.weight * float(
            term.compute_derivatives(values).hessian_diagonal.max() / smoothness.hessian_diagonal.max()
        )
        degrees, offsets = smoothness.graph.degrees, smoothness.offsets + np.zeros((len(values), 1))
        # An isolated row has no scale, so it takes 1, the scale of the mean degree.
        scales = 1.0 if smoothness.scales is None else np.where(degrees > 0, smoothness.scales, 1.0)
        mean_degree = float(degrees.mean()) if origin.statement.normalized else None
        scaled_values = (values + offsets) * scales
        yield FittedSmooth(str(origin.graph_name), origin.statement.kernel, weight, mean_degree, offsets, scaled_values)


def _freeze_edges(
    edges: typed_ast.EdgesStatement, uses_kernel: bool, compilation_context: CompilationContext
) -> Iterator[FittedFamily]:
    empty_graph = build_empty_hypergraph(len(compilation_context.dataset))
    for family in edges.families:
        if family.kind == "same" or (family.kind == "all" and not uses_kernel):
            yield FittedFamily(family, empty_graph, None, None)
            continue
        # A union of families, or `pairwise`, would lose the correspondence between hyperedges and their centers.
        graph = compilation_context.get_hypergraph_for(replace(edges, families=(replace(family, pairwise=False),)))
        feature_map = None if graph.points is None else compilation_context.get_feature_map(family.features, family.raw)
        sigma = (
            estimate_bandwidth(graph.points, compilation_context.seed)
            if uses_kernel and graph.points is not None
            else None
        )
        incidence = empty_graph if family.kind == "all" else graph
        frozen_graph = Hypergraph(graph.row_count, incidence.indptr, incidence.indices, points=graph.points)
        yield FittedFamily(family, frozen_graph, feature_map, sigma)
