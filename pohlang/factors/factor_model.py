"""A trained factor model: latent features, predictions for pairs, and features for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pohlang.errors import DataError, LimitError, ModelError, PohWarning, UsageError
from pohlang.factors.base import FoldIn, PairScorer
from pohlang.factors.encoding import PairValueEncoder, SideInformationEncoder
from pohlang.factors.list_scoring import fit_list_scorer
from pohlang.factors.method import FactorMethod, normalize_rows
from pohlang.factors.observations import MatrixLayout, Observations
from pohlang.factors.top_lists import ListBuilder, RowScorer
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.blas import single_threaded_blas
from pohlang.runtime.progress import track_progress
from pohlang.tables import Column

MAX_SCORED_PAIRS = 20_000_000_000  # rows times columns in `find_top_pairs`
MAX_RETURNED_PAIRS = 100_000_000


class PairPrediction(NamedTuple):
    """`value` is encoded like the value column: a number, an index in `levels` for text, or a link's score.

    `probabilities` has one column per level, if the model provides them.
    """

    value: Floats
    probabilities: Floats | None
    levels: tuple[float, ...] | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class FactorModel:
    """The parameters and encoders that prediction needs."""

    method: FactorMethod
    layout: MatrixLayout
    is_implicit_feedback: bool
    scorer: PairScorer
    fold_in: FoldIn
    value_encoder: PairValueEncoder
    row_side_encoder: SideInformationEncoder
    pair_side_encoder: SideInformationEncoder
    min_norm: float | None  # if latent rows are normalized, the norm below which they become 0
    joint_weights: Floats | None


@dataclass(frozen=True, eq=False)
class FittedFactor:
    """A trained factor. One loaded from a saved fit has no `observations`, so it cannot find top pairs."""

    model: FactorModel
    summary: Mapping[str, Any]
    latent: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    warnings: Sequence[PohWarning] = ()
    observations: Observations | None = None
    file_pair_side: Floats | None = None  # the side information of every line of the pairs file
    has_values: bool = False

    @property
    def objective(self) -> float:
        return float(self.summary["objective"])

    @property
    def joint_weights(self) -> Floats:
        """The label weights, of shape (k + 1, output_count), with the intercept last."""
        if self.model.joint_weights is None:
            raise ModelError("this factor was not trained `joint` with any labels")
        return self.model.joint_weights

    def predict(self, first: Ints, second: Ints, pair_indices: Ints | Bools | None = None) -> PairPrediction:
        """Predict the pairs (first[k], second[k]), where index -1 is an id unseen in training.

        `pair_indices` locates the pairs in their file, counting hidden ones. If it is None, the pair side information
        is at its mean.
        """
        model = self.model
        first, second = np.ascontiguousarray(first, np.int32), np.ascontiguousarray(second, np.int32)
        for indices, parameters in ((first, model.scorer.rows), (second, model.scorer.columns)):
            if len(indices) != len(first) or ((indices < -1) | (indices >= len(parameters) - 1)).any():
                raise UsageError("each pair needs two indices, each of a known id or -1")
        side = model.pair_side_encoder.transform((), len(first))
        if pair_indices is not None and self.file_pair_side is not None:
            side = self.file_pair_side[pair_indices]
        with single_threaded_blas():
            outputs = model.scorer(first, second, side)
            if model.layout == "undirected":
                outputs = (outputs + model.scorer(second, first, side)) / 2
            return self._decode_outputs(outputs)

    def _decode_outputs(self, outputs: Floats) -> PairPrediction:
        method, encoder = self.model.method, self.model.value_encoder
        labels = tuple(encoder.labels)
        if method.name == "lfl":
            levels = method.levels
            value = (
                method.compute_expected_values(outputs)
                if method.is_ordinal and not labels
                else levels[outputs.argmax(axis=1)]
            )
            return PairPrediction(value, outputs, labels or tuple(levels.tolist()))
        value = encoder.decode(outputs[:, 0])
        value = np.clip(value, min(encoder.value_range), max(encoder.value_range)) if encoder.value_range else value
        probabilities = np.column_stack([1 - value, value]) if len(labels) == 2 else None
        return PairPrediction(np.round(value) if labels else value, probabilities, labels)

    @cached_property
    def list_scorer(self) -> RowScorer:
        """The score that ranks top-K lists. With values, the first access trains the co-occurrence model."""
        model, observations = self.model, self._require_observations()

        def compute_expected_values(rows: Ints) -> Floats:
            return model.method.score_rows(model.scorer, rows, model.layout == "undirected")

        if not self.has_values:
            return compute_expected_values
        with single_threaded_blas():
            compute_scores = fit_list_scorer(observations, model.method.seed)
        return lambda rows: compute_scores(rows, compute_expected_values(rows))

    def _require_observations(self) -> Observations:
        if self.observations is None:
            raise UsageError("a saved fit does not hold the listed pairs, so it cannot tell which are unlisted")
        return self.observations

    def check_list_size(self, length: int) -> None:
        row_count, column_count = self._require_observations().shape
        length = min(length, column_count)
        if row_count * column_count > MAX_SCORED_PAIRS or row_count * length > MAX_RETURNED_PAIRS:
            message = f"the best {length:,} of {column_count:,} pairs for each of {row_count:,} rows is past the limits"
            limits = f"{MAX_SCORED_PAIRS:,} pairs scored and {MAX_RETURNED_PAIRS:,} written"
            raise LimitError(f"{message} of {limits}", hint="list the pairs to predict, with an empty value")

    def find_top_pairs(self, count: int) -> tuple[Ints, Ints]:
        """Return (first, second) of each row's `count` unobserved pairs of highest list score, best first."""
        observations = self._require_observations()
        if count < 1:
            raise UsageError(f"the number of best pairs for each row must be at least 1, not {count}")
        self.check_list_size(count)
        score_rows, rows = self.list_scorer, np.arange(observations.shape[0])
        with single_threaded_blas(), track_progress("Ranking pairs") as report_progress:
            return ListBuilder(observations).find_top_pairs(score_rows, rows, count, report_progress)

    def infer_latent_features(
        self,
        row_count: int,
        first: Ints,
        second: Ints,
        value: Column | None = None,
        row_side: Sequence[Column] = (),
        pair_side: Sequence[Column] = (),
        incoming: Bools | None = None,
    ) -> Floats:
        """Return latent features for `row_count` new rows, with the column parameters frozen.

        `first` indexes the new rows and `second` the training columns, which in a graph are its rows. An observation
        with index -1 or an empty value is skipped. In a directed graph, `incoming` marks the links from `second` to
        `first`. The side columns are in the order of the statement's `side`.
        """
        model, column_count = self.model, len(self.model.scorer.columns) - 1
        if (first >= row_count).any() or (second >= column_count).any():
            raise UsageError("a listing names a row or a column that is not there")
        values = np.ones(len(first)) if value is None else model.value_encoder.encode(value)
        sides = (
            model.row_side_encoder.transform(row_side, row_count),
            np.zeros((column_count, 0)),
            model.pair_side_encoder.transform(pair_side, len(first)),
        )
        observations = Observations(
            (row_count, column_count),
            first.astype(np.int32),
            second.astype(np.int32),
            values,
            "bipartite",
            model.is_implicit_feedback,
            *sides,
        )
        is_known = (first >= 0) & (second >= 0) & ~np.isnan(values)
        if model.method.transform != "adjacency" and (values[is_known] < 0).any():
            raise DataError(
                f"`transform {model.method.transform}` needs values of at least 0, but a new one is negative"
            )
        incoming = np.zeros(len(first), bool) if incoming is None else incoming
        view_masks = [is_known & ~incoming, is_known & incoming] if model.layout == "directed" else [is_known]
        with single_threaded_blas():
            latent = model.fold_in(
                [observations.take(view_mask).deduplicate(value is not None) for view_mask in view_masks]
            )
        return latent if model.min_norm is None else normalize_rows(latent, model.min_norm)
