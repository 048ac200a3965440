"""The Laplace posterior: intervals for strengths and ranks, and the influence of single games.

Only differences between strengths are observable, so all results describe a strength minus the mean strength.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from pohlang.comparisons.estimation import StrengthEstimate
from pohlang.comparisons.games import LOSS, WIN
from pohlang.comparisons.hessian import (
    ADVANTAGE_INDEX,
    THRESHOLD_INDEX,
    PosteriorHessian,
    build_parameter_gradient,
    compute_strengths,
)
from pohlang.comparisons.likelihood import compute_sigmoid, expand_likelihood
from pohlang.errors import DataError
from pohlang.numerics.types import Floats, Ints

DENSE_RANK_SAMPLE_COUNT = 2000
SPARSE_RANK_SAMPLE_COUNT = 400
VARIANCE_BATCH_COUNT, VARIANCE_BATCH_SIZE = 4, 16
# The prior variance's posterior mean exceeds its mode by this multiple of the variance of its logarithm. It is 1/2 for
# a log-normal and 1 for an inverse chi-squared posterior.
VARIANCE_SKEW = 0.75


@dataclass(frozen=True, eq=False)
class StrengthIntervals:
    """Rank 1 is the strongest item. Each interval contains its point estimate."""

    standard_errors: Floats
    lower: Floats
    upper: Floats
    ranks: Ints
    rank_lower: Ints
    rank_upper: Ints


@dataclass(frozen=True, eq=False)
class StrengthMarginals:
    """A Gaussian approximation of each strength's posterior."""

    mean_shifts: Floats  # the posterior mean minus the mode
    standard_errors: Floats
    conditional_errors: Floats  # given the prior variance
    covariance_factor: Floats | None  # F with conditional covariance F @ F.T; None above `DENSE_ITEM_LIMIT` items


def compute_ranks(strengths: Floats) -> Ints:
    """One plus the number of stronger items. Strengths equal to 9 decimals share a rank."""
    keys = -strengths.round(9)
    return np.searchsorted(np.sort(keys), keys) + 1


def _compute_centered_strengths(parameters: Floats, features: Floats) -> Floats:
    strengths = compute_strengths(parameters, features)
    return strengths - strengths.mean(axis=0)


def _estimate_variances(hessian: PosteriorHessian, generator: np.random.Generator) -> Floats:
    """Rao-Blackwellized variances: the conditional variance plus the sampled variance of the conditional mean."""
    item_count = len(hessian.features)
    diagonal = hessian.diagonal[:item_count]
    squares = np.zeros(item_count)
    for _ in range(VARIANCE_BATCH_COUNT):
        gradients = np.column_stack([hessian.sample_gradient(generator) for _ in range(VARIANCE_BATCH_SIZE)])
        samples = _compute_centered_strengths(hessian.solve_columns(gradients, tolerance=1e-4), hessian.features)
        squares += ((samples - gradients[:item_count] / diagonal[:, None]) ** 2).sum(axis=1)
    return 1 / diagonal + squares / (VARIANCE_BATCH_COUNT * VARIANCE_BATCH_SIZE)


def _move_to_posterior_mean(estimate: StrengthEstimate) -> tuple[Floats, PosteriorHessian]:
    """Return the mean's shift from the mode, and the Hessian at the mean, where the curvature is lower."""
    hessian, model = estimate.hessian, estimate.model
    if math.isinf(model.prior_variance):
        return np.zeros(len(model.strengths)), hessian
    shifts = _compute_centered_strengths(hessian.compute_mean_shift(estimate.parameters), hessian.features)
    limits = hessian.diagonal[: len(shifts)] ** -0.5  # the expansion holds for small shifts only
    shifts = shifts.clip(-limits, limits)
    expansion = expand_likelihood(hessian.expansion.games, model.strengths + shifts, model.advantage, model.threshold)
    return shifts, replace(hessian, expansion=expansion)


def _add_prior_uncertainty(estimate: StrengthEstimate, errors: Floats) -> Floats:
    """Widen `errors` for the error in the estimated prior variance, which changes both means and variances."""
    hessian = estimate.hessian
    prior_fractions = np.minimum(errors**2 / estimate.model.prior_variance, 1)
    log_variance_variance = 2 / (np.sum((1 - prior_fractions) ** 2) + 1)  # the inverse Fisher information
    prior_gradient = hessian.precisions * estimate.parameters
    prior_gradient[len(errors) :] = 0
    # The derivatives of the mode in the logarithm of the prior variance
    derivatives = _compute_centered_strengths(hessian.solve_columns(prior_gradient[:, None]), hessian.features)[:, 0]
    sensitivities = derivatives**2 + VARIANCE_SKEW * prior_fractions * errors**2
    return np.sqrt(errors**2 + log_variance_variance * sensitivities)


