"""The games of query items, against training items whose strengths are frozen."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.check import find_columns_read
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel, ComparisonFit, RowBound
from pohlang.comparisons.estimation import NEWTON_ITERATION_LIMIT
from pohlang.comparisons.games import GameCounts, aggregate_games
from pohlang.comparisons.likelihood import expand_likelihood
from pohlang.compile.comparison_predictor import STRENGTH_SCALER
from pohlang.compile.lower_bounds import lower_row_bound
from pohlang.data import Dataset, PairList
from pohlang.data.conditions import apply_filter
from pohlang.data.game_results import UNKNOWN_OUTCOME, GameResults, read_game_results
from pohlang.data.ids import RowIds
from pohlang.data.joining import JoinKey
from pohlang.data.table_view import TableView
from pohlang.errors import ConvergenceError, DataError, PohWarning
from pohlang.inference.definition import ModelDefinition
from pohlang.inference.fitted_comparison import FittedComparison
from pohlang.inference.listings import build_id_index, find_ids
from pohlang.numerics.types import Floats, Ints
from pohlang.results.interval_columns import get_interval_column_names
from pohlang.results.solved_comparison import build_outcome_table
from pohlang.tables import Table, find_name
from pohlang.tables.names import quote_cell

_PINNING_FACTOR = 1e12  # times the prior's weight: holds a training item at its fitted strength
_STEP_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class QueryGames:
    """Item indices are concatenated: the training items, then the query rows. An unknown id has index -1."""

    comparison: FittedComparison
    pairs: PairList
    results: GameResults
    training_indices: Ints  # for each query row, the training item with its id, or -1
    query: Dataset
    games: GameCounts  # those between a new item and a training item
    warnings: list[PohWarning]

    @classmethod
    def from_table(
        cls, fit: ComparisonFit, comparison: FittedComparison, table: Table, query: Dataset, has_free_part: bool
    ) -> QueryGames:
        """`table` may lack the columns of the results, and then lists only pairs to predict."""
        model, offset = query.main.rows.model, len(comparison.ids)
        statement, training_ids = model.pairs[fit.pairs], build_id_index(comparison.ids, model)
        training_indices = np.full(len(query), -1)
        if query.main.column is not None:
            training_indices = training_ids.find_rows(query.ids)
        elif len(table) or _reads_only_ids(model):
            id_column = model.tables[MAIN_TABLE].id if MAIN_TABLE in model.tables else statement.first
            pair_columns = f"`{statement.first}` and `{statement.second}`"
            message = f"the new rows have no ids, and `{fit.pairs}` identifies its items by them"
            raise DataError(message, hint=f"add the column `{id_column}`, or list pairings in {pair_columns}")
        outcome_columns = find_columns_read(filter(None, (fit.win, fit.draw)), model)
        has_results = not outcome_columns or any(find_name(column.name, table.names) for column in outcome_columns)
        required_columns = find_columns_read([fit, statement], model) if has_results and len(table) else ()
        for name in sorted(column.name for column in required_columns if not find_name(column.name, table.names)):
            raise DataError(f"{table.origin} has no column `{name}`, which the fit reads", hint="add that column")
        rows = TableView(fit.pairs, table, model)
        rows = apply_filter(rows, statement.where) if has_results and len(table) else rows
        first, second = (
            _find_item_indices(JoinKey.from_column(rows, column), training_ids, query.main)
            for column in (statement.first, statement.second)
        )
        pairs = PairList(statement, rows, first, second, training_ids, training_ids)
        results = GameResults(np.full(len(pairs), UNKNOWN_OUTCOME), None)
        if has_results and len(pairs):
            results = read_game_results(fit, pairs)
        is_used = results.is_fitted & (np.minimum(first, second) >= 0) & ((first < offset) != (second < offset))
        is_used &= has_free_part
        warnings = [*table.warnings]
        if unused_count := np.count_nonzero(results.is_fitted & ~is_used):
            reason = "are not between a new item and a training item" if has_free_part else "need a free part"
            message = f"{unused_count:,} of the results in {table.origin} {reason}, and are ignored"
            warnings.append(PohWarning(message, hint="to use them, add them to the games and solve the model again"))
        weights = None if results.weights is None else results.weights[is_used]
        games = aggregate_games(
            first[is_used], second[is_used], results.outcomes[is_used], offset + len(query), weights
        )
        return cls(comparison, pairs, results, training_indices, query, games, warnings)

    @cached_property
    def _is_training_item(self) -> np.ndarray:
        return self.training_indices >= 0

    def _expand_likelihood(self, strengths: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the curvature of each query row's games at its entry of `strengths`."""
        model, offset = self.comparison.outcome_model, len(self.comparison.ids)
        expansion = expand_likelihood(
            self.games, np.append(model.strengths, strengths), model.advantage, model.threshold
        )
        return expansion.gradient[offset:], expansion.compute_hessian_diagonal()[offset:]

    def approximate_loss(self, trend: Floats) -> tuple[Floats, Floats]:
        """Return the weights and labels of a squared loss that replaces each query row's games.

        It is their second-order expansion at the posterior mode, so the mode is exact without soft rules and `smooth`.
        """
        comparison, strengths = self.comparison, trend.copy()
        lower, upper = np.full((2, len(trend)), [[-np.inf], [np.inf]])
        for _ in range(NEWTON_ITERATION_LIMIT):
            gradient, curvatures = self._expand_likelihood(strengths)
            slopes = gradient + (strengths - trend) / comparison.prior_variance
            steps = (-slopes / (curvatures + 1 / comparison.prior_variance)).clip(-2, 2)
            if not abs(steps).max(initial=0) > _STEP_TOLERANCE:
                break
            lower, upper = np.where(slopes < 0, strengths, lower), np.where(slopes > 0, strengths, upper)
            strengths = strengths + steps
            # Bisect where a step leaves the bracket of the mode.
            is_outside = ((strengths <= lower) | (strengths >= upper)) & (abs(steps) > _STEP_TOLERANCE)
            strengths[is_outside] = (lower[is_outside] + upper[is_outside]) / 2
        else:
            raise ConvergenceError(f"the new items' strengths did not converge in {NEWTON_ITERATION_LIMIT} iterations")
        weights = comparison.game_weight * curvatures / 2
        labels = strengths - np.divide(gradient, curvatures, out=np.zeros(len(trend)), where=curvatures > 0)
        weights[self._is_training_item] = _PINNING_FACTOR * comparison.prior_weight
        fitted_strengths = comparison.outcome_model.strengths[self.training_indices]
        return weights, np.where(self._is_training_item, fitted_strengths, labels)

    def build_interval_columns(self, name: str, strengths: Floats, level: float) -> dict[str, Floats]:
        """A new item's variance is that of its prior and its own games, with its opponents' strengths fixed."""
        comparison, indices = self.comparison, self.training_indices
        curvatures = self._expand_likelihood(np.nan_to_num(strengths))[1]
        new_errors = (comparison.new_item_error**-2 + curvatures) ** -0.5
        errors = np.where(self._is_training_item, comparison.standard_errors[indices], new_errors)
        means = strengths + self._is_training_item * comparison.mean_shifts[indices]
        radii = NormalDist().inv_cdf((1 + level) / 2) * errors
        lower, upper = means - radii, means + radii
        for bound in self.query.main.rows.model.targets[name].bounds:
            if isinstance(bound, RowBound):
                lowered = lower_row_bound(bound, name, STRENGTH_SCALER, self.query)
                lower, upper = np.maximum(lower, lowered.low), np.minimum(upper, lowered.high)
        limits = np.minimum(lower, strengths), np.maximum(upper, strengths)
        return dict(zip(get_interval_column_names(name, level), limits, strict=True))

    def predict_pairings(self, strengths: Floats) -> tuple[pa.Table, list[PohWarning]]:
        """Predict the listings without a result, given the query rows' `strengths`."""
        pairs, listings = self.pairs, np.flatnonzero(self.results.outcomes == UNKNOWN_OUTCOME)
        if not len(listings):
            hint = "list the pairs to predict with the cells that `win` reads empty"
            raise DataError(f"{pairs.rows.table.origin} has no pair with an unknown outcome to predict", hint=hint)
        return _predict_listings(self.comparison, pairs, listings, strengths)


