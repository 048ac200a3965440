"""Choose one column's nodes, and factor the Gaussian prior over the values at those nodes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pohlang.additive.encoding import AdditiveInput, InputEncoding, NodeLocation, locate_values
from pohlang.numerics.types import Floats, Ints

CURVE_LENGTH_SCALE = 1.0
STEP_LENGTH_SCALE = 2.0  # of the exponential kernel, which lets a curve have steps and kinks
SURFACE_LENGTH_SCALE = 3.0
NORMAL_SCORE_WEIGHT = 0.2  # in the warp; bounds the effect of outliers on the Yeo-Johnson transform
POWER_PENALTY = 1.0  # on the Yeo-Johnson exponent's squared distance from 1
OUTER_KNOT_DISTANCE = 0.25  # in standard deviations
MIN_WARP_STEP = 1e-3
CURVATURE_RESOLUTION = 3e-4
SMOOTH_COMPONENT_COUNT = 3  # a curve's further eigenvectors have a separate variance, which learns its roughness
MAX_COARSE_LEVEL_COUNT = 12
MAX_CENTERED_LEVEL_COUNT = 100  # the prior alone centers more levels, and their factor stays sparse


@dataclass(frozen=True)
class BasisResolution:
    knot_count: int
    curve_rank: int
    level_count: int
    coarse_knot_count: int
    surface_rank: int


@dataclass(frozen=True)
class ColumnBasis:
    """Each factor F has a row for each node; the prior covariance of the node values is variance · F Fᵀ."""

    encoding: InputEncoding
    direction: int
    curvature: int
    warp: Floats  # standardized, nearly Gaussian coordinate of each knot; empty for categories
    factors: dict[str, Floats]  # by prior group
    coarse_factor: Floats  # (coarse nodes, rank); rank 0 excludes the column from surfaces
    coarse_variances: Floats  # of each column of `coarse_factor` over the rows


def build_column_basis(
    column: AdditiveInput, sample_rows: Ints, labelled_rows: Ints, resolution: BasisResolution
) -> ColumnBasis:
    if column.is_categorical:
        return _build_categorical_basis(column, labelled_rows, resolution)
    return _build_numeric_basis(column, sample_rows, resolution)


def _compute_density(location: NodeLocation, node_count: int) -> Floats:
    indices, fractions = location
    counts = np.bincount(indices, 1 - fractions, node_count) + np.bincount(indices + 1, fractions, node_count)
    return counts / len(indices)


def _build_categorical_basis(column: AdditiveInput, labelled_rows: Ints, resolution: BasisResolution) -> ColumnBasis:
    codes = column.values[labelled_rows]
    levels, counts = np.unique(codes[codes >= 0], return_counts=True)
    # Where most rows have a level to themselves, the column is an identifier and its effects cannot be told from noise.
    min_count = 2 if 2 * np.sum(counts == 1) > counts.sum() else 1
    by_frequency = np.argsort(-counts, kind="stable")[: min(resolution.level_count, np.sum(counts >= min_count))]
    nodes = np.sort(levels[by_frequency]).astype(np.float64)
    density = _compute_density(locate_values(codes, nodes, True, False), len(nodes) + 2)

    frequent_nodes = np.argsort(-density, kind="stable")[: min(MAX_COARSE_LEVEL_COUNT, np.count_nonzero(density))]
    coarse_positions = np.full(len(density), float(len(frequent_nodes)))
    coarse_positions[frequent_nodes] = np.arange(len(frequent_nodes))
    encoding = InputEncoding(nodes, True, False, coarse_positions, density)
    coarse_density = np.bincount(coarse_positions.astype(np.intp), density, encoding.coarse_node_count)
    constant = np.ones((len(coarse_density), 1))
    coarse_factor, variances = _factor_covariance(np.eye(len(coarse_density)), coarse_density, constant)
    rank = np.count_nonzero(coarse_density) - 1
    # Nodes without rows keep a coefficient, whose prior variance widens the interval for an unseen level.
    centering = density if len(density) <= MAX_CENTERED_LEVEL_COUNT else 0
    factors: dict[str, Floats] = {"category": np.eye(len(density)) - centering} if rank else {}
    return ColumnBasis(encoding, 0, 0, np.empty(0), factors, coarse_factor[:, :rank], variances[:rank])


def _build_numeric_basis(column: AdditiveInput, sample_rows: Ints, resolution: BasisResolution) -> ColumnBasis:
    values = np.asarray(column.values, dtype=np.float64)
    is_finite = np.isfinite(values)
    finite_values = values if is_finite.all() else values[is_finite]
    sample = values[sample_rows] if len(finite_values) > len(sample_rows) else values
    observed: Floats = sample[np.isfinite(sample)]
    if len(observed) < len(finite_values):
        observed = np.append(observed, [finite_values.min(), finite_values.max()])
    if column.curvature and len(observed):
        observed = _merge_close_values(observed)
    is_constant = not len(observed) or observed.min() == observed.max()
    knots, warp = (np.arange(2.0), np.zeros(2)) if is_constant else _choose_knots(observed, resolution.knot_count)
    density = _compute_density(locate_values(sample, knots, False, False), len(knots) + 1)
    factors = {}
    if 0 < np.isnan(values).sum() < len(values):
        factors["missing"] = (np.arange(len(density)) == len(knots))[:, None] - density[-1:]
    if is_constant:
        encoding = InputEncoding(knots, False, False, np.arange(3.0), density)
        return ColumnBasis(encoding, 0, 0, warp, factors, np.empty((3, 0)), np.empty(0))

    knot_density = _compute_density(locate_values(observed, knots, False, False), len(knots))
    warp -= knot_density @ warp
    warp /= max(float(np.sqrt(knot_density @ warp**2)), 1e-2)
    factors["directed slope" if column.direction else "slope"] = _append_missing_node(warp[:, None])
    # A curvature constraint is stated in the raw column, so it needs every piecewise-linear function in the span.
    rank = len(knots) - 2 if column.curvature else min(resolution.curve_rank, len(knots) - 4)
    trend = np.column_stack([np.ones(len(knots)), warp])
    covariance = _compute_matern(warp, CURVE_LENGTH_SCALE) + np.exp(-abs(warp[:, None] - warp) / STEP_LENGTH_SCALE)
    curve_factor, _ = _factor_covariance(covariance / 2, knot_density, trend)
    curve_factor = _append_missing_node(curve_factor[:, :rank])
    factors["curve"], factors["rough curve"] = np.hsplit(curve_factor, [SMOOTH_COMPONENT_COUNT])

    coarse_indices = 1 + _select_evenly(warp[1:-1], knot_density[1:-1], resolution.coarse_knot_count)
    coarse_warp = warp[coarse_indices]
    coarse_positions = np.append(np.interp(warp, coarse_warp, np.arange(len(coarse_warp))), len(coarse_warp))
    coarse_density = knot_density @ np.maximum(1 - abs(coarse_positions[:-1, None] - np.arange(len(coarse_warp))), 0)
    coarse_factor, variances = _factor_covariance(
        _compute_matern(coarse_warp, SURFACE_LENGTH_SCALE), coarse_density, np.ones((len(coarse_warp), 1))
    )
    # A surface is constant beyond its outer knots, which would break convexity or concavity there.
    coarse_rank = 0 if column.curvature else len(coarse_warp) - 1
    return ColumnBasis(
        InputEncoding(knots, False, bool(column.curvature), coarse_positions, density),
        column.direction,
        column.curvature,
        warp,
        {group: factor for group, factor in factors.items() if factor.size},
        _append_missing_node(coarse_factor[:, :coarse_rank]),
        variances[:coarse_rank],
    )


def _merge_close_values(observed: Floats) -> Floats:
    """Round to a grid. A curvature constraint divides by the knot spacing, so its conditioning depends on that."""
    lower, median, upper = np.quantile(observed, [0.1, 0.5, 0.9])
    step = max(CURVATURE_RESOLUTION * (upper - lower), CURVATURE_RESOLUTION**2 * np.ptp(observed))
    return median + step * np.round((observed - median) / step) if step else observed


def _append_missing_node(factor: Floats) -> Floats:
    return np.vstack([factor, np.zeros(factor.shape[1])])


def _choose_knots(observed: Floats, knot_count: int) -> tuple[Floats, Floats]:
    """Return knots and their warped coordinates. One knot beyond each end of the data continues the trend."""
    distinct, counts = np.unique(observed, return_counts=True)
    frequencies = counts / counts.sum()
    magnitude = abs(distinct).max()  # dividing by it keeps the squares finite
    mean = frequencies @ (distinct / magnitude)
    std = np.sqrt(frequencies @ (distinct / magnitude - mean) ** 2)
    standardized = (distinct / magnitude - mean) / std
    power = _estimate_power(standardized, frequencies, len(observed))

    def standardize(coordinates: Floats) -> Floats:
        centered = coordinates - frequencies @ coordinates
        return centered / np.sqrt(frequencies @ centered**2)

    warp = (1 - NORMAL_SCORE_WEIGHT) * standardize(_apply_yeo_johnson(standardized, power))
    warp += NORMAL_SCORE_WEIGHT * standardize(ndtri(np.cumsum(frequencies) - frequencies / 2))
    selected = _select_evenly(warp, frequencies, knot_count)
    ends, steps = standardized[[0, -1]], np.array([-1.0, 1.0]) * OUTER_KNOT_DISTANCE
    outer_steps = np.clip((_apply_yeo_johnson(ends + steps, power) - _apply_yeo_johnson(ends, power)) / steps, 0.1, 1)
    outer_warp = warp[[0, -1]] + outer_steps * steps
    outer_knots = np.nextafter(distinct[[0, -1]] + steps * std * magnitude, steps * np.inf)
    warp = np.concatenate([outer_warp[:1], warp[selected], outer_warp[1:]])
    knots = np.concatenate([outer_knots[:1], distinct[selected], outer_knots[1:]])
    return knots, np.cumsum(np.append(0, np.maximum(np.diff(warp), MIN_WARP_STEP)))


def _select_evenly(warp: Floats, frequencies: Floats, count: int) -> Ints:
    """Return up to `count` indices, with both ends, evenly spaced in the mean of quantile and warped coordinate."""
    if len(warp) <= count:
        return np.arange(len(warp))
    quantiles = np.cumsum(frequencies) - frequencies / 2
    positions = quantiles + (warp - warp[0]) / (warp[-1] - warp[0])
    indices = np.interp(np.linspace(positions[0], positions[-1], count), positions, np.arange(len(warp)))
    return np.unique(indices.round().astype(np.intp))


def _apply_yeo_johnson(values: Floats, power: float | Floats) -> Floats:
    """`power` must be neither 0 nor 2."""
    exponent = np.where(values >= 0, power, 2 - power)
    return np.sign(values) * np.expm1(exponent * np.log1p(abs(values))) / exponent


def _estimate_power(values: Floats, frequencies: Floats, row_count: int) -> float:
    """Maximize the penalized Yeo-Johnson likelihood on a grid."""
    powers = np.arange(-1.4, 3.5, 0.3)
    transformed = _apply_yeo_johnson(values, powers[:, None])
    variances = (transformed - (transformed @ frequencies)[:, None]) ** 2 @ frequencies
    log_jacobian = (powers - 1) * (frequencies @ (np.sign(values) * np.log1p(abs(values))))
    log_likelihood = row_count * (log_jacobian - np.log(variances) / 2)
    return float(powers[np.argmax(log_likelihood - POWER_PENALTY * (powers - 1) ** 2)])


def _compute_matern(coordinates: Floats, length_scale: float) -> Floats:
    """The Matérn-3/2 covariance."""
    distances = np.sqrt(3) * abs(coordinates[:, None] - coordinates) / length_scale
    return (1 + distances) * np.exp(-distances)


def _factor_covariance(covariance: Floats, density: Floats, trend: Floats) -> tuple[Floats, Floats]:
    """Project out the columns of `trend`, and return principal components under `density` with their variances."""
    weighted_trend = trend.T * density
    projection = np.eye(len(density)) - trend @ np.linalg.pinv(weighted_trend @ trend) @ weighted_trend
    covariance = projection @ (covariance + 1e-6 * np.eye(len(density))) @ projection.T
    scale = np.sqrt(density + 0.02 / len(density))
    variances, vectors = np.linalg.eigh(scale[:, None] * covariance * scale)
    variances = np.maximum(variances[::-1], 0)
    return vectors[:, ::-1] * np.sqrt(variances) / scale[:, None], variances
