"""Games aggregated by ordered pair of items, and the graph that they form."""

from dataclasses import dataclass

import numpy as np

from pohlang.errors import DataError
from pohlang.numerics.types import Floats, Ints

WIN, DRAW, LOSS = 0, 1, 2  # outcome codes, for the first item of a pair


@dataclass(frozen=True, eq=False)
class GameCounts:
    """The total weight of each outcome for each distinct ordered pair."""

    item_count: int
    first: Ints
    second: Ints
    wins: Floats
    draws: Floats
    losses: Floats

    def compute_differences(self, values: Floats) -> Floats:
        """For each pair, the first item's value minus the second's."""
        return values[self.first] - values[self.second]

    def sum_signed(self, pair_values: Floats) -> Floats:
        """The transpose of `compute_differences`."""
        return self._sum_by_item(self.first, pair_values) - self._sum_by_item(self.second, pair_values)

    def sum_unsigned(self, pair_values: Floats) -> Floats:
        """For each item, the sum over the pairs that contain it."""
        return self._sum_by_item(self.first, pair_values) + self._sum_by_item(self.second, pair_values)

    def _sum_by_item(self, items: Ints, pair_values: Floats) -> Floats:
        return np.bincount(items, pair_values, self.item_count).astype(float, copy=False)


def aggregate_games(
    first: Ints, second: Ints, outcomes: Ints, item_count: int, weights: Floats | None = None
) -> GameCounts:
    """Sum the games by ordered pair. `first` and `second` hold item indices, and `outcomes` holds outcome codes."""
    for name, codes, limit in (("first", first, item_count), ("second", second, item_count), ("outcomes", outcomes, 3)):
        if len(codes) != len(first) or (len(codes) and not 0 <= codes.min() <= codes.max() < limit):
            raise ValueError(f"`{name}` must hold {len(first)} integers from 0 to {limit - 1}")
    if (is_self_pair := first == second).any():
        raise DataError(
            f"comparison {is_self_pair.argmax() + 1} has the same item on both sides",
            hint="remove that comparison, or correct one of its items",
        )
    if weights is not None and not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        index = is_valid.argmin()
        raise DataError(
            f"comparison {index + 1} has weight {weights[index]:g}", hint="a weight must be finite and at least 0"
        )
    keys = first.astype(np.int64) * item_count + second
    if item_count**2 <= len(keys):  # a table of all pairs is no larger than the input, and needs no sort
        pair_keys, pair_indices = np.arange(item_count**2), keys
    else:
        pair_keys, pair_indices = np.unique(keys, return_inverse=True)
    totals = np.bincount(pair_indices * 3 + outcomes, weights, 3 * len(pair_keys)).reshape(-1, 3)
    has_games = totals.any(axis=1)
    pair_first, pair_second = np.divmod(pair_keys[has_games], item_count)
    wins, draws, losses = (totals[has_games, code].astype(float, copy=False) for code in (WIN, DRAW, LOSS))
    return GameCounts(item_count, pair_first, pair_second, wins, draws, losses)


def find_components(games: GameCounts) -> Ints:
    """Each item's connected component, numbered from 0 in item order. An item without games is its own component."""
    roots = np.arange(games.item_count)
    first, second = games.first, games.second
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(compressed := roots[roots], roots):
            roots = compressed
        first, second = roots[first], roots[second]
        is_unmerged = first != second
        first, second = first[is_unmerged], second[is_unmerged]
    return np.unique(roots, return_inverse=True)[1]


def has_finite_estimate(games: GameCounts) -> bool:
    """Whether the strengths are finite without a prior: every pair lies on a cycle of wins and draws."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    forward, backward = games.wins + games.draws > 0, games.losses + games.draws > 0
    sources = np.concatenate([games.first[forward], games.second[backward]])
    targets = np.concatenate([games.second[forward], games.first[backward]])
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(games.item_count, games.item_count))
    labels = connected_components(graph, connection="strong")[1]
    return not games.compute_differences(labels).any()
