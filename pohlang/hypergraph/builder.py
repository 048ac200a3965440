"""Construction of the hypergraph of an `edges` statement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from pohlang.check.typed_ast import ColumnRef, EdgeFamily, EdgesStatement, Feature
from pohlang.errors import PohError
from pohlang.neighbors.hypergraph import Hypergraph, build_partition, concatenate_hypergraphs
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.types import Floats

if TYPE_CHECKING:
    from pohlang.data import Dataset, PairList

type FeatureEncoderFunction = Callable[[tuple[Feature, ...], bool], Floats]


def build_hypergraph(edges: EdgesStatement, dataset: Dataset, encode: FeatureEncoderFunction, seed: int) -> Hypergraph:
    """Build the hyperedges of `edges`. `encode(features, raw)` returns the points that `by` compares."""
    hypergraphs = []
    for family in edges.families:
        try:
            hypergraphs.append(_build_family(family, dataset, encode, seed))
        except PohError as error:
            raise error.with_span(family.span or edges.span) from None
    return concatenate_hypergraphs(hypergraphs)


def _build_family(family: EdgeFamily, dataset: Dataset, encode: FeatureEncoderFunction, seed: int) -> Hypergraph:
    if family.kind == "same":
        return build_partition(dataset.encode_groups(cast(tuple[ColumnRef, ...], family.features)))
    if family.kind == "members":
        return _build_from_memberships(dataset.get_pairs(cast(str, family.pairs)))

    points = np.ascontiguousarray(encode(family.features, family.raw), np.float64)
    groups = dataset.encode_groups(family.per)
    if family.kind == "all":
        return replace(build_partition(groups), points=points)

    # Imported here because only neighbor search needs compiled kernels.
    from pohlang.neighbors.knn_search import build_knn_hypergraph, split_into_pair_edges
    from pohlang.neighbors.radius_search import build_radius_hypergraph

    if family.kind == "within":
        return build_radius_hypergraph(points, family.size, groups)
    hypergraph = build_knn_hypergraph(points, int(family.size), groups, family.approximate, seed)
    return split_into_pair_edges(hypergraph) if family.pairwise else hypergraph


def _build_from_memberships(links: PairList) -> Hypergraph:
    """Build one hyperedge per item, without pairs to predict and, if unlisted pairs are 0, zero-valued pairs."""
    rows, items = links.first.astype(np.int64), links.second.astype(np.int64)
    if links.value is not None:
        is_member = links.value.filled
        if links.statement.unlisted_zero and links.value.kind == "number":
            is_member &= links.value.values != 0
        rows, items = rows[is_member], items[is_member]
    if links.statement.undirected:
        rows, items = np.concatenate([rows, items]), np.concatenate([items, rows])
    row_count, item_count = links.shape
    keys = np.sort(items * row_count + rows)
    items, rows = np.divmod(keys[np.diff(keys, prepend=-1) != 0], row_count)
    return Hypergraph(
        row_count,
        sizes_to_indptr(np.bincount(items, minlength=item_count)),
        rows.astype(np.int32),
        is_disjoint=bool(np.bincount(rows).max(initial=0) <= 1),
    )
