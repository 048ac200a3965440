"""A `pairs` file as row indices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pohlang.check.typed_ast import PairsStatement
from pohlang.data.ids import RowIds
from pohlang.data.table_view import TableView
from pohlang.errors import DataError, PohWarning, Span
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables import Column


@dataclass(frozen=True, eq=False)
class PairList:
    """One entry for each listing, not mirrored. A row index of -1, an unknown id, occurs only in pairs to predict."""

    statement: PairsStatement
    rows: TableView  # the rows of the pairs file
    first: Ints
    second: Ints
    main: RowIds
    other: RowIds

    def __len__(self) -> int:
        return len(self.first)

    @property
    def value(self) -> Column | None:
        """The value column, which is empty for a pair to predict."""
        return self.rows.get_column(self.statement.value) if self.statement.value else None

    @property
    def known(self) -> Bools:
        """The mask of observed listings, as opposed to pairs to predict."""
        value = self.value
        return np.ones(len(self), np.bool_) if value is None else value.filled

    @property
    def other_ids(self) -> pa.Array:
        return self.other.texts

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.main.rows), len(self.other.rows)

    def get_id_texts(self, listings: Ints) -> tuple[pa.Array, pa.Array]:
        """Return both ids of `listings` as the file spells them, including unknown ids."""
        return self.rows.get_strings(self.statement.first, listings), self.rows.get_strings(
            self.statement.second, listings
        )

    def get_location(self, listing: int) -> Span:
        return self.rows.get_location(listing, self.statement.value or self.statement.first)

    def drop_listings(self, listings: Bools) -> PairList:
        return replace(
            self,
            rows=self.rows.select_visible_rows(~listings),
            first=self.first[~listings],
            second=self.second[~listings],
        )

    def get_weighted_edges(self) -> tuple[Ints, Ints, Floats]:
        """Return the known listings as (i, j, weight). The weights of duplicate listings are summed.

        If `undirected`, each pair appears once in each direction, with the larger of the two directions' sums.
        """
        if self.statement.undirected:
            low, high, upward, downward = self._weights_by_direction
            weights, off_diagonal = np.maximum(upward, downward), low != high
            return (
                np.append(low, high[off_diagonal]),
                np.append(high, low[off_diagonal]),
                np.append(weights, weights[off_diagonal]),
            )
        return self._get_known_edges()

    def get_unmirrored_edges(self) -> tuple[Ints, Ints, Floats]:
        """Like `get_weighted_edges`, but an undirected pair appears once, with the sum of its two weights."""
        if not self.statement.undirected:
            return self._get_known_edges()
        low, high, upward, downward = self._weights_by_direction
        return low, high, np.maximum(upward, downward) * (1 + (low != high))

    def check_weights(self) -> None:
        value = self.value
        if value is not None and (negative := value.values < 0).any():
            listing = int(negative.argmax())
            message = (
                f"{self.rows.describe_row(listing)} gives `{self.statement.name}` the value {value.values[listing]:g}, "
                "but here its values are weights, which cannot be negative"
            )
            raise DataError(
                message, self.get_location(listing), f"correct it, or add `where {value.name} >= 0` to the pairs"
            )

    def warn_of_asymmetry(self) -> PohWarning | None:
        """Return a warning if an undirected pair is listed in both directions with different weights."""
        if not (self.statement.undirected and self.statement.value):
            return None
        low, high, upward, downward = self._weights_by_direction
        for pair in np.flatnonzero((upward != downward) & (upward > 0) & (downward > 0))[:1]:
            forward_listing, backward_listing = (
                int(((self.first == i) & (self.second == j)).argmax())
                for i, j in ((low[pair], high[pair]), (high[pair], low[pair]))
            )
            message = (
                f"{self.rows.describe_row(forward_listing)} and {self.rows.describe_row(backward_listing)} "
                "give one undirected pair different values"
            )
            return PohWarning(
                f"{message}; the larger is used", self.get_location(backward_listing), "list each pair once"
            )
        return None

    def _get_known_edges(self) -> tuple[Ints, Ints, Floats]:
        self.check_weights()
        known, value = self.known, self.value
        weights = np.ones(len(self)) if value is None else value.values[known]
        return self.first[known], self.second[known], weights

    @cached_property
    def _weights_by_direction(self) -> tuple[Ints, Ints, Floats, Floats]:
        """Each pair's lower and higher row index, and its weights in the forward and backward directions."""
        i, j, weights = self._get_known_edges()
        node_count = max(self.shape)
        codes, sums = sum_by_code(
            (np.minimum(i, j).astype(np.int64) * node_count + np.maximum(i, j)) * 2 + (i > j), weights
        )
        is_first = np.diff(codes >> 1, prepend=-1) != 0
        low, high = np.divmod(codes[is_first] >> 1, node_count)
        directed_weights = np.zeros((2, len(low)))
        directed_weights[codes & 1, np.cumsum(is_first) - 1] = sums
        return low.astype(np.int32), high.astype(np.int32), directed_weights[0], directed_weights[1]


def sum_by_code(codes: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Return the distinct `codes` in ascending order, and the sum of `weights` for each."""
    # equal weights need only a sort, which is several times faster
    if len(weights) and weights.min() == weights.max():
        unique_codes, counts = np.unique(codes, return_counts=True)
        return unique_codes, counts * weights[0]
    unique_codes, inverse = np.unique(codes, return_inverse=True)
    return unique_codes, np.bincount(inverse, weights, len(unique_codes)).astype(np.float64)
