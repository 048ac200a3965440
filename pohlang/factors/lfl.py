"""The latent feature log-linear model: p(X[i, j] = r) ∝ exp(U[i]ʳ·V[j]ʳ + biases + side information)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pohlang.errors import PohWarning
from pohlang.factors.base import (
    PairScorer,
    TrainingConfig,
    TrainingResult,
    build_convergence_info,
    estimate_noise_threshold,
)
from pohlang.factors.bilinear_form import BilinearForm
from pohlang.factors.label_loss import LabelLoss
from pohlang.factors.observation_loss import ObservationLoss
from pohlang.factors.observation_objective import ObservationObjective
from pohlang.factors.observations import Observations
from pohlang.factors.prior import GaussianPrior
from pohlang.factors.random_effects import fit_random_effects
from pohlang.factors.transforms import MatrixTransform, TransformKind
from pohlang.numerics.batched_lbfgs import minimize_batched
from pohlang.numerics.dense import unflatten_arrays
from pohlang.numerics.lbfgs import minimize_lbfgs
from pohlang.numerics.types import Floats

NEGATIVES_PER_OBSERVATION = 3
NEGATIVES_PER_ROW = 10
MIN_NEGATIVE_COUNT = 500_000
ROW_TOLERANCE = 1e-10  # tight enough that the result does not depend on the batch


def build_outcome_form(levels: Floats, is_ordinal: bool, slope_count: int) -> BilinearForm:
    """Give each nominal outcome its own factors; ordinal outcomes share one set, times the centered level.

    Ordinal biases are polynomials in the level. Higher degrees learn larger penalties, which keeps the biases smooth.
    """
    level_count = len(levels)
    if not is_ordinal:
        return BilinearForm(np.eye(level_count), level_count, 0, slope_count)
    centered_levels = (levels - levels.mean()) * (level_count - 1) / np.ptp(levels)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, level_count), level_count - 1)
    powers[:, 1] = centered_levels
    basis = np.linalg.qr(powers)[0].T[1:] * np.linalg.norm(centered_levels)
    basis[0] = centered_levels
    return BilinearForm(basis, 1, 0, slope_count)


@dataclass(frozen=True, eq=False)
class SampledObservations:
    """Observations with sampled negatives, and with each value replaced by its level index."""

    observations: Observations
    offsets: Floats  # added to the outcomes' logits
    negative_sampling_rate: float

    @classmethod
    def from_training_data(
        cls, observations: Observations, levels: Floats, rng: np.random.Generator
    ) -> SampledObservations:
        sampling_rate = 1.0
        if observations.is_implicit_feedback:
            observations = observations.take(observations.values != 0)
            negative_count = max(
                NEGATIVES_PER_OBSERVATION * len(observations),
                NEGATIVES_PER_ROW * observations.shape[0],
                MIN_NEGATIVE_COUNT,
            )
            sampling_rate = min(negative_count / max(observations.cell_count - len(observations), 1), 1.0)
            observations = observations.concatenate(observations.sample_negatives(negative_count, rng))
        return cls._from_sampled(observations, levels, sampling_rate)

    @classmethod
    def from_new_rows(cls, observations: Observations, levels: Floats, sampling_rate: float) -> SampledObservations:
        """Sample negatives for new rows at the `sampling_rate` of training."""
        if observations.is_implicit_feedback:
            observations = observations.take(observations.values != 0)
            observations = observations.concatenate(observations.sample_negatives_by_row(sampling_rate))
        return cls._from_sampled(observations, levels, sampling_rate)

    @classmethod
    def _from_sampled(cls, observations: Observations, levels: Floats, sampling_rate: float) -> SampledObservations:
        """Add the logit offset log(`sampling_rate`), which corrects for subsampling the zeros."""
        offsets = np.where(levels == 0, np.log(sampling_rate), 0.0)
        level_indices = np.searchsorted((levels[1:] + levels[:-1]) / 2, observations.values)
        return cls(replace(observations, values=level_indices.astype(np.float32)), offsets, sampling_rate)

    def build_loss(self, transform: MatrixTransform | None) -> ObservationLoss:
        """Return the loss. Outcomes cannot be rescaled, so the Laplacian's 1/√(dᵢ·dⱼ) weights each loss term."""
        weights = None
        if transform and transform.kind == "laplacian":
            row_degrees, column_degrees = transform.row_degrees + 1, transform.column_degrees + 1
            mean_degree_product = (transform.total_degree / len(transform.row_fill) + 1) * column_degrees.mean()
            weights = np.sqrt(
                mean_degree_product / (row_degrees[self.observations.first] * column_degrees[self.observations.second])
            )
        return ObservationLoss(self.observations, weights, self.offsets)


