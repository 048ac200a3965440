"""Fit an additive model: choose the basis, screen the pairs, learn the variances, and solve under the shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from pohlang.additive.basis import AdditiveBasis, compute_index_scale
from pohlang.additive.column_basis import BasisResolution, ColumnBasis, build_column_basis
from pohlang.additive.conflicts import ShapeConflict, find_shape_conflicts
from pohlang.additive.constraints import ShapeCone, build_shape_cone
from pohlang.additive.design import build_design
from pohlang.additive.directions import compute_prior_mean_shift
from pohlang.additive.encoding import AdditiveInput, NodeLocation
from pohlang.additive.evidence import HierarchicalPrior
from pohlang.additive.intervals import IntervalCalibration
from pohlang.additive.likelihood import LabelLikelihood, LikelihoodName
from pohlang.additive.model import AdditiveModel, ColumnArrays
from pohlang.additive.posterior import PosteriorMode
from pohlang.additive.quadratic_program import project_onto_cone
from pohlang.additive.screening import PairScreener
from pohlang.errors import ConvergenceError, DataError, LimitError, ModelError
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.blas import single_threaded_blas

MAX_COLUMN_COUNT = 2_000
MIN_CURVE_BUDGET, MAX_CURVE_BUDGET = 500, 1_500  # coefficients, over all numeric columns
LEVEL_BUDGET = 1_500
MAX_SURFACE_COEFFICIENT_COUNT = 3_000
KNOT_SAMPLE_SIZE = 10_000
SCREENING_SAMPLE_SIZE = 20_000
CALIBRATION_SAMPLE_SIZE = 4_000
MAX_SURFACE_COUNT = 20
LABELS_PER_SURFACE = 4
FINE_SURFACE_LABEL_COUNT = 200
GREEDY_LABEL_THRESHOLD = 5_000
MAX_COVARIANCE_RANK = 200
MAX_RELATIVE_GAP = 0.01
OPTIMISM = 0.2  # leave-one-out errors are too small, since the variances and pairs were chosen on every row


@dataclass(frozen=True)
class AdditiveFit:
    """The convex problem for the learned basis and variances, with its solution.

    With X the design matrix, the scores are `label_offset` + `label_scale` · X·w. The coefficients w minimize

        Σ weight · loss(X·w, standardized label) / `noise_variance` + ½ Σ `precision` · (w − `prior_mean`)²

    over `cone`. The loss is half the squared error or the log loss, and the weights are scaled to mean 1.
    """

    basis: AdditiveBasis
    cone: ShapeCone
    precision: Floats  # (coefficients,)
    prior_mean: Floats  # (coefficients, outputs)
    noise_variance: float
    label_offset: float
    label_scale: float
    coefficients: Floats  # (coefficients, outputs)
    hessian: Floats
    objective: float
    gap: float  # proven upper bound on `objective` less its minimum
    effective_parameter_count: float
    conflicts: list[ShapeConflict]
    label_count: int
    sample_locations: list[NodeLocation]  # of a sample of the labelled rows, for calibration
    sample_likelihood: LabelLikelihood

    @cached_property
    def model(self) -> AdditiveModel:
        return self.build_model(self.coefficients, calibrate_probabilities=True)

    def build_design_matrix(self, columns: ColumnArrays) -> Floats:
        return self.basis.build_design_matrix(self.basis.layout.locate_rows(columns, slice(None)))

    def project_coefficients(self, coefficients: Floats) -> Floats:
        """Return the coefficients that satisfy every shape and are nearest under the posterior precision."""
        if not self.cone.rows.shape[0]:
            return coefficients
        with single_threaded_blas():
            return project_onto_cone(coefficients.ravel(), self.cone, self.hessian).reshape(coefficients.shape)

    def build_model(self, coefficients: Floats, calibrate_probabilities: bool = False) -> AdditiveModel:
        """Build the model for feasible `coefficients`. `calibrate_probabilities` divides logits by a temperature."""
        with single_threaded_blas():
            return self._build_model(coefficients.reshape(self.coefficients.shape), calibrate_probabilities)

    def _build_model(self, coefficients: Floats, calibrate_probabilities: bool) -> AdditiveModel:
        basis, likelihood = self.basis, self.sample_likelihood
        design_matrix = basis.build_design_matrix(self.sample_locations)
        scores = design_matrix @ coefficients
        factor = cholesky(self.hessian, lower=True, check_finite=False)
        squared_roots = solve_triangular(factor, design_matrix.T, lower=True, check_finite=False) ** 2
        score_variances = squared_roots.sum(axis=0)

        # The stored covariance is conditional on the surfaces; the calibration absorbs their variance.
        size, node_count = basis.curve_coefficient_count, basis.layout.offsets[len(basis.columns)]
        curve_transform = basis.transform[:node_count, :size].toarray()
        covariance_factor = solve_triangular(factor[:size, :size], curve_transform.T, lower=True).T
        node_std = np.linalg.norm(covariance_factor, axis=1)
        scale, noise_variance = self.label_scale, self.noise_variance
        if likelihood.name == "gaussian":
            precisions = likelihood.weights / noise_variance
            errors = (likelihood.targets - scores)[:, 0] / np.maximum(1 - precisions * score_variances, 1e-6)
            curve_leverages = np.minimum(precisions * squared_roots[:size].sum(axis=0), 1)
            parameter_fraction = self.effective_parameter_count / self.label_count
            has_variance = self.label_count > 1 and self.label_scale > _get_min_label_scale(self.label_offset)
            calibration = IntervalCalibration.from_residuals(
                errors * np.sqrt(precisions * (1 - curve_leverages)) * (1 + OPTIMISM * parameter_fraction),
                max(self.label_count - self.effective_parameter_count, 1) if has_variance else 0,
            )
            if size > MAX_COVARIANCE_RANK:
                covariance_factor, residual_variance = _truncate_covariance(covariance_factor, basis)
                noise_variance += residual_variance
        else:
            calibration = IntervalCalibration.from_residuals(np.empty(0), 0)
            covariance_factor = np.empty((node_count, 0))
            if calibrate_probabilities:
                # MacKay's approximation of the posterior predictive, with one variance for all rows.
                _, curvatures = likelihood.compute_derivatives(scores)
                scale /= np.sqrt(1 + np.pi / 8 * np.average(score_variances, weights=curvatures + 1e-12))

        node_values = scale * (basis.transform @ coefficients)
        node_values[0] += self.label_offset
        return AdditiveModel(
            likelihood.name,
            basis.layout,
            node_values,
            _compute_importances(basis, node_values, self.sample_locations),
            scale * node_std,
            scale * covariance_factor,
            float(scale * np.sqrt(noise_variance)),
            calibration,
        )


def _truncate_covariance(covariance_factor: Floats, basis: AdditiveBasis) -> tuple[Floats, float]:
    """Return the leading principal components, and the mean variance of a row's score in the other components."""
    density = np.concatenate([[1], *(encoding.density for encoding in basis.layout.encodings)])
    variances, vectors = np.linalg.eigh((covariance_factor.T * density) @ covariance_factor)
    return covariance_factor @ vectors[:, -MAX_COVARIANCE_RANK:], float(variances[:-MAX_COVARIANCE_RANK].sum())


