"""Lowers `fit` statements, and builds the anchor that determines the rows which no label reaches."""

from collections.abc import Iterator

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import TargetLabels, TargetScaler
from pohlang.ir.losses import LogisticLoss, SquaredLoss
from pohlang.ir.separable import AbsoluteLoss
from pohlang.ir.term import Term
from pohlang.numerics.types import Bools, Floats

ANCHOR_WEIGHT = 0.001


def compute_fit_weights(
    fit: typed_ast.FitStatement, labels: Floats, row_weights: Floats | None, scaler: TargetScaler, paper_scaling: bool
) -> Floats:
    """Return the weight of each label in the objective, outputs × rows. It is 0 where `labels` is NaN."""
    weights = ~np.isnan(labels) * compute_unit_weights(fit, labels, row_weights, scaler, paper_scaling)[:, None]
    return weights if row_weights is None else weights * row_weights


def compute_unit_weights(
    fit: typed_ast.FitStatement, labels: Floats, row_weights: Floats | None, scaler: TargetScaler, paper_scaling: bool
) -> Floats:
    """Return, for each output, the weight in the objective of a label whose row weight is 1."""
    is_known = ~np.isnan(labels)
    label_counts = is_known.sum(axis=1).clip(1)
    if paper_scaling:
        exponent = {"squared": 2, "absolute": 1, "logistic": 0}[fit.loss]
        unit_weights = np.full(len(labels), fit.weight * scaler.scale**exponent)
    else:
        unit_weights = fit.weight / label_counts
    if row_weights is None:
        return unit_weights
    mean_row_weights = (is_known * row_weights / label_counts[:, None]).sum(axis=1)
    return unit_weights / np.where(mean_row_weights > 0, mean_row_weights, 1.0)


def lower_fit(
    fit: typed_ast.FitStatement, weights: Floats, standardized: Floats, scaler: TargetScaler
) -> Iterator[Term]:
    """Yield the loss terms of `fit`. `standardized` holds the standardized labels, and 0 where they are unknown."""
    name = f"fit to {fit.to.name}" if isinstance(fit.to, typed_ast.ColumnRef) else f"fit to {fit.to:g}"
    if not weights.any():
        return
    if fit.loss == "squared":
        yield SquaredLoss(name=name, is_fit=True, weights=weights, labels=standardized)
    elif fit.loss == "logistic":
        yield LogisticLoss(
            name=name, is_fit=True, weights=weights, labels=standardized, is_multiclass=scaler.kind == "class"
        )
    else:
        for output in range(len(weights)):
            yield AbsoluteLoss(
                name=name, is_fit=True, weights=weights[output], labels=standardized[output], output_index=output
            )


def find_unreached_rows(labelled: Bools, target: typed_ast.TargetDefinition, context: CompilationContext) -> Bools:
    """Return the mask (outputs × rows) of rows with no label and no path to one."""
    graphs = [(name, smooth.kernel) for smooth in target.smooths if smooth.weight > 0 for name in smooth.graphs]
    if labelled.all() or not graphs:
        return ~labelled
    components = context.get_components(graphs)
    return np.stack([np.bincount(components, known)[components] == 0 for known in labelled])


def get_anchor_weight(
    target: typed_ast.TargetDefinition, scaler: TargetScaler, row_count: int, paper_scaling: bool
) -> float:
    """Return the anchor's weight per row."""
    return ANCHOR_WEIGHT * (
        scaler.scale**2 * sum(fit.weight for fit in target.fits) if paper_scaling else 1 / row_count
    )


def build_anchor(
    target: typed_ast.TargetDefinition, labels: TargetLabels, unreached: Bools, paper_scaling: bool
) -> Term:
    """Build the anchor term. Logits are anchored on every row, since those of labelled rows would diverge."""
    weight = get_anchor_weight(target, labels.scaler, unreached.shape[1], paper_scaling)
    return SquaredLoss(
        name="anchor", weights=weight * (unreached | labels.scaler.logistic), labels=np.zeros(unreached.shape)
    )
