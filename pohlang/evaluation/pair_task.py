"""Evaluate a factor on the pairs that it predicts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.check import typed_ast
from pohlang.check.evaluations import CLASS_METRICS, LIST_METRICS
from pohlang.compile.context import CompilationContext
from pohlang.compile.lower_factor import MAX_TEXT_LEVELS, get_layout
from pohlang.data import Dataset, PairList
from pohlang.errors import DataError, ModelError
from pohlang.evaluation.list_metrics import compute_list_metric
from pohlang.evaluation.list_records import build_list_records, build_popularity_scorer
from pohlang.evaluation.metrics import LabelArrays
from pohlang.evaluation.splitters import FoldSplitter, encode_groups
from pohlang.evaluation.task import EvaluationTask, FitResult
from pohlang.factors.factor_model import FittedFactor, PairPrediction
from pohlang.factors.observations import Observations
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.results.model_solution import ModelSolution
from pohlang.tables import Column, arrow_utils

_LINK_CLASSES = ("link",)


@dataclass(frozen=True, eq=False)
class PairEvaluationTask(EvaluationTask):
    """The samples are the file's listings and then, where an unlisted pair is 0, as many negative samples."""

    links: PairList
    first_rows: Ints
    second_rows: Ints

    @classmethod
    def from_statement(cls, statement: typed_ast.EvaluateStatement, dataset: Dataset, seed: int) -> PairEvaluationTask:
        links = dataset.get_pairs(statement.subject)
        column = dataset.get_column(statement.against) if statement.against else links.value
        column = column or Column(statement.subject, "number", np.ones(len(links)))
        is_scored, first_rows, second_rows = column.filled, links.first, links.second
        if not is_scored.any():
            message = f"there is nothing to score `{statement.subject}` against: `{column.name}` is empty"
            raise DataError(message, hint="fill in some of its cells")
        if bool(column.labels) != bool(links.value and links.value.labels):
            message = f"`{column.name}` cannot be the truth of `{statement.subject}`: one holds text and one numbers"
            raise ModelError(message, hint="score it against a column like its `value`")
        # Within one table a listing reveals its reverse, directed or not, so both must be held out together.
        representatives = _find_representatives(_encode_pairs(links, links.statement.other is None), is_scored)
        is_eligible = is_scored & (representatives == np.arange(len(links)))
        if links.statement.unlisted_zero:
            keys = _encode_pairs(links, links.statement.undirected)
            is_first_listing = is_scored & (_find_representatives(keys, is_scored) == np.arange(len(links)))
            # Each negative sample takes the fold of one link, so that every fold is balanced.
            negatives, matched_listings = _sample_negatives(links, keys, np.random.default_rng(seed))
            first_rows, second_rows = np.append(first_rows, negatives.first), np.append(second_rows, negatives.second)
            representatives = np.append(representatives, representatives[matched_listings])
            is_scored = np.append(is_first_listing, is_scored[matched_listings])
            numbers = np.append(column.values, negatives.values)
            truth = LabelArrays(numbers, _LINK_CLASSES, (numbers != 0).astype(np.float32)[None], is_exclusive=False)
        else:
            truth = _read_truth(column, any(metric in CLASS_METRICS for metric in statement.metrics))
        groups = encode_groups(statement.per, dataset)
        splitter = FoldSplitter("known pairs", is_eligible, groups, representatives=representatives)
        folds = splitter.split(statement.folds, dataset, seed)
        return cls(statement, truth, is_scored, folds, links, first_rows, second_rows)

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
        factor, is_link_prediction = compilation_context.get_factor(self.table_name), not self.truth.is_exclusive
        listings = None if is_link_prediction else samples
        output = factor.predict(self.first_rows[samples], self.second_rows[samples], listings)
        predictions = _convert_link_scores(output, factor) if is_link_prediction else self._convert_values(output)
        if _get_list_metrics(self.statement):
            assert factor.observations is not None
            factor.check_list_size(self.statement.top)
            records = build_list_records(
                factor.observations, self._get_observations(samples), factor.list_scorer, self.statement.top
            )
            predictions = replace(predictions, list_records=records)
        return FitResult(predictions, ModelSolution(compilation_context, {}, 0.0))

    def compute_baseline_scores(self, training_samples: Ints, test_samples: Ints) -> dict[str, float | None]:
        """For a list metric, the baseline recommends the most popular columns."""
        scores = super().compute_baseline_scores(training_samples, test_samples)
        if list_metrics := _get_list_metrics(self.statement):
            training = self._get_observations(training_samples[training_samples < len(self.links)])
            records = build_list_records(
                training, self._get_observations(test_samples), build_popularity_scorer(training), self.statement.top
            )
            scores |= {metric: compute_list_metric(metric, records) for metric in list_metrics}
        return scores

    def _get_observations(self, samples: Ints) -> Observations:
        assert self.truth.numbers is not None
        statement, no_side = self.links.statement, np.zeros((0, 0))
        entries = self.first_rows[samples], self.second_rows[samples], self.truth.numbers[samples]
        return Observations(
            self.links.shape, *entries, get_layout(statement), statement.unlisted_zero, no_side, no_side, no_side
        )

    def _convert_values(self, output: PairPrediction) -> LabelArrays:
        numbers = None if self.truth.numbers is None else output.value
        if not self.truth.classes:
            return LabelArrays(numbers)
        classes = tuple(map(_format_level, output.levels)) or self.truth.classes
        if output.probabilities is not None:
            probabilities = output.probabilities.T
        else:
            if len(classes) > 2 and {"logloss", "auc"} & set(self.statement.metrics):
                message = (
                    f"`logloss` and `auc` need probabilities, and this factor gives `{self.table_name}` only numbers"
                )
                raise ModelError(message, self.statement.span, "factor it `by lfl`, or score it by `rmse` or `error`")
            # Interpolate linearly between the two nearest levels.
            levels = np.arange(len(classes)) if output.levels else np.array(classes, float)
            probabilities = np.array([np.interp(output.value, levels, one_hot) for one_hot in np.eye(len(levels))])
        indicators = np.arange(len(classes))[:, None] == probabilities.argmax(axis=0)
        return LabelArrays(numbers, classes, indicators.astype(np.float32), probabilities)

    def get_id_columns(self, samples: Ints) -> dict[str, Any]:
        links = self.links
        return {
            links.statement.first: arrow_utils.take(links.main.texts, self.first_rows[samples]),
            links.statement.second: arrow_utils.take(links.other_ids, self.second_rows[samples]),
        }

    def has_same_truth(self, other: EvaluationTask) -> bool:
        """Compare ids and not row indices, which differ in a model with a table of side information."""
        if not isinstance(other, PairEvaluationTask) or self.truth.is_exclusive != other.truth.is_exclusive:
            return False
        listings, other_listings = np.arange(len(self.links)), np.arange(len(other.links))
        id_columns = zip(self.links.get_id_texts(listings), other.links.get_id_texts(other_listings), strict=True)
        has_same_ids = all(pa.Array.equals(*columns) for columns in id_columns)
        return has_same_ids and self.truth.take(listings).is_close_to(other.truth.take(other_listings))

    def align_with(self, reference: PairEvaluationTask) -> PairEvaluationTask:
        """Also take the negative samples of `reference`."""
        listing_count = len(self.links)
        negative_ids = reference.get_id_columns(np.arange(listing_count, len(reference.first_rows))).values()
        table_ids = self.links.main.texts, self.links.other_ids
        first_rows, second_rows = (
            np.append(rows[:listing_count], arrow_utils.to_ints(pc.index_in(ids, all_ids)))
            for rows, ids, all_ids in zip((self.first_rows, self.second_rows), negative_ids, table_ids, strict=True)
        )
        aligned = super().align_with(reference)
        top = (reference if _get_list_metrics(reference.statement) else self).statement.top
        return replace(
            aligned,
            statement=replace(aligned.statement, top=top),
            truth=reference.truth if reference.truth.classes else self.truth,
            is_scored=reference.is_scored,
            first_rows=first_rows,
            second_rows=second_rows,
        )


