"""The games that matter most to one item's strength."""

from dataclasses import dataclass

import numpy as np

from pohlang.comparisons.games import DRAW, LOSS, WIN
from pohlang.comparisons.posterior import compute_game_influences, find_influential_games
from pohlang.data import Dataset
from pohlang.results.solved_comparison import OUTCOME_NAMES, SolvedComparison

_MAX_GAME_COUNT = 8
_MIN_INFLUENCE = 1e-9


@dataclass(frozen=True)
class InfluentialGame:
    line: int  # in the pairs file, or the row of a frame
    first: str
    second: str
    outcome: str  # for the first item
    probability: float  # of that outcome
    influence: float  # the explained strength minus its value without this game, to first order


@dataclass(frozen=True)
class GameRecord:
    """One item's results, as counts of lines, and the most influential of all games."""

    wins: int
    draws: int
    losses: int
    influential: tuple[InfluentialGame, ...]


def build_game_record(solved: SolvedComparison, dataset: Dataset, row: int) -> GameRecord:
    lowered = solved.lowered
    pairs, results = dataset.get_pairs(lowered.statement.pairs), lowered.results
    listings = np.flatnonzero(results.is_fitted)
    first, second, outcomes = pairs.first[listings], pairs.second[listings], results.outcomes[listings]
    weights = None if results.weights is None else results.weights[listings]
    influences = compute_game_influences(lowered.estimate, row, first, second, outcomes, weights)
    largest = find_influential_games(influences, _MAX_GAME_COUNT)
    largest = largest[abs(influences[largest]) > _MIN_INFLUENCE]
    probabilities = solved.outcome_model.predict_pairings(first[largest], second[largest])
    games = tuple(
        InfluentialGame(
            pairs.get_location(int(listings[game])).line,
            dataset.get_id(first[game]),
            dataset.get_id(second[game]),
            OUTCOME_NAMES[outcomes[game]],
            float(game_probabilities[outcomes[game]]),
            float(influences[game]),
        )
        for game, game_probabilities in zip(largest, probabilities, strict=True)
    )
    counts = solved.count_outcomes(dataset)[row]
    return GameRecord(int(counts[WIN]), int(counts[DRAW]), int(counts[LOSS]), games)
