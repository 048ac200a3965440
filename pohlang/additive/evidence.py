"""Estimate the prior variances and the noise variance by MacKay's fixed-point iteration on the evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from pohlang.additive.basis import AdditiveBasis
from pohlang.additive.likelihood import LabelLikelihood
from pohlang.numerics.types import Floats

# The expected total variance of each group's blocks, in units of the labels' variance.
GROUP_VARIANCES = {
    "directed slope": 0.15,
    "slope": 0.04,
    "category": 0.2,
    "missing": 0.1,
    "curve": 0.08,
    "rough curve": 0.05,
    "surface": 0.16,
}
FIXED_VARIANCES = {"intercept": 4.0, "index": 0.08}
INDEX_MEAN = 0.56
LOGIT_VARIANCE = 4.0  # takes the role of the labels' variance for classes
BLOCK_PRIOR_STRENGTH = 5.0  # hyperprior strengths, in effective parameters
GROUP_PRIOR_STRENGTH = 6.0
NOISE_PRIOR_STRENGTH = 3.0
NOISE_PRIOR_VARIANCE = 0.3
LOG_VARIANCE_TOLERANCE = 0.03


@dataclass(frozen=True)
class QuadraticLoss:
    """The loss up to a factor of 1 / noise variance: `constant` − `linear_term`·w + ½ wᵀ·`gram`·w for each output."""

    gram: Floats
    linear_term: Floats
    constant: float


class HierarchicalPrior:
    """Independent Gaussian coefficients. Each block's variance is shrunk towards that of its group."""

    def __init__(self, basis: AdditiveBasis, likelihood: LabelLikelihood) -> None:
        self._likelihood = likelihood
        unit_variance = 1.0 if likelihood.name == "gaussian" else LOGIT_VARIANCE
        self._starts = np.array([block.coefficients.start for block in basis.blocks])
        self._sizes = np.diff(self._starts, append=basis.coefficient_count)
        names, self._groups, counts = np.unique(
            [block.group for block in basis.blocks], return_inverse=True, return_counts=True
        )
        totals = np.array([(GROUP_VARIANCES | FIXED_VARIANCES)[name] for name in names])
        self._initial_group_variances = unit_variance * totals / counts
        self._is_fixed = np.isin(names, list(FIXED_VARIANCES))[self._groups]
        self.block_variances = self._initial_group_variances[self._groups]
        self.noise_variance = NOISE_PRIOR_VARIANCE if likelihood.name == "gaussian" else 1.0
        self.effective_parameter_count = 0.0
        self.mean = np.zeros((basis.coefficient_count, likelihood.targets.shape[1]))
        if likelihood.name != "multiclass":
            self.mean[1] = INDEX_MEAN * np.sqrt(unit_variance)

    @property
    def precision(self) -> Floats:
        return np.repeat(1 / self.block_variances, self._sizes)

    def build_hessian(self, gram: Floats) -> Floats:
        hessian = gram / self.noise_variance
        hessian.flat[:: len(gram) + 1] += self.precision
        return hessian

    def update_variances(self, loss: QuadraticLoss, max_iterations: int) -> Floats:
        """Iterate for a fixed quadratic loss, and return the last posterior mean."""
        output_count = self._likelihood.free_output_count
        for _ in range(max_iterations):
            precision = self.precision
            factor = cholesky(self.build_hessian(loss.gram).T, lower=True, overwrite_a=True, check_finite=False)
            right_side = loss.linear_term / self.noise_variance + precision[:, None] * self.mean
            coefficients = cho_solve((factor, True), right_side, check_finite=False)
            inverse_factor = dtrtri(factor, lower=True, overwrite_c=True)[0]
            posterior_variances = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
            parameter_counts = output_count * np.add.reduceat(1 - precision * posterior_variances, self._starts)
            squared_norms = np.add.reduceat(np.sum((coefficients - self.mean) ** 2, axis=1), self._starts)
            self.effective_parameter_count = float(parameter_counts.sum())

            previous = np.append(self.block_variances, self.noise_variance)
            self._update_block_variances(squared_norms, parameter_counts)
            if self._likelihood.name == "gaussian":
                self._update_noise_variance(loss, coefficients)
            changes = np.log(np.append(self.block_variances, self.noise_variance) / previous)
            if abs(changes).max() < LOG_VARIANCE_TOLERANCE:
                break
        return coefficients

    def _update_block_variances(self, squared_norms: Floats, parameter_counts: Floats) -> None:
        group_variances = (
            np.bincount(self._groups, squared_norms) + GROUP_PRIOR_STRENGTH * self._initial_group_variances
        ) / (np.bincount(self._groups, parameter_counts) + GROUP_PRIOR_STRENGTH)
        variances = (squared_norms + BLOCK_PRIOR_STRENGTH * group_variances[self._groups]) / (
            parameter_counts + BLOCK_PRIOR_STRENGTH
        )
        self.block_variances = np.where(self._is_fixed, self.block_variances, variances)

    def _update_noise_variance(self, loss: QuadraticLoss, coefficients: Floats) -> None:
        squared_error = 2 * loss.constant + np.vdot(coefficients, loss.gram @ coefficients - 2 * loss.linear_term)
        degrees_of_freedom = max(len(self._likelihood.weights) - self.effective_parameter_count, 0)
        self.noise_variance = float(max(squared_error, 0) + NOISE_PRIOR_STRENGTH * NOISE_PRIOR_VARIANCE) / (
            degrees_of_freedom + NOISE_PRIOR_STRENGTH
        )