def _reads_only_ids(model: CheckedModel) -> bool:
    return all(column.table != MAIN_TABLE for column in find_columns_read(model.targets.values(), model))


def _find_item_indices(key: JoinKey, training_ids: RowIds, query_ids: RowIds) -> Ints:
    if query_ids.column is None:
        return find_ids(key, training_ids)[0]
    training_rows, query_rows = find_ids(key, training_ids, query_ids)
    return np.where((training_rows < 0) & (query_rows >= 0), len(training_ids.rows) + query_rows, training_rows)


def _predict_listings(
    comparison: FittedComparison, pairs: PairList, listings: Ints, new_strengths: Floats
) -> tuple[pa.Table, list[PohWarning]]:
    first, second, ids, warnings = pairs.first[listings], pairs.second[listings], pairs.get_id_texts(listings), []
    if len(unknown := np.flatnonzero((first < 0) | (second < 0))):
        example = quote_cell(ids[int(first[unknown[0]] >= 0)][int(unknown[0])].as_py())
        message = f"{len(unknown):,} of the {len(listings):,} pairs have an id that the fit lacks, such as {example}"
        name = pairs.statement.name
        hint = f"to use its columns or its games, run: poh predict FIT ITEMS --data {name}=FILE --pairs {name}"
        location = pairs.rows.get_location(int(listings[unknown[0]]))
        warnings.append(PohWarning(f"{message}; it gets the mean strength", location, hint))
    probabilities = comparison.outcome_model.predict_pairings(first, second, new_strengths)
    return build_outcome_table(pairs.statement, ids, probabilities), warnings


def read_games_table(definition: ModelDefinition, pairs_name: str, source: Any) -> Table:
    """Read the path or frame `source`, or return a table without rows if it is None."""
    statement = definition.checked.pairs[pairs_name]
    columns = [statement.first, statement.second]
    source = {column: [] for column in columns} if source is None else source
    return definition.read_input(pairs_name, source, columns, keep_all_rows=False)


def predict_all_pairings(
    comparison: FittedComparison, definition: ModelDefinition, pairs_name: str, table: Table
) -> tuple[pa.Table, list[PohWarning]]:
    """Predict every listing of `table` from the training items' strengths, whether or not it has a result."""
    model = definition.checked
    statement, rows, ids = (
        model.pairs[pairs_name],
        TableView(pairs_name, table, model),
        build_id_index(comparison.ids, model),
    )
    first, second = (find_ids(key, ids)[0] for key in JoinKey.from_columns(rows, [statement.first, statement.second]))
    pairs = PairList(statement, rows, first, second, ids, ids)
    output_table, warnings = _predict_listings(comparison, pairs, np.arange(len(pairs)), np.empty(0))
    return output_table, [*table.warnings, *warnings]
