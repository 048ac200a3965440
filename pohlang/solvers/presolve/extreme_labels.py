"""Isolate extreme labels, whose cost would dominate the relative gap of all other rows."""

import numpy as np

from pohlang.ir.problem import Problem
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.union_find import label_components
from pohlang.numerics.sorting import invert_permutation
from pohlang.numerics.types import Bools

_EXTREME_LABEL_THRESHOLD = 100.0  # in standard units


def find_extreme_labels(problem: Problem) -> Bools:
    return abs(problem.labels).max(axis=0) > _EXTREME_LABEL_THRESHOLD


def isolate_extreme_labels(problem: Problem) -> tuple[RowSubset, ...]:
    """Return the rows that are connected to an extreme label and the other rows, or () if either set is empty."""
    is_extreme = find_extreme_labels(problem)
    if problem.features is not None or not is_extreme.any():
        return ()
    component_ids = label_components(
        problem.row_count, filter(None, (term.get_coupled_rows() for term in problem.terms))
    )
    is_connected = np.isin(component_ids, component_ids[is_extreme])
    if is_connected.all():
        return ()
    order, count = np.argsort(~is_connected, kind="stable").astype(np.int32), int(is_connected.sum())
    positions = invert_permutation(order)
    return RowSubset(order[:count], positions, 0), RowSubset(order[count:], positions, count)
