"""The `near` workload over enumerated pairs, as it would be formulated without pohlang."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import cKDTree

NEIGHBOR_COUNT = 10


@dataclass
class NearProblem:
    """Minimize mean((f - labels)²) + Σ over pairs of s·d² + u·max(0, d) + l·max(0, -d).

    d is f[second] - f[first], and s, u and l are the smoothing, upper and lower weights. Each unordered pair occurs
    once, with the weights of both rules and all its hyperedges merged.
    """

    table: pd.DataFrame
    labels: np.ndarray  # standardized
    first: np.ndarray
    second: np.ndarray
    smoothing_weights: np.ndarray
    upper_weights: np.ndarray
    lower_weights: np.ndarray

    @classmethod
    def read(cls, directory: Path) -> NearProblem:
        table = pd.read_csv(directory / "rows.csv", usecols=["id", "x1", "x2", "x3", "x4", "a", "b", "label"])
        points, row_count = table[["x1", "x2", "x3", "x4"]].to_numpy(), len(table)
        points = (points - points.mean(axis=0)) / points.std(axis=0)
        indices = cKDTree(points).query(points, NEIGHBOR_COUNT)[1].astype(np.int32).ravel()
        indptr = np.arange(0, len(indices) + 1, NEIGHBOR_COUNT, dtype=np.int32)
        hyperedges = sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), (row_count, row_count))
        cooccurrence = sparse.triu(hyperedges.T.tocsr() @ hyperedges, 1, format="coo")
        first, second, counts = cooccurrence.row, cooccurrence.col, cooccurrence.data.astype(float)
        upper_weights, lower_weights = np.zeros(len(counts)), np.zeros(len(counts))
        for column in (table.a.to_numpy(), table.b.to_numpy()):
            differences = column[first] - column[second]
            total = counts @ (differences != 0)
            upper_weights += counts * (differences > 0) / total
            lower_weights += counts * (differences < 0) / total
        labels = ((table.label - table.label.mean()) / table.label.std(ddof=0)).to_numpy()
        return cls(table, labels, first, second, counts / counts.sum(), upper_weights, lower_weights)

    def build_difference_matrix(self) -> sparse.csr_array:
        endpoints = np.column_stack((self.first, self.second)).ravel()
        indptr = np.arange(0, len(endpoints) + 1, 2, dtype=np.int32)
        return sparse.csr_array(
            (np.tile([-1.0, 1.0], len(self.first)), endpoints, indptr), (len(self.first), len(self.labels))
        )

    def compute_objective(self, values: np.ndarray) -> float:
        differences = values[self.second] - values[self.first]
        rules = self.upper_weights @ differences.clip(0) - self.lower_weights @ differences.clip(None, 0)
        return float(np.mean((values - self.labels) ** 2) + self.smoothing_weights @ differences**2 + rules)

    def compute_file_objective(self, path: Path) -> float:
        scores, label = pd.read_csv(path).score.to_numpy(), self.table.label
        return self.compute_objective((scores - label.mean()) / label.std(ddof=0))

    def write_result(self, values: np.ndarray, path: Path, start_time: float) -> None:
        """Write the scores, and print how long the solve alone took."""
        seconds, label = time.perf_counter() - start_time, self.table.label
        pd.DataFrame({"id": self.table.id, "score": label.mean() + label.std(ddof=0) * values}).to_csv(
            path, index=False
        )
        print(json.dumps({"seconds": seconds}))