def _compute_importances(basis: AdditiveBasis, node_values: Floats, locations: list[NodeLocation]) -> Floats:
    return np.array([np.sqrt(np.mean(term**2)) for term in basis.layout.evaluate_terms(node_values, locations)])


def fit_additive(
    inputs: Sequence[AdditiveInput],
    labels: Floats,
    likelihood: LikelihoodName = "gaussian",
    weights: Floats | None = None,
    interaction_count: int | None = None,
    class_count: int | None = None,
) -> AdditiveFit:
    """Fit to the rows whose label is not NaN and whose weight is positive. All rows inform the knots.

    `labels` holds numbers, 0 and 1 for `binary`, or class indices below `class_count` for `multiclass`. `weights` are
    relative. `interaction_count` is the maximum number of surfaces; by default it depends on the number of labels.
    """
    labels = np.asarray(labels, dtype=np.float64)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, dtype=np.float64)
    rows = np.flatnonzero(~np.isnan(labels) & (weights > 0))
    _validate_arguments(inputs, labels[rows], likelihood)
    label_likelihood, label_offset, label_scale = _build_likelihood(
        likelihood, labels[rows], weights[rows], class_count
    )
    with single_threaded_blas():
        basis = _choose_basis(inputs, rows, label_likelihood, interaction_count)
        arrays = [column.values for column in inputs]
        mode = _learn_variances(basis, arrays, rows, label_likelihood)
        loss = mode.build_quadratic_loss()
        conflicts = find_shape_conflicts(basis, mode.prior, loss, label_scale)
        mode.prior.mean += compute_prior_mean_shift(basis, mode.prior, loss)
        cone = build_shape_cone(basis)
        mode.minimize_objective(cone)
    objective = mode.compute_objective(mode.coefficients, mode.scores)
    if not mode.gap <= MAX_RELATIVE_GAP * max(objective, 1):
        raise ConvergenceError(
            f"the additive predictor stopped with a duality gap of {mode.gap:.3g} at an objective of {objective:.3g}",
            hint="look for extreme values in the convex and concave columns",
        )
    sample = _sample_indices(len(rows), CALIBRATION_SAMPLE_SIZE)
    return AdditiveFit(
        basis=basis,
        cone=cone,
        precision=mode.prior.precision,
        prior_mean=mode.prior.mean,
        noise_variance=mode.prior.noise_variance,
        label_offset=label_offset,
        label_scale=label_scale,
        coefficients=mode.coefficients,
        hessian=mode.prior.build_hessian(mode.gram),
        objective=objective,
        gap=mode.gap,
        effective_parameter_count=mode.prior.effective_parameter_count,
        conflicts=conflicts,
        label_count=len(rows),
        sample_locations=basis.layout.locate_rows(arrays, rows[sample]),
        sample_likelihood=label_likelihood.select_rows(sample),
    )


