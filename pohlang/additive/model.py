"""A fitted additive model. It holds node values and summaries, and no training rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pohlang.additive.encoding import InputEncoding, NodeLocation, TermLayout, interpolate_nodes
from pohlang.additive.intervals import IntervalCalibration
from pohlang.additive.likelihood import LikelihoodName, compute_mean_response
from pohlang.errors import UsageError
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import parallel_map, split_into_slices

CHUNK_ROW_COUNT = 16_384

type ColumnArrays = Sequence[Floats | Ints]


@dataclass(frozen=True)
class CurveSummary:
    """`values` (nodes, outputs), `std` and `density` have one entry for each of `nodes`, then one for all other levels
    if the column is categorical, then one for the missing value. A numeric column's first and last knots lie outside
    the training range."""

    nodes: Floats
    is_categorical: bool
    values: Floats
    std: Floats
    density: Floats
    importance: float  # root mean square of the contribution over the training rows


@dataclass(frozen=True)
class SurfaceSummary:
    """`values` is (first column's nodes, second column's nodes, outputs), with the nodes of each `CurveSummary`."""

    pair: tuple[int, int]
    values: Floats
    importance: float


@dataclass(frozen=True)
class AdditiveModel:
    """A score is the label's mean for `gaussian`, and a calibrated logit otherwise."""

    likelihood: LikelihoodName
    layout: TermLayout
    node_values: Floats  # (nodes, outputs), in the order of `layout`
    importances: Floats  # of each curve and then each surface
    node_std: Floats  # posterior standard deviation at the intercept and at the curves' nodes
    covariance_factor: Floats  # F with posterior covariance F Fᵀ at the same nodes; rank 0 for classes
    noise_std: float
    calibration: IntervalCalibration

    @property
    def intercept(self) -> Floats:
        return self.node_values[0]

    def _map_chunks(self, function: Callable[[list[NodeLocation]], Floats], columns: ColumnArrays) -> Floats:
        chunks = split_into_slices(len(columns[0]), CHUNK_ROW_COUNT)
        return np.concatenate(parallel_map(lambda chunk: function(self.layout.locate_rows(columns, chunk)), chunks))

    def compute_scores(self, columns: ColumnArrays) -> Floats:
        """Return (rows, outputs)."""
        return self._map_chunks(lambda locations: self.layout.compute_scores(self.node_values, locations), columns)

    def predict(self, columns: ColumnArrays) -> Floats:
        """Return (rows,) means or probabilities of class 1, or (rows, classes) probabilities for `multiclass`."""
        means = compute_mean_response(self.compute_scores(columns), self.likelihood)
        return means if self.likelihood == "multiclass" else means[:, 0]

    def compute_contributions(self, columns: ColumnArrays) -> Floats:
        """Return (rows, curves + surfaces, outputs). The contributions and `intercept` sum to the scores."""
        return self._map_chunks(
            lambda locations: np.stack(self.layout.evaluate_terms(self.node_values, locations), axis=1), columns
        )

    def compute_half_widths(self, columns: ColumnArrays, level: float) -> Floats:
        """Return the half-width of each row's prediction interval, for a label of mean weight."""
        if self.likelihood != "gaussian":
            raise UsageError(f"a prediction interval needs a numeric target, but the likelihood is {self.likelihood}")

        def compute_std(locations: list[NodeLocation]) -> Floats:
            roots = np.tile(self.covariance_factor[0], (len(locations[0][0]), 1))
            for index, location in enumerate(locations):
                roots += interpolate_nodes(self.covariance_factor[self.layout.get_term_slice(index)], location)
            return np.sqrt(np.einsum("ij,ij->i", roots, roots) + self.noise_std**2)

        return self.calibration.compute_multiplier(level) * self._map_chunks(compute_std, columns)

    def predict_interval(self, columns: ColumnArrays, level: float) -> tuple[Floats, Floats]:
        half_widths, means = self.compute_half_widths(columns, level), self.predict(columns)
        return means - half_widths, means + half_widths

    def describe_curve(self, column_index: int) -> CurveSummary:
        encoding, nodes = self.layout.encodings[column_index], self.layout.get_term_slice(column_index)
        return CurveSummary(
            encoding.nodes,
            encoding.is_categorical,
            self.node_values[nodes],
            self.node_std[nodes],
            encoding.density,
            float(self.importances[column_index]),
        )

    def describe_surfaces(self) -> list[SurfaceSummary]:
        """Return the surfaces in decreasing order of importance."""
        surfaces = []
        for term_index, pair in enumerate(self.layout.pairs, len(self.layout.encodings)):
            grid = self.node_values[self.layout.get_term_slice(term_index)]
            first, second = (
                np.maximum(1 - abs(encoding.coarse_positions[:, None] - np.arange(encoding.coarse_node_count)), 0)
                for encoding in (self.layout.encodings[index] for index in pair)
            )
            grid = grid.reshape(*self.layout.get_grid_shape(pair), -1)
            values = np.einsum("ia,abk,jb->ijk", first, grid, second, optimize=True)
            surfaces.append(SurfaceSummary(pair, values, float(self.importances[term_index])))
        return sorted(surfaces, key=lambda surface: -surface.importance)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return finite numeric arrays and one string array. `from_arrays` also accepts their `tolist()` forms."""
        encodings = self.layout.encodings
        return {
            "likelihood": np.array(self.likelihood),
            "node_counts": np.array([encoding.node_count for encoding in encodings]),
            "is_categorical": np.array([encoding.is_categorical for encoding in encodings]),
            "extrapolates": np.array([encoding.extrapolates for encoding in encodings]),
            "nodes": np.concatenate([encoding.nodes for encoding in encodings]),
            "coarse_positions": np.concatenate([encoding.coarse_positions for encoding in encodings]),
            "density": np.concatenate([encoding.density for encoding in encodings]),
            "pairs": np.array(self.layout.pairs, dtype=np.int64).reshape(-1, 2),
            "node_values": self.node_values,
            "importances": self.importances,
            "node_std": self.node_std,
            "covariance_factor": self.covariance_factor,
            "noise_std": np.array(self.noise_std),
            "degrees_of_freedom": np.array(self.calibration.degrees_of_freedom),
            "error_quantiles": self.calibration.quantiles,
        }

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Any]) -> AdditiveModel:
        arrays = {name: np.asarray(value) for name, value in stored.items()}
        boundaries = np.cumsum(arrays["node_counts"])[:-1]
        encodings = map(
            InputEncoding,
            np.split(arrays["nodes"], np.cumsum(arrays["node_counts"] - 1 - arrays["is_categorical"])[:-1]),
            arrays["is_categorical"].tolist(),
            arrays["extrapolates"].tolist(),
            np.split(arrays["coarse_positions"], boundaries),
            np.split(arrays["density"], boundaries),
            strict=True,
        )
        return cls(
            arrays["likelihood"].item(),
            TermLayout(tuple(encodings), tuple(map(tuple, arrays["pairs"].tolist()))),
            arrays["node_values"],
            arrays["importances"],
            arrays["node_std"],
            arrays["covariance_factor"],
            float(arrays["noise_std"]),
            IntervalCalibration(float(arrays["degrees_of_freedom"]), arrays["error_quantiles"]),
        )
