"""Move the prior mean so that the posterior mode reflects what the stated directions say about the slopes.

With few labels, the constrained mode sets each doubtful slope to zero, although the posterior mean of a slope that is
known to be positive is positive. Expectation propagation approximates that mean, and a shift of the prior mean puts
the unconstrained mode there, so that the fit remains one convex problem.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import erfcx

from pohlang.additive.basis import AdditiveBasis
from pohlang.additive.evidence import HierarchicalPrior, QuadraticLoss
from pohlang.numerics.types import Floats

SWEEP_COUNT = 4
MAX_SHIFT = 4.0  # in prior standard deviations; a larger shift would change little except the size of the objective
MIN_Z_SCORE = -3.0  # a slope further below zero is contradicted by the data, and is left to the constraints


def compute_prior_mean_shift(basis: AdditiveBasis, prior: HierarchicalPrior, loss: QuadraticLoss) -> Floats:
    """Return the (coefficients, 1) change of the prior mean."""
    blocks = [block for block in basis.blocks if block.group == "directed slope"]
    if not blocks:
        return np.zeros_like(prior.mean)
    slopes = np.zeros((basis.coefficient_count, len(blocks)))
    slopes[1] = basis.index_scale
    for position, block in enumerate(blocks):
        slopes[block.coefficients, position] = basis.columns[block.term_index].direction
    factor = cho_factor(prior.build_hessian(loss.gram), lower=True, check_finite=False)
    cross_covariance = cho_solve(factor, slopes, check_finite=False)
    mean = cross_covariance.T @ (loss.linear_term[:, 0] / prior.noise_variance + prior.precision * prior.mean[:, 0])
    covariance = slopes.T @ cross_covariance
    displacement = _estimate_truncated_mean(mean, covariance) - mean
    prior_std = np.sqrt(np.sum(slopes.T**2 / prior.precision, axis=1))
    multipliers = np.clip(np.linalg.solve(covariance, displacement), 0, MAX_SHIFT / prior_std)
    return (slopes @ multipliers / prior.precision)[:, None]


def _estimate_truncated_mean(mean: Floats, covariance: Floats) -> Floats:
    """Approximate the mean of a Gaussian truncated to the positive orthant, by expectation propagation."""
    mean, covariance = mean.copy(), covariance.copy()
    site_precisions, site_shifts = np.zeros((2, len(mean)))
    for index in np.tile(np.flatnonzero(mean > MIN_Z_SCORE * np.sqrt(covariance.diagonal())), SWEEP_COUNT):
        variance = covariance[index, index]
        cavity_variance = 1 / (1 / variance - site_precisions[index])
        cavity_mean = cavity_variance * (mean[index] / variance - site_shifts[index])
        z_score = cavity_mean / np.sqrt(cavity_variance)
        hazard = np.sqrt(2 / np.pi) / erfcx(-z_score / np.sqrt(2))
        tilted_mean = cavity_mean + np.sqrt(cavity_variance) * hazard
        tilted_variance = cavity_variance * max(1 - hazard * (hazard + z_score), 1e-4)
        site_precisions[index] = 1 / tilted_variance - 1 / cavity_variance
        site_shifts[index] = tilted_mean / tilted_variance - cavity_mean / cavity_variance
        gain = covariance[index] / variance
        mean += gain * (tilted_mean - mean[index])
        covariance += np.outer(gain, gain) * (tilted_variance - variance)
    return mean