def _validate_arguments(inputs: Sequence[AdditiveInput], labels: Floats, likelihood: LikelihoodName) -> None:
    if not inputs:
        raise ModelError("an additive predictor needs at least 1 column")
    if len(inputs) > MAX_COLUMN_COUNT:
        raise LimitError(
            f"an additive predictor takes at most {MAX_COLUMN_COUNT:,} columns, but has {len(inputs):,}",
            hint="use `linear`, or fewer columns",
        )
    if not len(labels):
        raise DataError("an additive predictor needs at least 1 labelled row with a positive weight")
    if np.isinf(labels).any():
        raise DataError("an additive predictor needs finite labels, but a label is infinite")
    for index, column in enumerate(inputs):
        if (column.direction or column.curvature) and column.is_categorical:
            raise ModelError(
                f"column {index + 1} of the additive predictor has a shape, but its categories have no order",
                hint="declare the order of its levels, or remove it from `shape`",
            )
        if column.curvature and np.isinf(column.values).any():
            raise DataError(
                f"column {index + 1} of the additive predictor is convex or concave, but has an infinite value",
                hint="replace the value with a finite number or an empty cell",
            )
        if (column.direction or column.curvature) and likelihood == "multiclass":
            raise ModelError(
                "a shape cannot constrain a softmax probability over more than 2 classes",
                hint="fit the classes `as tags`, and state the shape for one tag",
            )


def _get_min_label_scale(label_offset: float) -> float:
    """The scale of constant labels: predictions equal the label to 6 digits, and still follow the stated directions."""
    return 1e-7 * (abs(label_offset) or 1)


def _build_likelihood(
    name: LikelihoodName, labels: Floats, weights: Floats, class_count: int | None
) -> tuple[LabelLikelihood, float, float]:
    """Return the likelihood of the standardized labels, with their offset and scale."""
    weights = weights / weights.mean()
    if name == "multiclass":
        one_hot = labels[:, None] == np.arange(class_count or int(labels.max()) + 1)
        return LabelLikelihood(name, one_hot.astype(np.float64), weights), 0.0, 1.0
    offset, scale = 0.0, 1.0
    if name == "gaussian":
        offset = float(np.average(labels, weights=weights))
        std = float(np.sqrt(np.average((labels - offset) ** 2, weights=weights)))
        scale = std if np.ptp(labels) else 0.0
    targets = (labels[:, None] - offset) / (scale or _get_min_label_scale(offset))
    return LabelLikelihood(name, targets, weights), offset, scale or _get_min_label_scale(offset)


def _sample_indices(count: int, sample_size: int) -> Ints:
    if count <= sample_size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, sample_size, replace=False))