def _get_list_metrics(statement: typed_ast.EvaluateStatement) -> list[str]:
    return [metric for metric in statement.metrics if metric in LIST_METRICS]


def _format_level(level: float | str) -> str:
    return level if isinstance(level, str) else repr(float(level) + 0.0).removesuffix(".0")


def _read_truth(column: Column, needs_classes: bool) -> LabelArrays:
    numbers = None if column.kind == "text" else column.values
    if not (needs_classes or column.labels):
        return LabelArrays(numbers)
    levels = np.arange(len(column.labels)) if column.labels else np.unique(column.values[column.filled])
    if len(levels) > MAX_TEXT_LEVELS:
        message = f"`{column.name}` has {len(levels):,} different values, too many to score as classes"
        raise DataError(message, hint="score numbers by `rmse` or `mae`, or merge the rare texts")
    indicators = (levels[:, None] == column.values).astype(np.float32)
    return LabelArrays(numbers, tuple(column.labels) or tuple(map(_format_level, levels.tolist())), indicators)


def _encode_pairs(links: PairList, ignore_direction: bool) -> Ints:
    """Return each listing's pair as one integer. A listing with an unseen id gets a unique negative one."""
    first, second = links.first.astype(np.int64), links.second.astype(np.int64)
    if ignore_direction:
        first, second = np.minimum(first, second), np.maximum(first, second)
    return np.where((first < 0) | (second < 0), -1 - np.arange(len(links)), first * links.shape[1] + second)


