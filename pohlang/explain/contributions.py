"""Splits a row's score under an `additive` predictor into the contributions of its columns."""

from dataclasses import dataclass

import numpy as np

from pohlang.data import Dataset
from pohlang.predictors.additive import AdditiveParameterization
from pohlang.predictors.shapes import format_cell
from pohlang.results.solved_target import SolvedTarget
from pohlang.tables import Column

_CHUNK_ROW_COUNT = 65_536


@dataclass(frozen=True)
class Contribution:
    """The value of one column's curve or one pair's surface, relative to its mean over the rows."""

    columns: tuple[str, ...]
    inputs: tuple[float | str | None, ...]  # the row's cells; None for an empty one
    contribution: float


@dataclass(frozen=True)
class AdditiveBreakdown:
    """mean + Σ contribution + free = the row's value, logarithm, score or logit."""

    mean: float
    free: float | None
    contributions: tuple[Contribution, ...]


def _read_cell(column: Column, row: int) -> float | str | None:
    value = float(column.values[row])
    if np.isnan(value):
        return None
    if column.kind in ("text", "ordered"):
        return column.labels[int(value)]
    return format_cell(value, column) if column.kind == "date" else value


def build_additive_breakdown(solved: SolvedTarget, dataset: Dataset, row: int, output: int) -> AdditiveBreakdown | None:
    """Return None unless the predictor of `solved` is `additive`."""
    predictor, scaler = solved.compiled.predictor, solved.compiled.scaler
    if not isinstance(predictor, AdditiveParameterization):
        return None
    fitted, features = predictor.freeze(solved.result), predictor.columns
    group, model = next(
        pair for pair in zip(fitted.groups, fitted.models, strict=True) if pair[0].mixing[:, output].any()
    )
    scales = scaler.scale * group.mixing[:, output]
    chunks = (features[start : start + _CHUNK_ROW_COUNT] for start in range(0, len(features), _CHUNK_ROW_COUNT))
    totals = [model.compute_contributions(list(chunk.T)).sum(axis=0) for chunk in chunks]
    means = np.sum(totals, axis=0) @ scales / len(features)
    values = model.compute_contributions(list(features[row : row + 1].T))[0] @ scales - means

    names = predictor.feature_map.names
    cells = [_read_cell(dataset.get_column(column), row) for column in predictor.feature_map.columns]
    cells += features[row, len(cells) :].tolist()  # the latent columns
    terms = [*((index,) for index in range(len(names))), *model.layout.pairs]
    is_free = solved.compiled.statement.predictor.free
    return AdditiveBreakdown(
        mean=float(scaler.center[output, 0] + model.intercept @ scales + means.sum()),
        free=scaler.scale * float(solved.variables["free"][output, row]) if is_free else None,
        contributions=tuple(
            Contribution(tuple(names[index] for index in term), tuple(cells[index] for index in term), float(value))
            for term, value in zip(terms, values, strict=True)
        ),
    )
