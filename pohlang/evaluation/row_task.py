"""Evaluate a target on the main table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.check import typed_ast
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel, ColumnRef
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import compute_nanmean, mask_zero_weight_rows, read_labels
from pohlang.data import Dataset
from pohlang.data.row_weights import read_row_weights
from pohlang.errors import DataError
from pohlang.evaluation.leakage import get_truth_columns
from pohlang.evaluation.metrics import COVERAGE_LEVEL, LabelArrays
from pohlang.evaluation.splitters import FoldSplitter, encode_groups
from pohlang.evaluation.task import EvaluationTask, FitResult
from pohlang.numerics.types import Ints
from pohlang.results.driver import solve_model
from pohlang.results.model_solution import ModelSolution
from pohlang.results.target_intervals import compute_target_intervals
from pohlang.tables import arrow_utils


@dataclass(frozen=True, eq=False)
class RowEvaluationTask(EvaluationTask):
    id_name: str
    row_ids: pa.Array

    @classmethod
    def from_statement(
        cls, statement: typed_ast.EvaluateStatement, model: CheckedModel, dataset: Dataset, seed: int
    ) -> RowEvaluationTask:
        truth = _read_truth(model.targets[statement.subject], get_truth_columns(statement, model), dataset)
        strata = np.argmax(truth.indicators == 1, axis=0) if truth.classes and truth.is_exclusive else None
        splitter = FoldSplitter("labelled rows", truth.is_known, encode_groups(statement.per, dataset), strata)
        folds = splitter.split(statement.folds, dataset, seed)
        return cls(statement, truth, splitter.is_eligible, folds, dataset.id_name, dataset.ids)

    @property
    def table_name(self) -> str:
        return MAIN_TABLE

    def fit_predict(
        self,
        compilation_context: CompilationContext,
        samples: Ints,
        is_search: bool = False,
        warm_start: ModelSolution | None = None,
    ) -> FitResult:
        name, tolerance = self.statement.subject, None
        if is_search:
            tolerance = _choose_search_tolerance(
                compilation_context.model.targets[name], compilation_context.dataset, samples
            )
        solution = solve_model(
            compilation_context, tolerance=tolerance, target_names=[name], warm_start=warm_start, resumable=is_search
        )
        target = solution.targets[name]
        if target.numeric:
            intervals = None
            if "coverage" in self.statement.metrics[: 1 if is_search else None]:
                lower, upper, *_ = compute_target_intervals(solution, name, COVERAGE_LEVEL).values()
                intervals = np.stack((lower[samples], upper[samples]))
            predictions = LabelArrays(target.values[samples], intervals=intervals)
            return FitResult(predictions, solution, target.result.iteration_count)
        probabilities, classes = target.probabilities.take(samples, 1), target.compiled.scaler.classes
        if self.truth.is_exclusive:
            indicators = np.arange(len(classes))[:, None] == target.class_indices[samples]
        else:
            indicators = probabilities > target.threshold
        predictions = LabelArrays(None, classes, indicators.astype(np.float32), probabilities, self.truth.is_exclusive)
        return FitResult(predictions, solution, target.result.iteration_count)

    def get_id_columns(self, samples: Ints) -> dict[str, Any]:
        return {self.id_name: arrow_utils.take(self.row_ids, samples)}

    def has_same_truth(self, other: EvaluationTask) -> bool:
        if not isinstance(other, RowEvaluationTask):
            return False
        return self.row_ids.equals(other.row_ids) and self.truth.is_close_to(other.truth)


def _choose_search_tolerance(target: typed_ast.TargetDefinition, dataset: Dataset, rows: Ints) -> float:
    """Labelled rows converge long before the duality gap does. Unlabelled rows barely count in it, so need more."""
    read_column = dataset.get_column if target.kind in ("number", "log") else dataset.get_text_column
    label_columns = (fit.to for fit in target.fits if isinstance(fit.to, ColumnRef) and fit.weight > 0)
    return 1e-2 if any(read_column(column).filled[rows].all() for column in label_columns) else 1e-4


def _read_truth(target: typed_ast.TargetDefinition, references: Sequence[ColumnRef], dataset: Dataset) -> LabelArrays:
    """With several `references`, a row's truth is the mean of its numbers, or its first class or tags."""
    is_numeric = target.kind in ("number", "log")
    columns = [
        dataset.get_column(reference) if is_numeric else dataset.get_text_column(reference) for reference in references
    ]
    if not any(column.filled.any() for column in columns):
        message = f"there is nothing to score `{target.name}` against: `{references[0].name}` is empty"
        raise DataError(message, references[0].span, "fill in some of its cells")
    row_weights = {fit.to: fit.row_weight for fit in target.fits}  # a row with weight 0 is unlabelled, so not scored
    fits = tuple(typed_ast.FitStatement(reference, row_weight=row_weights.get(reference)) for reference in references)
    if is_numeric:
        values = [
            mask_zero_weight_rows(column.values, read_row_weights(fit, target.kind, dataset))
            for fit, column in zip(fits, columns, strict=True)
        ]
        return LabelArrays(compute_nanmean(values))
    labels = read_labels(typed_ast.TargetDefinition(target.name, target.kind, fits), dataset)
    indicators = labels.by_fit[0].astype(np.float32)
    for fallback in labels.by_fit[1:]:
        np.copyto(indicators, fallback, where=np.isnan(indicators), casting="same_kind")
    return LabelArrays(None, labels.scaler.classes, indicators, is_exclusive=target.kind == "class")
