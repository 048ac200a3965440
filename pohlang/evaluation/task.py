"""An `evaluate` statement bound to its data: the ground truth and the folds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.evaluation.baselines import predict_baseline
from pohlang.evaluation.metrics import LabelArrays, compute_metric
from pohlang.evaluation.results import Score
from pohlang.evaluation.splitters import Folds
from pohlang.numerics.types import Bools, Ints
from pohlang.results.model_solution import ModelSolution


class FitResult(NamedTuple):
    """One solve, and its predictions for the requested samples."""

    predictions: LabelArrays
    solution: ModelSolution
    iteration_count: int = 0


@dataclass(frozen=True, eq=False)
class EvaluationTask(ABC):
    """Its samples are either the main table's rows or pairs."""

    statement: typed_ast.EvaluateStatement
    truth: LabelArrays
    is_scored: Bools  # for each sample, whether it counts in the test or training scores
    folds: Folds

    @property
    @abstractmethod
    def table_name(self) -> str:
        """Tasks with the same `table_name` index the same samples."""

    @abstractmethod
    def fit_predict(
        self,
        compilation_context: CompilationContext,
        samples: Ints,
        is_search: bool = False,
        warm_start: ModelSolution | None = None,
    ) -> FitResult:
        """Solve and predict `samples`. With `is_search`, use a looser tolerance and keep the state for a warm start."""

    @abstractmethod
    def get_id_columns(self, samples: Ints) -> dict[str, Any]:
        """Return the columns that identify `samples`, by name."""

    @abstractmethod
    def has_same_truth(self, other: EvaluationTask) -> bool:
        """Return whether `other` scores the same samples against the same truth."""

    def compute_baseline_scores(self, training_samples: Ints, test_samples: Ints) -> dict[str, float | None]:
        """Score a trivial predictor, fitted to `training_samples`, by each metric on `test_samples`."""
        predictions = predict_baseline(self.truth.take(training_samples), len(test_samples))
        truth = self.truth.take(test_samples)
        return {metric: compute_metric(metric, truth, predictions) for metric in self.statement.metrics}

    def score_baseline(self) -> dict[str, Score]:
        """Return the trivial predictor's score by each metric. A single fold is also its own training set."""
        samples, fold_scores = np.flatnonzero(self.is_scored), []
        for fold in range(len(self.folds)):
            is_test = self.folds.indices[samples] == fold
            training_samples = samples if is_test.all() else samples[~is_test]
            fold_scores.append(self.compute_baseline_scores(training_samples, samples[is_test]))
        return {metric: Score.from_folds(scores[metric] for scores in fold_scores) for metric in self.statement.metrics}

    def align_with(self, reference: Self) -> Self:
        """Return this task with the folds of `reference`, which has the same truth, and with its metrics first."""
        metrics = tuple(dict.fromkeys((*reference.statement.metrics, *self.statement.metrics)))
        return replace(self, folds=reference.folds, statement=replace(self.statement, metrics=metrics))
