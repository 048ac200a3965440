"""The observed entries of a matrix in COO form: the training data of every factor model."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Bools, Floats, Ints

type MatrixLayout = Literal["bipartite", "directed", "undirected"]


@dataclass(frozen=True, eq=False)
class Observations:
    """Entry k is `values[k]` at (first[k], second[k]). An undirected pair is stored once.

    `row_side`, `column_side` and `pair_side` hold side information for each row, column and observation.
    """

    shape: tuple[int, int]
    first: Ints
    second: Ints
    values: Floats
    layout: MatrixLayout
    is_implicit_feedback: bool  # an unobserved entry is 0, not missing
    row_side: Floats
    column_side: Floats
    pair_side: Floats

    def __len__(self) -> int:
        return len(self.first)

    @property
    def is_graph(self) -> bool:
        return self.layout != "bipartite"

    @property
    def cell_count(self) -> int:
        """The number of observable entries, which excludes a graph's diagonal."""
        row_count, column_count = self.shape
        return row_count * (column_count - self.is_graph) // (2 if self.layout == "undirected" else 1)

    def compute_keys(self) -> Ints:
        """Return each observation's row-major linear index."""
        return self.first.astype(np.int64) * self.shape[1] + self.second

    def take(self, selection: Ints | Bools) -> Observations:
        first, second, values = self.first[selection], self.second[selection], self.values[selection]
        side = (
            self.pair_side[selection]
            if self.pair_side.size
            else np.zeros((len(first), self.pair_side.shape[1]), np.float32)
        )
        return replace(self, first=first, second=second, values=values, pair_side=side)

    def select_rows(self, row_mask: Bools) -> Observations:
        """Return the submatrix of the rows in `row_mask`, renumbered."""
        selected = self.take(row_mask[self.first])
        first = (np.cumsum(row_mask, dtype=np.int32) - 1)[selected.first]
        return replace(
            selected, shape=(int(row_mask.sum()), self.shape[1]), first=first, row_side=self.row_side[row_mask]
        )

    def concatenate(self, other: Observations) -> Observations:
        first, second = np.append(self.first, other.first), np.append(self.second, other.second)
        values, side = np.append(self.values, other.values), np.vstack([self.pair_side, other.pair_side])
        return replace(self, first=first, second=second, values=values, pair_side=side)

    def transpose(self) -> Observations:
        swapped = replace(self, shape=self.shape[::-1], first=self.second, second=self.first)
        return replace(swapped, row_side=self.column_side, column_side=self.row_side)

    def symmetrize(self) -> Observations:
        """Return the same matrix with each undirected pair stored in both directions."""
        if self.layout != "undirected":
            return self
        return replace(self.concatenate(self.take(self.first != self.second).transpose()), layout="directed")

    def get_views(self) -> list[Observations]:
        """Return bipartite matrices of each row's data: for a directed graph, its out-links and its in-links."""
        views = [self, self.transpose()] if self.layout == "directed" else [self.symmetrize()]
        return [replace(view, layout="bipartite") for view in views]

    def deduplicate(self, has_values: bool) -> Observations:
        """Resolve pairs that occur more than once.

        With explicit feedback each occurrence is an observation, unless it only repeats an undirected pair. With
        implicit feedback the values are summed if `has_values`, else stay 1; undirected, the larger direction counts.
        """
        observations = self.sum_duplicates() if self.is_implicit_feedback and has_values else self
        if self.layout != "undirected":
            return observations._reduce_duplicates(np.maximum)[0] if self.is_implicit_feedback else observations
        observations = replace(
            observations,
            first=np.minimum(observations.first, observations.second),
            second=np.maximum(observations.first, observations.second),
        )
        if self.is_implicit_feedback:
            return observations._reduce_duplicates(np.maximum)[0]
        order = np.lexsort((observations.values, observations.compute_keys()))
        is_first = (np.diff(observations.compute_keys()[order], prepend=-1) != 0) | (
            np.diff(observations.values[order], prepend=0) != 0
        )
        return observations.take(order[is_first])

    def average_duplicates(self) -> Observations:
        """Return one observation per entry, with the mean of its values, in row-major order."""
        observations, counts = self._reduce_duplicates(np.add)
        return (
            observations
            if len(observations) == len(self)
            else replace(observations, values=observations.values / counts)
        )

    def sum_duplicates(self) -> Observations:
        return self._reduce_duplicates(np.add)[0]

    def _reduce_duplicates(self, combine: np.ufunc) -> tuple[Observations, Ints]:
        keys = self.compute_keys()
        if (keys[1:] > keys[:-1]).all():
            return self, np.ones(len(self), np.int8)
        if self.pair_side.size or np.ptp(self.values):
            order = argsort_int32(self.second)
            observations = self.take(order[argsort_int32(self.first[order])])
            keys = observations.compute_keys()
        else:  # unweighted edges differ only in their keys, and sorting those avoids a random gather
            keys.sort()
            first, second = np.divmod(keys, self.shape[1])
            observations = replace(self, first=first.astype(np.int32), second=second.astype(np.int32))
        is_first = np.append(True, keys[1:] != keys[:-1])
        if is_first.all():
            return observations, np.ones(len(self), np.int8)
        run_starts = np.flatnonzero(is_first)
        values = combine.reduceat(observations.values, run_starts)
        return replace(observations.take(is_first), values=values), np.diff(run_starts, append=len(self))

    def compute_row_indptr(self) -> Ints:
        """Return the CSR offsets that the observations have when sorted by row."""
        return sizes_to_indptr(np.bincount(self.first, minlength=self.shape[0]))

    def sample_negatives(self, count: int, rng: np.random.Generator) -> Observations:
        """Sample about `count` unobserved entries uniformly, as zeros; all of them if there are no more."""
        row_count, column_count = self.shape
        fraction = count / max(self.cell_count - len(self), 1)
        if fraction >= 1:
            keys = np.arange(row_count * column_count)
        else:
            keys = np.sort(
                rng.integers(row_count * column_count, size=round(-np.log1p(-fraction) * row_count * column_count))
            )
            keys = keys[np.diff(keys, prepend=-1) > 0]
        return self._build_zeros(keys)

    def sample_negatives_by_row(self, fraction: float) -> Observations:
        """Sample `fraction` of each row's unobserved entries, seeded only by that row's observations."""
        row_count, column_count = self.shape
        if fraction >= 1:
            return self._build_zeros(np.arange(row_count * column_count))
        seeds = np.zeros(row_count, np.uint64)
        np.add.at(seeds, self.first, splitmix64(self.second.astype(np.uint64) + 1))
        counters = np.arange(max(round(-np.log1p(-fraction) * column_count), 1), dtype=np.uint64)
        sampled_columns = np.sort(splitmix64(seeds[:, None] + counters) % column_count).astype(np.int64)
        keys = (sampled_columns + np.arange(row_count)[:, None] * column_count).ravel()
        return self._build_zeros(keys[np.diff(keys, prepend=-1) > 0])

    def _build_zeros(self, keys: Ints) -> Observations:
        row_count, column_count = self.shape
        observed_keys = np.append(np.sort(self.compute_keys()), row_count * column_count)
        first, second = np.divmod(keys[observed_keys[np.searchsorted(observed_keys, keys)] != keys], column_count)
        if self.is_graph:
            is_valid = first < second if self.layout == "undirected" else first != second
            first, second = first[is_valid], second[is_valid]
        zeros = replace(self, values=np.zeros(len(first)), pair_side=np.zeros((len(first), 0), np.float32))
        return replace(zeros, first=first.astype(np.int32), second=second.astype(np.int32))


def splitmix64(bits: Ints) -> Ints:
    """Apply the SplitMix64 finalizer. Unlike NumPy's generators, it is vectorized over seeds."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return bits ^ bits >> 31