def _find_representatives(keys: Ints, is_scored: Bools) -> Ints:
    """Return, for each listing, the first scored listing with the same key, or itself if there is none."""
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    first_listings = np.full(len(unique_keys), len(keys))
    np.minimum.at(first_listings, key_indices[is_scored], np.flatnonzero(is_scored))
    return np.where(first_listings[key_indices] < len(keys), first_listings[key_indices], np.arange(len(keys)))


def _sample_negatives(links: PairList, keys: Ints, rng: np.random.Generator) -> tuple[Observations, Ints]:
    """Return up to as many unlisted pairs as there are listed ones, and for each a listing to take its fold from."""
    unique_keys, listings = np.unique(keys, return_index=True)
    first, second = np.divmod(unique_keys[unique_keys >= 0], links.shape[1])
    layout, no_side = get_layout(links.statement), np.zeros((0, 0))
    positives = Observations(links.shape, first, second, np.ones(len(first)), layout, True, no_side, no_side, no_side)
    negatives = positives.sample_negatives(round(1.1 * len(listings)) + 100, rng)  # the sample size is approximate
    negatives = negatives.take(rng.permutation(len(negatives))[: len(listings)])
    return negatives, rng.permutation(listings)[: len(negatives)]


def _convert_link_scores(output: PairPrediction, factor: FittedFactor) -> LabelArrays:
    """Rescale link probabilities to a prior of one half, which is the rate among the scored pairs."""
    assert factor.observations is not None
    if output.probabilities is None:
        scores = output.value / factor.model.value_encoder.scale
    else:
        scores = output.probabilities @ np.not_equal(output.levels, 0)
    odds_ratio = max(factor.observations.cell_count - len(factor.observations), 1) / len(factor.observations)
    clipped = scores.clip(0, 1).astype(float)
    # Scores outside [0, 1] keep their order, which matters to `auc`.
    rescaled: Floats = (odds_ratio * clipped / (odds_ratio * clipped + 1 - clipped) + (scores - clipped))[None]
    return LabelArrays(output.value, _LINK_CLASSES, (rescaled > 0.5).astype(np.float32), rescaled, is_exclusive=False)
