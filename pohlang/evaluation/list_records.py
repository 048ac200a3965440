"""Locates held-out pairs in the top-K lists of a factor or of the popularity baseline."""

import numpy as np

from pohlang.evaluation.list_metrics import LIST_RECORD_DTYPE, ListRecords
from pohlang.factors.observations import Observations
from pohlang.factors.top_lists import ListBuilder, RowScorer
from pohlang.runtime.blas import single_threaded_blas


def build_list_records(
    training: Observations, samples: Observations, score_rows: RowScorer, length: int
) -> ListRecords:
    """Return a record for each of `samples`.

    Only the first occurrence of a pair outside `training` is relevant and, with implicit feedback, only if positive.
    """
    records = np.zeros(len(samples), LIST_RECORD_DTYPE)
    records["rows"], records["length"] = -1, length
    is_undirected, first, second = training.layout == "undirected", samples.first, samples.second
    if is_undirected:
        first, second = np.minimum(first, second), np.maximum(first, second)
    keys = first.astype(np.int64) * training.shape[1] + second
    is_relevant = (first >= 0) & (second >= 0) & ~np.isin(keys, training.symmetrize().compute_keys())
    if training.is_implicit_feedback:
        is_relevant &= samples.values > 0
    indices = np.flatnonzero(is_relevant & (first != second) if training.is_graph else is_relevant)
    indices = indices[np.unique(keys[indices], return_index=True)[1]]
    if len(indices):
        direction_count, endpoints = 1 + is_undirected, np.column_stack([first[indices], second[indices]])
        rows, columns = endpoints[:, :direction_count], endpoints[:, ::-1][:, :direction_count]
        with single_threaded_blas():
            positions = ListBuilder(training).find_positions(score_rows, rows.ravel(), columns.ravel(), length)
        records["rows"][indices, :direction_count] = rows
        records["positions"][indices, :direction_count] = positions.reshape(rows.shape)
    return records


def build_popularity_scorer(training: Observations) -> RowScorer:
    """Score each column by the number of rows that list it."""
    listed = training.take(training.values > 0) if training.is_implicit_feedback else training
    listed = listed.symmetrize().average_duplicates()
    counts = np.bincount(listed.second, minlength=listed.shape[1]).astype(np.float32)
    return lambda rows: np.tile(counts, (len(rows), 1))
