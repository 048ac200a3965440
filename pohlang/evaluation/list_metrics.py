"""NDCG, recall and precision of top-K lists, from the list position of each held-out pair."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# One record per sample. An undirected pair can occur in the lists of both of its rows, hence the two entries.
LIST_RECORD_DTYPE = np.dtype(
    [
        ("rows", np.int32, 2),  # the row of each list, or -1 if the sample is not a relevant held-out pair
        ("positions", np.int32, 2),  # zero-based; `length` if the pair is not in the list
        ("length", np.int32),
    ]
)

type ListRecords = NDArray[Any]


def compute_list_metric(metric: str, records: ListRecords | None) -> float | None:
    """Return the mean of `metric` over the rows that have a held-out pair, or None if there is no such row."""
    from pohlang.factors.top_lists import compute_ndcg

    if records is None or not (is_relevant := records["rows"] >= 0).any():
        return None
    rows, positions = records["rows"][is_relevant], records["positions"][is_relevant]
    length = int(records["length"][0])
    if metric == "ndcg":
        return compute_ndcg(rows, positions, length)
    row_indices = np.unique(rows, return_inverse=True)[1]
    hit_counts = np.bincount(row_indices, positions < length)
    return float(np.mean(hit_counts / (np.bincount(row_indices) if metric == "recall" else length)))