def _append_log_degrees(side: Floats, degrees: Floats) -> Floats:
    """Append log degrees to `side`: modularity's null model dᵢ·dⱼ/2|E| is additive in the logits."""
    return np.column_stack([side, np.log1p(degrees).astype(np.float32)])


class LflTrainer:
    def __init__(
        self, observations: Observations, transform: TransformKind, levels: Floats, is_ordinal: bool, seed: int
    ) -> None:
        self.levels, self.seed = levels, seed
        self.transform = (
            None
            if transform == "adjacency"
            else MatrixTransform.fit(observations.symmetrize().average_duplicates(), transform)
        )
        if self.transform and transform == "modularity":
            row_side = _append_log_degrees(observations.row_side, self.transform.row_degrees)
            column_side = _append_log_degrees(observations.column_side, self.transform.column_degrees)
            observations = replace(observations, row_side=row_side, column_side=column_side)
        self.sampled = SampledObservations.from_training_data(observations, levels, np.random.default_rng(seed))
        self.form = build_outcome_form(levels, is_ordinal, observations.pair_side.shape[1])
        self.loss = self.sampled.build_loss(self.transform)
        self.effects = fit_random_effects(self.sampled.observations, self.loss, self.form)

    def estimate_penalty(self) -> float:
        return estimate_noise_threshold(self.sampled.observations, self.effects.gradient_std)

    def build_objective(self, config: TrainingConfig) -> ObservationObjective:
        labels = LabelLoss(config.supervision, logistic=True) if config.supervision else None
        form = replace(self.form, rank=config.rank)
        return ObservationObjective(
            self.sampled.observations, self.loss, form, self.effects.penalties, config.penalty, labels
        )

    def train(self, config: TrainingConfig) -> TrainingResult:
        objective = self.build_objective(config)
        initial_point = objective.build_initial_point(self.effects.parameters, np.random.default_rng(self.seed))
        tolerance, max_iterations = (1e-4, 60) if config.is_trial else (1e-5, 400)
        result = minimize_lbfgs(
            objective, initial_point, objective.build_preconditioner, tolerance, max_iterations, "Training lfl"
        )
        parameter_blocks, (rows, columns) = (
            unflatten_arrays(result.point, objective.shapes),
            objective.get_parameter_matrices(result.point),
        )
        gaussian_priors = [
            prior.fit_prior(parameters) for prior, parameters in zip(objective.priors, parameter_blocks, strict=False)
        ]
        column_parameters, gaussian_prior, marginal_means = (
            [columns],
            gaussian_priors[0],
            [gaussian_prior.marginal_mean for gaussian_prior in gaussian_priors],
        )
        if objective.layout == "directed":
            column_parameters.append(
                np.hstack([objective.mix_factors(rows, parameter_blocks[2]), rows[:, objective.form.factor_count :]])
            )
            gaussian_prior = gaussian_prior.concatenate(gaussian_priors[1])
            marginal_means[1] = np.append(np.zeros(objective.form.factor_count), marginal_means[1])
        fold_in = LflFoldIn(
            objective.form,
            objective.feature_count,
            column_parameters,
            gaussian_prior,
            self.levels,
            self.transform,
            self.sampled.negative_sampling_rate,
        )
        latent = rows[:, : objective.feature_count]
        if config.supervision and not config.is_joint:
            losses = [self.loss]
            if self.sampled.observations.is_graph:
                views = zip(self.sampled.observations.get_views(), fold_in.get_view_transforms(), strict=False)
                losses = [replace(self.sampled, observations=view).build_loss(transform) for view, transform in views]
            sides = [self.sampled.observations.row_side, self.sampled.observations.column_side]
            latent = fold_in.solve(losses, sides)
        padded = [
            np.vstack(pair, dtype=np.float32) for pair in ((rows, marginal_means[0]), (columns, marginal_means[-1]))
        ]
        convergence_info, warnings = build_convergence_info(result.iteration_count, result.converged), []
        if self.sampled.negative_sampling_rate < 1:
            convergence_info["zeros_sampled"] = self.sampled.negative_sampling_rate
            warnings = [
                PohWarning(
                    f"lfl learned from a sample of {self.sampled.negative_sampling_rate:.2%} of the unlisted pairs"
                )
            ]
        return TrainingResult(
            PairScorer(objective.form, padded[0], padded[1]),
            fold_in,
            latent,
            result.value,
            convergence_info,
            parameter_blocks[3],
            warnings,
        )


