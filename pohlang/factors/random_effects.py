"""Biases and slopes as random effects, with a variance learned for each kind, for rows and for columns.

A single penalty cannot suit them all: column biases may vary ten times as much as row slopes.
"""

from dataclasses import dataclass, replace

import numpy as np

from pohlang.factors.bilinear_form import BilinearForm
from pohlang.factors.observation_loss import ObservationLoss
from pohlang.factors.observation_objective import ObservationObjective
from pohlang.factors.observations import Observations
from pohlang.numerics.dense import flatten_arrays, unflatten_arrays
from pohlang.numerics.lbfgs import minimize_lbfgs
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Floats

ITERATION_COUNT_RANGE = (3, 6)
MAX_OBSERVATION_PASSES = 10_000_000  # observations times iterations
MAX_COLLINEARITY_MULTIPLICATIONS = 1e8  # per iteration; limits the rows sampled for collinearity
PRIOR_VARIANCE = 0.003  # a pseudo-observation that determines the variance when the data are uninformative


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Biases and slopes fitted without factors, and their penalties, each as [rows, columns]."""

    parameters: list[Floats]
    penalties: list[Floats]
    gradient_std: float  # of the loss's derivative in one observation's score


def fit_random_effects(observations: Observations, loss: ObservationLoss, form: BilinearForm) -> RandomEffects:
    form = replace(form, rank=0)
    initial_penalties = np.where(np.arange(form.effect_count) < form.factored_count, 8.0, 40.0)
    objective = ObservationObjective(observations, loss, form, [initial_penalties, initial_penalties], 1.0, None)
    vector = flatten_arrays([np.zeros(shape, np.float32) for shape in objective.shapes])
    sides = [observations.symmetrize(), observations.transpose()][: len(objective.priors)]
    collinearities = [_EffectCollinearity(side, form) for side in sides]
    dispersion = 1.0
    for iteration in range(int(np.clip(MAX_OBSERVATION_PASSES // len(observations), *ITERATION_COUNT_RANGE))):
        result = minimize_lbfgs(
            objective, vector, objective.build_preconditioner, 1e-6, 5 if iteration else 8, "Fitting biases"
        )
        vector, curvatures = result.point, objective.compute_curvatures(result.point)
        parameters = unflatten_arrays(vector, objective.shapes)[: len(collinearities)]
        if form.basis.shape[1] == 1:  # squared error is a log-likelihood times twice the noise's variance
            dispersion = max(2 * result.value / len(observations), 1e-30)
        for prior, side_parameters, curvature, collinearity in zip(
            objective.priors, parameters, curvatures, collinearities, strict=False
        ):
            effective_dof, information = collinearity.compute_effective_dof(curvature, prior.penalties)
            column_costs, variances = prior.compute_column_costs(side_parameters) / dispersion, 1 / prior.penalties
            # Fisher scoring of the marginal likelihood, with a shrinking trust region for convergence.
            trust_radius = 5 ** (0.8**iteration)
            step = (column_costs + PRIOR_VARIANCE - (effective_dof + 1) * variances) / (information + 1)
            prior.penalties = np.maximum(
                1 / np.clip(variances + 0.8 * step, variances / trust_radius, variances * trust_radius), 0.02
            )
    gradient_std = np.sqrt(curvatures[0][:, 0].sum(dtype=np.float64) / len(sides[0]) * dispersion)
    return RandomEffects(parameters, [prior.penalties for prior in objective.priors], float(gradient_std))


class _EffectCollinearity:
    """The collinearity of a row's bias and slopes, estimated on a sample of rows.

    If a side column is constant over a row's observations, the row's slope on it adds no information.
    """

    def __init__(self, observations: Observations, form: BilinearForm) -> None:
        self.form, effect_count = form, form.slope_count + 1
        stride = (
            int(
                max(observations.shape[0] * effect_count**3, len(observations) * effect_count**2 / 8)
                // MAX_COLLINEARITY_MULTIPLICATIONS
            )
            + 1
        )
        self.rows = np.arange(0, observations.shape[0] if form.slope_count else 0, stride)
        self.moments = np.zeros((len(self.rows), effect_count, effect_count))  # the mean of x·xᵀ, with x = (1, side)
        if form.slope_count:
            observations = observations.take(observations.first % stride == 0)
            observations = observations.take(argsort_int32(observations.first))
            design = np.column_stack([np.ones(len(observations)), observations.pair_side])
            rows, starts, counts = np.unique(observations.first // stride, return_index=True, return_counts=True)
            for k in range(effect_count if len(observations) else 0):
                self.moments[rows, k] = np.add.reduceat(design * design[:, [k]], starts) / counts[:, None]

    def compute_effective_dof(self, curvature: Floats, penalties: Floats) -> tuple[Floats, Floats]:
        """Return, per column, the sum over rows of the data-determined fraction, and of its square."""
        form, data_fractions = self.form, curvature / (curvature + penalties)
        sums = np.array([data_fractions.sum(axis=0), np.square(data_fractions).sum(axis=0)])
        for component in range(form.factored_count if form.slope_count else 0):
            columns = np.append(component, len(form.basis) + component * form.slope_count + np.arange(form.slope_count))
            hessians = curvature[self.rows, component, None, None] * self.moments + np.diag(penalties[columns])
            joint_fractions = 1 - penalties[columns] * np.einsum("rkk->rk", np.linalg.inv(hessians))
            independent_fractions = data_fractions[self.rows][:, columns]
            for power in (1, 2):
                sums[power - 1, columns] *= ((joint_fractions**power).sum(axis=0) + 1e-9) / (
                    (independent_fractions**power).sum(axis=0) + 1e-9
                )
        return sums[0], sums[1]
