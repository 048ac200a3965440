"""Reads the outcome and the weight of each listing of a `pairs` that is fitted `as comparison`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pohlang.check import walk
from pohlang.check.typed_ast import ColumnRef, ComparisonFit
from pohlang.comparisons.games import DRAW, LOSS, WIN
from pohlang.data.conditions import evaluate_condition
from pohlang.data.pair_list import PairList
from pohlang.errors import DataError, PohWarning
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables.names import quote_cell

UNKNOWN_OUTCOME = -1  # of a pair to predict
MAX_GAME_WEIGHT = 1e12


@dataclass(frozen=True, eq=False)
class GameResults:
    """One entry for each listing."""

    outcomes: Ints
    weights: Floats | None

    @property
    def is_fitted(self) -> Bools:
        is_known = self.outcomes != UNKNOWN_OUTCOME
        return is_known if self.weights is None else is_known & (self.weights > 0)


def read_game_results(fit: ComparisonFit, pairs: PairList) -> GameResults:
    is_draw, is_decisive = np.zeros(len(pairs), bool), np.ones(len(pairs), bool)
    if fit.draw is not None:
        is_draw, is_decisive = evaluate_condition(pairs.rows, fit.draw)
    is_win, is_loss = is_decisive, np.zeros(len(pairs), bool)
    if fit.win is not None:
        is_win, is_not_win = evaluate_condition(pairs.rows, fit.win)
        is_loss = is_not_win & is_decisive
    hint = "make the conditions exclusive, as in `win a > b draw a = b`"
    _reject_listings(is_win & is_draw, pairs, "satisfies both `win` and `draw`", hint)
    outcomes = np.full(len(pairs), UNKNOWN_OUTCOME, np.int8)
    for outcome, mask in ((WIN, is_win), (DRAW, is_draw), (LOSS, is_loss)):
        outcomes += mask.view(np.int8) * np.int8(outcome - UNKNOWN_OUTCOME)
    outcomes[~pairs.known] = UNKNOWN_OUTCOME
    is_known, weights = outcomes != UNKNOWN_OUTCOME, None
    if fit.game_weights is not None:
        weights = pairs.rows.evaluate(fit.game_weights).values
        hint = f"a game's weight is from 0 to {MAX_GAME_WEIGHT:g}; 0 leaves the game out"
        _reject_listings(is_known & np.isnan(weights), pairs, "has a result but an empty weight", hint)
        is_out_of_range = (weights < 0) | (weights > MAX_GAME_WEIGHT)
        _reject_listings(is_known & is_out_of_range, pairs, "has a weight out of range", hint)
    results = GameResults(outcomes, weights)
    is_fitted = results.is_fitted
    if (is_self_pair := is_fitted & (pairs.first == pairs.second) & (pairs.first >= 0)).any():
        statement, item = pairs.statement, pairs.get_id_texts(np.flatnonzero(is_self_pair)[:1])[0][0].as_py()
        hint = f"correct it, or add `where {statement.first} != {statement.second}` to the pairs"
        _reject_listings(is_self_pair, pairs, f"compares {quote_cell(item)} with itself", hint)
    return results


def validate_game_results(fit: ComparisonFit, pairs: PairList) -> Iterator[PohWarning]:
    """Raise `DataError` for an invalid listing, and warn if the fit ignores the `value` of the pairs."""
    if not read_game_results(fit, pairs).is_fitted.any():
        message = f"no line of `{fit.pairs}` has a known outcome" + " and a positive weight" * bool(fit.game_weights)
        raise DataError(message, fit.span, "fill in the cells that `win` and `draw` read")
    if (value := pairs.statement.value) and ColumnRef(value, fit.pairs) not in walk(fit):
        message = f"the comparison does not read `{value}`, the value of `{fit.pairs}`"
        yield PohWarning(message, fit.span, f"add `weight {value}` if it counts games, or read it in `win`")


def _reject_listings(is_invalid: Bools, pairs: PairList, predicate: str, hint: str) -> None:
    if is_invalid.any():
        listing, count = int(is_invalid.argmax()), int(is_invalid.sum())
        message = f"{pairs.rows.describe_row(listing)} {predicate}" + f" ({count:,} such lines)" * (count > 1)
        raise DataError(message, pairs.get_location(listing), hint)