def approximate_marginals(estimate: StrengthEstimate, seed: int = 0) -> StrengthMarginals:
    """Above `DENSE_ITEM_LIMIT` items the variances are sampled."""
    (shifts, hessian), factor = _move_to_posterior_mean(estimate), None
    if hessian.is_dense:
        inverse_factor = np.linalg.inv(np.linalg.cholesky(hessian.build_matrix())).T
        factor = _compute_centered_strengths(inverse_factor, hessian.features)
        errors = np.linalg.norm(factor, axis=1)
    else:
        errors = np.sqrt(_estimate_variances(hessian, np.random.default_rng(seed)))
    total_errors = _add_prior_uncertainty(estimate, errors) if estimate.is_variance_estimated else errors
    return StrengthMarginals(shifts, total_errors, errors, factor)


def compute_new_item_error(estimate: StrengthEstimate) -> float:
    """The standard error of an item without games, averaged over the training items' features."""
    hessian = estimate.hessian
    item_count, feature_count = hessian.features.shape
    selectors = np.eye(len(hessian.precisions), feature_count, -item_count)
    covariance = hessian.solve_columns(selectors, tolerance=1e-3)[item_count:ADVANTAGE_INDEX]
    trend_variance = float(np.sum(covariance * (hessian.features.T @ hessian.features))) / item_count
    return math.sqrt(estimate.model.prior_variance + trend_variance)


def compute_intervals(
    estimate: StrengthEstimate, level: float = 0.9, seed: int = 0, strengths: Floats | None = None
) -> StrengthIntervals:
    """Central intervals of probability `level`, around `strengths` if they differ from those of `estimate`.

    Above `DENSE_ITEM_LIMIT` items the ranks treat the strengths as independent.
    """
    if not 0 < level < 1:
        raise ValueError(f"`level` must be between 0 and 1, not {level}")
    if math.isinf(estimate.model.prior_variance) and estimate.components.any():
        raise DataError("without a prior, groups of items that never met have no intervals", hint="fit with a prior")
    strengths = estimate.model.strengths if strengths is None else strengths
    marginals, generator = approximate_marginals(estimate, seed), np.random.default_rng([seed, 1])
    if (factor := marginals.covariance_factor) is not None:
        sample_count = DENSE_RANK_SAMPLE_COUNT
        deviations = iter(generator.standard_normal((sample_count, factor.shape[1])) @ factor.T)
    else:
        sample_count, errors = SPARSE_RANK_SAMPLE_COUNT, marginals.conditional_errors
        deviations = (errors * generator.standard_normal(len(strengths)) for _ in range(sample_count))
    means = strengths + marginals.mean_shifts
    sampled_ranks = np.empty((sample_count, len(strengths)), dtype=np.int32)
    positions = np.arange(1, len(strengths) + 1)
    for row, deviation in zip(sampled_ranks, deviations, strict=True):
        row[np.argsort(-means - deviation)] = positions
    sampled_ranks.sort(axis=0)
    tail_count = int((1 - level) / 2 * (sample_count - 1))
    ranks = compute_ranks(strengths)
    radii = NormalDist().inv_cdf((1 + level) / 2) * marginals.standard_errors
    return StrengthIntervals(
        standard_errors=marginals.standard_errors,
        lower=np.minimum(means - radii, strengths),
        upper=np.maximum(means + radii, strengths),
        ranks=ranks,
        rank_lower=np.minimum(sampled_ranks[tail_count], ranks),
        rank_upper=np.maximum(sampled_ranks[-1 - tail_count], ranks),
    )


def compute_game_influences(
    estimate: StrengthEstimate, item: int, first: Ints, second: Ints, outcomes: Ints, weights: Floats | None = None
) -> Floats:
    """For each fitted game, the strength of `item` minus its strength without that game, to first order."""
    model, hessian = estimate.model, estimate.hessian
    selector = np.full(len(model.strengths), -1 / len(model.strengths))
    selector[item] += 1
    response = hessian.solve_columns(build_parameter_gradient(selector, hessian.features)[:, None])[:, 0]
    strength_response = compute_strengths(response, hessian.features)
    differences = model.strengths[first] - model.strengths[second] + model.advantage
    win_slopes = (outcomes != LOSS) * compute_sigmoid(model.threshold - differences)
    loss_slopes = (outcomes != WIN) * compute_sigmoid(model.threshold + differences)
    threshold_slopes = win_slopes + loss_slopes
    if model.threshold:
        threshold_slopes += ((outcomes != WIN) & (outcomes != LOSS)) * 2 / np.expm1(-2 * model.threshold)
    difference_response = strength_response[first] - strength_response[second] + response[ADVANTAGE_INDEX]
    influences = (win_slopes - loss_slopes) * difference_response - threshold_slopes * response[THRESHOLD_INDEX]
    return influences if weights is None else influences * weights


def find_influential_games(influences: Floats, count: int) -> Ints:
    """The indices of the `count` games of largest absolute influence, largest first."""
    return np.argsort(-np.abs(influences), kind="stable")[:count]
