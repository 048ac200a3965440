"""Evaluate a target fitted `as comparison` on held-out games."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.check import typed_ast
from pohlang.comparisons.games import DRAW, LOSS, WIN
from pohlang.compile.context import CompilationContext
from pohlang.data import Dataset, PairList
from pohlang.data.game_results import read_game_results
from pohlang.evaluation.metrics import LabelArrays
from pohlang.evaluation.splitters import FoldSplitter, encode_groups
from pohlang.evaluation.task import EvaluationTask, FitResult
from pohlang.numerics.types import Bools, Ints
from pohlang.results.driver import solve_model
from pohlang.results.model_solution import ModelSolution
from pohlang.results.solved_comparison import OUTCOME_NAMES


@dataclass(frozen=True, eq=False)
class GameEvaluationTask(EvaluationTask):
    """The samples are the listings of the pairs file."""

    target_name: str
    pairs: PairList
    is_swapped: Bools  # the listings that are scored from the second item's side

    @classmethod
    def from_statement(
        cls, statement: typed_ast.EvaluateStatement, target: typed_ast.TargetDefinition, dataset: Dataset, seed: int
    ) -> GameEvaluationTask:
        fit, pairs = target.comparison, dataset.get_pairs(statement.subject)
        assert fit is not None
        results = read_game_results(fit, pairs)
        is_scored, outcomes, is_swapped = results.is_fitted, results.outcomes, np.zeros(len(pairs), bool)
        groups = encode_groups(statement.per, dataset)
        if groups is None and _is_mirrored(pairs.first[is_scored], pairs.second[is_scored], outcomes[is_scored]):
            groups = _encode_pairs(np.minimum(pairs.first, pairs.second), np.maximum(pairs.first, pairs.second))
        if fit.win is None:  # the column order reveals the winner, so a constant prediction would be perfect
            is_swapped = np.random.default_rng(seed).random(len(pairs)) < 0.5
            outcomes = np.where(is_swapped & (outcomes == WIN), LOSS, outcomes)
        codes = np.array([LOSS, WIN] if fit.draw is None else [DRAW, LOSS, WIN])  # in the order of their names
        indicators = np.where(is_scored, codes[:, None] == outcomes, np.nan).astype(np.float32)
        truth = LabelArrays(None, tuple(OUTCOME_NAMES[code] for code in codes), indicators)
        folds = FoldSplitter("games", is_scored, groups).split(statement.folds, dataset, seed)
        return cls(statement, truth, is_scored, folds, target.name, pairs, is_swapped)

    @property
    def table_name(self) -> str:
        return self.statement.subject

    def fit_predict(
        self,
        compilation_context: CompilationContext,
        samples: Ints,
        is_search: bool = False,
        warm_start: ModelSolution | None = None,
    ) -> FitResult:
        solution = solve_model(compilation_context, target_names=[self.target_name])
        target, classes = solution.targets[self.target_name], self.truth.classes
        assert target.comparison is not None
        outcomes = target.comparison.outcome_model.predict_pairings(
            self.pairs.first[samples], self.pairs.second[samples]
        )
        outcomes = np.where(self.is_swapped[samples, None], outcomes[:, ::-1], outcomes)
        probabilities = outcomes.T[[OUTCOME_NAMES.index(name) for name in classes]]
        indicators = (np.arange(len(classes))[:, None] == probabilities.argmax(axis=0)).astype(np.float32)
        return FitResult(LabelArrays(None, classes, indicators, probabilities), solution, target.result.iteration_count)

    def get_id_columns(self, samples: Ints) -> dict[str, Any]:
        first, second = self.pairs.get_id_texts(samples)
        if not self.is_swapped.any():
            return {self.pairs.statement.first: first, self.pairs.statement.second: second}
        import pyarrow.compute as pc

        is_swapped = pa.array(self.is_swapped[samples])
        return {"first": pc.if_else(is_swapped, second, first), "second": pc.if_else(is_swapped, first, second)}

    def has_same_truth(self, other: EvaluationTask) -> bool:
        if not isinstance(other, GameEvaluationTask) or not self.truth.is_close_to(other.truth):
            return False
        listings = np.arange(len(self.pairs))
        id_columns = zip(self.pairs.get_id_texts(listings), other.pairs.get_id_texts(listings), strict=True)
        return all(pa.Array.equals(*columns) for columns in id_columns)


def _encode_pairs(first: Ints, second: Ints) -> Ints:
    return first.astype(np.int64) << 31 | second


def _is_mirrored(first: Ints, second: Ints, outcomes: Ints) -> bool:
    """Return whether each game is also listed from the other side, where it would reveal a held-out outcome."""
    keys, mirrored_keys = _encode_pairs(first, second), _encode_pairs(second, first)
    return all(
        np.array_equal(np.sort(keys[outcomes == outcome]), np.sort(mirrored_keys[outcomes == mirrored_outcome]))
        for outcome, mirrored_outcome in ((WIN, LOSS), (DRAW, DRAW))
    )