def _choose_resolution(inputs: Sequence[AdditiveInput], label_count: int) -> BasisResolution:
    """Resolution grows with the labels, within a budget that bounds the cubic cost of the evidence."""
    categorical_count = sum(column.is_categorical for column in inputs)
    curve_budget = int(np.clip(label_count, MIN_CURVE_BUDGET, MAX_CURVE_BUDGET))
    max_curve_rank = max(curve_budget // max(len(inputs) - categorical_count, 1) - 1, 0)
    curve_rank = min(int(np.clip(max(1.5 * label_count ** (1 / 3), min(label_count / 15, 20)), 4, 38)), max_curve_rank)
    coarse_knot_count = int(np.clip(2 * label_count ** (1 / 7) + 0.5, 5, 10))
    surface_rank = int(0.8 * (coarse_knot_count - 1) ** 2)
    if label_count >= FINE_SURFACE_LABEL_COUNT:
        coarse_knot_count, surface_rank = max(coarse_knot_count, 7), max(surface_rank, 20)
    return BasisResolution(
        knot_count=min(max(curve_rank + 2, 24), 3 * max_curve_rank + 4),
        curve_rank=curve_rank,
        level_count=max(LEVEL_BUDGET // max(categorical_count, 1), 2),
        coarse_knot_count=coarse_knot_count,
        surface_rank=surface_rank,
    )


def _choose_basis(
    inputs: Sequence[AdditiveInput], rows: Ints, likelihood: LabelLikelihood, interaction_count: int | None
) -> AdditiveBasis:
    resolution = _choose_resolution(inputs, len(rows))
    knot_rows = _sample_indices(len(inputs[0].values), KNOT_SAMPLE_SIZE)
    columns: list[ColumnBasis] = [build_column_basis(column, knot_rows, rows, resolution) for column in inputs]
    arrays = [column.values for column in inputs]
    index_scale = compute_index_scale(
        columns, [column.encoding.locate(values[knot_rows]) for column, values in zip(columns, arrays, strict=True)]
    )
    curves = AdditiveBasis(columns, [], resolution.surface_rank, index_scale)
    if interaction_count is None:
        interaction_count = min(len(rows) // LABELS_PER_SURFACE, MAX_SURFACE_COUNT)
    interaction_count = min(interaction_count, MAX_SURFACE_COEFFICIENT_COUNT // resolution.surface_rank)
    if not interaction_count or len(inputs) < 2:
        return curves

    sample = _sample_indices(len(rows), SCREENING_SAMPLE_SIZE)
    mode = _learn_variances(curves, arrays, rows[sample], likelihood.select_rows(sample))
    locations = curves.layout.locate_rows(arrays, rows[sample])
    score_gradient, curvatures = mode.likelihood.compute_derivatives(mode.scores)
    importances = _compute_importances(curves, curves.transform @ mode.coefficients, locations)
    noise_variance = mode.prior.noise_variance
    screener = PairScreener(
        columns, locations, importances, score_gradient / noise_variance, curvatures / noise_variance
    )
    select_pairs = screener.select_pairs_greedily if len(rows) > GREEDY_LABEL_THRESHOLD else screener.select_top_pairs
    pairs = select_pairs(interaction_count)
    return AdditiveBasis(columns, sorted(pairs), resolution.surface_rank, index_scale)


def _learn_variances(
    basis: AdditiveBasis, arrays: ColumnArrays, rows: Ints, likelihood: LabelLikelihood
) -> PosteriorMode:
    design, prior = build_design(basis, arrays, rows), HierarchicalPrior(basis, likelihood)
    if likelihood.name == "gaussian" or len(rows) <= 2 * SCREENING_SAMPLE_SIZE:
        mode = PosteriorMode(design, likelihood, prior, np.zeros_like(prior.mean))
        mode.maximize_evidence()
        return mode
    # Each Laplace iteration computes a Gram matrix, so run most of them on a sample.
    sample = _sample_indices(len(rows), SCREENING_SAMPLE_SIZE)
    initial = _learn_variances(basis, arrays, rows[sample], likelihood.select_rows(sample))
    mode = PosteriorMode(design, likelihood, initial.prior, initial.coefficients)
    mode.maximize_evidence(laplace_iterations=2)
    return mode
