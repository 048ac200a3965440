"""The penalty on a parameter matrix, which shrinks each row towards its prediction from side information.

This is how side information enters `mf` and `lfl`, and why a row without observations still gets features.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pohlang.numerics.dense import compute_gram, get_row_chunks
from pohlang.numerics.types import Floats
from pohlang.runtime.parallel import parallel_map

INTERCEPT_PENALTY = 0.01  # keeps the intercept of a never-observed outcome finite
EXPLAINED_PENALTY_FRACTION = 0.5  # on the part of a factor that side information predicts


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A row's prior, with mean side·coefficients + intercepts and per-column precision `penalties`."""

    coefficients: Floats
    intercepts: Floats
    marginal_mean: Floats  # the prior mean at the mean side information
    penalties: Floats

    def compute_mean(self, side: Floats) -> Floats:
        return (side @ self.coefficients + self.intercepts).astype(np.float32)

    def concatenate(self, other: GaussianPrior) -> GaussianPrior:
        return GaussianPrior(*(np.hstack(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


class SideInformationPenalty:
    """The minimum over G and b of Σ over columns of penalty/2 · (‖column − side·G − b‖² + ‖G‖²).

    The first `factor_count` columns also pay a fraction of ‖side·G‖². Otherwise they could grow at no cost while the
    other matrix's factors shrink to avoid their penalty. b is 0 for them, and for all columns unless `has_intercept`.
    """

    def __init__(self, side: Floats, penalties: Floats, factor_count: int, has_intercept: bool) -> None:
        self.side_means = side.mean(axis=0, dtype=np.float64)
        self.design = np.hstack([side - self.side_means, np.ones((len(side), 1))], dtype=side.dtype)
        self.penalties, self.factor_count = penalties, factor_count
        self.intercept_mask = has_intercept & (np.arange(len(penalties)) >= factor_count)
        self._side_gram = compute_gram(self.design, self.design)[:-1, :-1]
        self._ridge_inverses = [
            np.linalg.inv(self._side_gram * k + np.eye(side.shape[1])) for k in (1 + EXPLAINED_PENALTY_FRACTION, 1)
        ]

    def _regress(self, parameters: Floats) -> tuple[Floats, Floats]:
        moments = compute_gram(self.design, parameters)
        intercepts = self.intercept_mask * moments[-1] / (len(parameters) + INTERCEPT_PENALTY / self.penalties)
        moment_blocks = np.hsplit(moments[:-1], [self.factor_count])
        return np.hstack(
            [
                ridge_inverse @ moment_block
                for ridge_inverse, moment_block in zip(self._ridge_inverses, moment_blocks, strict=True)
            ]
        ), intercepts

    def fit_prior(self, parameters: Floats) -> GaussianPrior:
        coefficients, intercepts = self._regress(parameters)
        return GaussianPrior(coefficients, intercepts - self.side_means @ coefficients, intercepts, self.penalties)

    def compute_factor_gram(self, parameters: Floats) -> Floats:
        """Return the analog of UᵀU under this penalty. Its diagonal has the factors' column costs."""
        factors = parameters[:, : self.factor_count]
        moments = compute_gram(self.design, factors)[:-1]
        return compute_gram(factors, factors) - moments.T @ self._ridge_inverses[0] @ moments

    def compute_column_costs(self, parameters: Floats, gradient: Floats | None = None) -> Floats:
        """Return each column's cost at a penalty of 2, and add the full penalty's gradient to `gradient`."""
        coefficients, intercepts = self._regress(parameters)
        regression_weights = np.vstack([coefficients, intercepts], dtype=parameters.dtype)
        penalties = self.penalties.astype(parameters.dtype)

        def process_chunk(chunk: slice) -> Floats:
            deviations = parameters[chunk] - np.dot(self.design[chunk], regression_weights)
            if gradient is not None:
                gradient[chunk] += deviations * penalties
            return np.einsum("ij,ij->j", deviations, deviations)

        column_costs = np.sum(parallel_map(process_chunk, get_row_chunks(len(parameters))), axis=0, dtype=np.float64)
        column_costs += np.square(coefficients).sum(axis=0) + intercepts**2 * INTERCEPT_PENALTY / self.penalties
        factor_coefficients = coefficients[:, : self.factor_count]
        column_costs[: self.factor_count] += EXPLAINED_PENALTY_FRACTION * (
            factor_coefficients * (self._side_gram @ factor_coefficients)
        ).sum(axis=0)
        return column_costs

    def compute_cost(self, parameters: Floats, gradient: Floats | None = None) -> float:
        return float(self.compute_column_costs(parameters, gradient) @ self.penalties / 2)

    def build_preconditioner(self, curvature: Floats) -> Callable[[Floats, Floats], None]:
        """Invert the Hessian of this penalty plus a diagonal loss `curvature`, by Woodbury's identity.

        The low-rank term moves all rows together, which is unpenalized and so has far less curvature than moving one.
        """
        penalties = self.penalties.astype(curvature.dtype)
        inverse_diagonal, design, chunks = 1 / (curvature + penalties), self.design, get_row_chunks(len(curvature))
        coefficient_hessian = compute_gram(np.square(design), curvature * inverse_diagonal) * self.penalties
        coefficient_hessian[:-1] += self.penalties
        coefficient_hessian[:-1, : self.factor_count] += EXPLAINED_PENALTY_FRACTION * np.outer(
            np.diag(self._side_gram), penalties[: self.factor_count]
        )
        coefficient_hessian[-1] += np.where(self.intercept_mask, INTERCEPT_PENALTY, np.inf)

        def precondition(gradient: Floats, step: Floats) -> None:
            moments = np.sum(
                parallel_map(lambda chunk: design[chunk].T @ (gradient[chunk] * inverse_diagonal[chunk]), chunks),
                axis=0,
            )
            coefficient_step = (moments * self.penalties**2 / coefficient_hessian).astype(step.dtype)
            parallel_map(
                lambda chunk: np.multiply(
                    gradient[chunk] + np.dot(design[chunk], coefficient_step), inverse_diagonal[chunk], step[chunk]
                ),
                chunks,
            )

        return precondition