@dataclass(frozen=True, eq=False)
class LflFoldIn:
    """Folds in rows with the column parameters frozen, which is a convex problem for each row.

    A row of a directed graph has two views, which share its factors and have separate effects.
    """

    form: BilinearForm
    feature_count: int
    column_parameters: Sequence[Floats]  # one matrix per view
    gaussian_prior: GaussianPrior
    levels: Floats
    transform: MatrixTransform | None
    negative_sampling_rate: float

    def get_view_transforms(self) -> list[MatrixTransform | None]:
        return [self.transform, self.transform and self.transform.transpose()]

    def __call__(self, views: Sequence[Observations]) -> Floats:
        losses, sides = [], []
        for view, training_transform in zip(views, self.get_view_transforms(), strict=False):
            transform = training_transform and training_transform.refit_rows(view.average_duplicates())
            losses.append(
                SampledObservations.from_new_rows(view, self.levels, self.negative_sampling_rate).build_loss(transform)
            )
            is_modularity = transform and transform.kind == "modularity"
            sides.append(
                _append_log_degrees(view.row_side, transform.row_degrees)
                if transform and is_modularity
                else view.row_side
            )
        return self.solve(losses, sides)

    def solve(self, losses: Sequence[ObservationLoss], sides: Sequence[Floats]) -> Floats:
        form, penalties = self.form, self.gaussian_prior.penalties.astype(np.float32)
        prior_mean = self.gaussian_prior.compute_mean(sides[0])
        if len(losses) > 1:
            prior_mean[:, form.parameter_count :] = self.gaussian_prior.compute_mean(sides[1])[
                :, form.parameter_count :
            ]
        view_columns = [
            slice(form.parameter_count),
            np.r_[: form.factor_count, form.parameter_count : prior_mean.shape[1]],
        ]

        def compute_data_term(parameters: Floats, compute_curvature: bool) -> tuple[Floats, Floats]:
            values, result = np.zeros(len(parameters)), np.zeros_like(parameters)
            for loss, columns, parameter_columns in zip(losses, self.column_parameters, view_columns, strict=False):
                rows = np.ascontiguousarray(parameters[:, parameter_columns])
                view_derivatives = np.zeros_like(rows)
                loss.add_gradient(form, (rows, columns), (view_derivatives, None), compute_curvature, values)
                result[:, parameter_columns] += view_derivatives
            return values, result

        def objective(parameters: Floats) -> tuple[Floats, Floats]:
            values, gradient = compute_data_term(parameters, compute_curvature=False)
            deviations = parameters - prior_mean
            return (values + np.square(deviations) @ penalties / 2)[:, None], gradient + deviations * penalties

        def compute_hessian_diagonal(parameters: Floats) -> Floats:
            return compute_data_term(parameters, compute_curvature=True)[1] + penalties

        return minimize_batched(objective, prior_mean, compute_hessian_diagonal, ROW_TOLERANCE)[:, : self.feature_count]
