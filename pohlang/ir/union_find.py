"""Union-find over rows, where each row has a fixed offset from its group's value."""

from collections.abc import Iterable

import numpy as np

from pohlang.ir.term import ZERO_NODE, ActiveEqualities
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import kernel, prefetch_indirect


class WeightedUnionFind:
    """A union-find forest with offsets. A root is its group's lowest node, and node 0 is the constant 0."""

    def __init__(self, row_count: int) -> None:
        self._parents = np.arange(row_count + 1, dtype=np.int32)
        self._offsets = np.zeros(row_count + 1)

    def add_equalities(self, equalities: ActiveEqualities, first_node: int = 0) -> None:
        """Merge groups by `equalities`, skipping those whose rows are already in one group."""
        _union_with_offsets(self._parents, self._offsets, *equalities, first_node)

    def result(self) -> tuple[Ints, Floats]:
        """Return each row's group and offset. Group 0 has the constant value 0."""
        groups = _compress_and_label(self._parents, self._offsets)
        return groups[1:], self._offsets[1:]


def label_components(
    row_count: int, set_families: Iterable[tuple[Ints, Ints]], max_component_size: int | None = None
) -> Ints:
    """Label the connected components, from 1, of the rows joined by the CSR `set_families`.

    Stop once a component or set exceeds `max_component_size`; the labels then show only that this happened.
    """
    parents = np.arange(row_count + 1, dtype=np.int32)
    component_labels, offsets = parents[1:].copy(), np.zeros(row_count + 1)
    for indptr, indices in set_families:
        if max_component_size and np.diff(indptr).max(initial=0) > max_component_size:
            return np.ones(row_count, np.int32)
        _union_sets(parents, indptr, indices)
        component_labels = _compress_and_label(parents, offsets)[1:]
        if max_component_size and np.bincount(component_labels).max() > max_component_size:
            break
    return component_labels


@kernel
def _find_root(parents: Ints, offsets: Floats, node: int) -> tuple[int, float]:
    """Return the root of `node` and the offset from it. Path halving updates `parents` and `offsets`."""
    offset = 0.0
    while parents[node] != node:
        parent = parents[node]
        offsets[node] += offsets[parent]
        parents[node] = parents[parent]
        offset += offsets[node]
        node = parents[node]
    return node, offset


@kernel
def _union_with_offsets(
    parents: Ints, offsets: Floats, first: Ints, second: Ints, differences: Floats, first_node: int
) -> None:
    row_parents = parents[1 + first_node :]
    for k in range(len(first)):
        prefetch_indirect(row_parents, first, k)
        prefetch_indirect(row_parents, second, k)
        left, right = 1 + first_node + first[k], 0 if second[k] == ZERO_NODE else 1 + first_node + second[k]
        if parents[left] == parents[right]:  # most equalities are redundant
            continue
        left, left_offset = _find_root(parents, offsets, left)
        right, right_offset = _find_root(parents, offsets, right)
        if left > right:
            parents[left], offsets[left] = right, right_offset + differences[k] - left_offset
        elif right > left:
            parents[right], offsets[right] = left, left_offset - differences[k] - right_offset


@kernel
def _union_sets(parents: Ints, indptr: Ints, indices: Ints) -> None:
    for set_index in range(len(indptr) - 1):
        root = 0
        for entry in range(indptr[set_index], indptr[set_index + 1]):
            prefetch_indirect(parents, indices, entry)
            node = indices[entry] + 1
            while parents[node] != node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            if root and node != root:
                parents[max(node, root)] = min(node, root)
            root = min(node, root) if root else node


@kernel
def _compress_and_label(parents: Ints, offsets: Floats) -> Ints:
    """Point every node at its root, updating `parents` and `offsets`, and return the group labels."""
    groups, group_count = np.empty(len(parents), np.int32), 0
    for node in range(len(parents)):  # a parent's index is below its children's
        parent = parents[node]
        if parent == node:
            groups[node] = group_count
            group_count += 1
        else:
            groups[node] = groups[parent]
            offsets[node] += offsets[parent]
            parents[node] = parents[parent]
    return groups
