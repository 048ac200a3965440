"""Lowers `smooth` statements, over one graph or several views."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import TargetScaler
from pohlang.compile.origin import TermOrigin
from pohlang.errors import PohWarning
from pohlang.ir.laplacian import LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.term import VariableName


def lower_smooth(
    smooth: typed_ast.SmoothStatement,
    predictor: typed_ast.PredictStatement,
    scaler: TargetScaler,
    context: CompilationContext,
) -> Iterator[tuple[LaplacianPenalty | SqrtLaplacianPenalty, TermOrigin]]:
    argument: VariableName = "free" if predictor.kind != "free" and predictor.free else "values"
    paper_scaling = context.model.paper_scaling
    for name in smooth.graphs if smooth.weight > 0 else ():
        graph = context.get_graph(name, smooth.kernel)
        degrees, total_weight = graph.degrees, float(graph.degrees.sum()) / 2
        if not total_weight > 0:
            context.warn(PohWarning(f"{name} joins no two rows, so there is nothing to smooth over", smooth.span))
            continue
        term = LaplacianPenalty(name=f"smooth over {name}", argument=argument, graph=graph, weight=1 / total_weight)
        factor = scaler.scale**2 * total_weight if paper_scaling else 1.0
        if smooth.normalized:
            scales = np.sqrt(np.divide(degrees.mean(), degrees, out=np.zeros(len(degrees)), where=degrees > 0))
            uncentered = paper_scaling and argument == "values"
            term = replace(term, scales=scales, offsets=scaler.center / scaler.scale if uncentered else 0.0)
            factor /= float(degrees.mean()) if paper_scaling else 1.0
        weighted_term: LaplacianPenalty | SqrtLaplacianPenalty
        if len(smooth.graphs) > 1:
            weighted_term = SqrtLaplacianPenalty(
                name=term.name, argument=argument, penalty=term, weight=smooth.weight * np.sqrt(factor)
            )
        else:
            weighted_term = replace(term, weight=smooth.weight * factor / total_weight)
        yield weighted_term, TermOrigin("smooth", smooth, name, float(weighted_term.weight))
