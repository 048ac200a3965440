"""The hypergraph in CSR form, which neighbor searches and the other hyperedge families produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.errors import LimitError
from pohlang.numerics.csr import (
    gather_segments,
    group_rows,
    sizes_to_indptr,
)
from pohlang.numerics.sorting import argsort_int32, invert_permutation
from pohlang.numerics.types import Floats, Ints

MAX_ENTRIES = 200_000_000  # memberships of one family, or pairs of rows in one matrix
REORDER_ROW_THRESHOLD = 40_000  # fewer rows fit in the CPU cache in any order


@dataclass(frozen=True, eq=False)
class Hypergraph:
    """Hyperedges over `row_count` rows. Hyperedge e has the distinct rows `indices[indptr[e]:indptr[e + 1]]`.

    A hyperedge may be empty, so that its index equals that of the row or item that it represents.
    """

    row_count: int
    indptr: Ints  # int64
    indices: Ints  # int32
    centers: Ints | None = None  # each hyperedge's center row
    points: Floats | None = None  # the encoded `by` columns
    is_disjoint: bool = False  # no row is in two hyperedges
    row_permutation: Ints | None = None  # a row order that keeps neighbors close in memory
    recall: float | None = None  # with `approximate`: the fraction of true neighbors found, on a sample

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def edge_sizes(self) -> Ints:
        return np.diff(self.indptr)

    @cached_property
    def locality_sorted(self) -> tuple[Ints, Ints]:
        """(indptr, indices) with neighboring hyperedges adjacent, so that their rows stay in the cache."""
        if self.centers is None or self.row_permutation is None or self.row_count < REORDER_ROW_THRESHOLD:
            return self.indptr, self.indices
        permutation = argsort_int32(invert_permutation(self.row_permutation)[self.centers])
        return sizes_to_indptr(self.edge_sizes[permutation]), gather_segments(self.indptr, self.indices, permutation)


def build_partition(groups: Ints) -> Hypergraph:
    """Return one hyperedge per group index, with ascending rows. Rows of group -1 are in none."""
    indptr, indices, permutation = group_rows(groups)
    return Hypergraph(len(groups), indptr, indices, is_disjoint=True, row_permutation=permutation)


def concatenate_hypergraphs(hypergraphs: Sequence[Hypergraph]) -> Hypergraph:

    if len(hypergraphs) == 1:
        return hypergraphs[0]
    with_permutation = [hypergraph for hypergraph in hypergraphs if hypergraph.row_permutation is not None]
    return Hypergraph(
        hypergraphs[0].row_count,
        sizes_to_indptr(np.concatenate([hypergraph.edge_sizes for hypergraph in hypergraphs])),
        np.concatenate([hypergraph.indices for hypergraph in hypergraphs]),
        row_permutation=max(with_permutation, key=lambda hypergraph: len(hypergraph.indices)).row_permutation
        if with_permutation
        else None,
        recall=min((hypergraph.recall for hypergraph in hypergraphs if hypergraph.recall is not None), default=None),
    )


def check_entry_count(entry_count: float, subject: str, unit: str, bytes_per_entry: int, hint: str) -> None:
    """Raise `LimitError` about `subject` if `entry_count` exceeds `MAX_ENTRIES`."""
    if entry_count > MAX_ENTRIES:
        rounded = max(float(f"{entry_count:.2g}"), MAX_ENTRIES * 1.05)
        raise LimitError(
            f"{subject} would need about {rounded:,.0f} {unit} and {entry_count * bytes_per_entry / 1e9:,.1f} GB; "
            f"the limit is {MAX_ENTRIES:,} {unit}",
            hint=hint,
        )
