"""Matrix factorization by alternating least squares: ‖X − UVᵀ − biases‖² over known entries, plus penalties."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pohlang.factors.als_steps import ImplicitAlsStep, build_als_step, compute_transformed_values
from pohlang.factors.base import (
    PairScorer,
    TrainingConfig,
    TrainingResult,
    build_convergence_info,
    estimate_noise_threshold,
)
from pohlang.factors.bilinear_form import build_least_squares_form
from pohlang.factors.observation_loss import ObservationLoss
from pohlang.factors.observations import Observations
from pohlang.factors.prior import GaussianPrior, SideInformationPenalty
from pohlang.factors.random_effects import fit_random_effects
from pohlang.factors.transforms import MatrixTransform, TransformKind
from pohlang.numerics.dense import compute_balancing_transforms, multiply_tall
from pohlang.numerics.lbfgs import build_divergence_error
from pohlang.numerics.types import Floats
from pohlang.runtime.progress import track_progress

MAX_MOMENTUM = 0.9  # at most


class AlsTrainer:
    """Factorizes a graph like any other matrix, with separate row and column factors for each node."""

    def __init__(self, observations: Observations, transform: TransformKind, seed: int) -> None:
        self.layout, self.seed = observations.layout, seed
        self.transform = None
        if observations.is_implicit_feedback or transform != "adjacency":
            merged = observations.symmetrize().average_duplicates()
            self.transform = MatrixTransform.fit(merged, transform).discount_small_components(merged)
        self.observations = observations = replace(observations.symmetrize(), layout="bipartite")
        self.form = build_least_squares_form(0, observations.pair_side.shape[1])
        self.effects = None
        if not observations.is_implicit_feedback:
            self.effects = fit_random_effects(
                observations,
                ObservationLoss(replace(observations, values=compute_transformed_values(observations, self.transform))),
                self.form,
            )
        self.transforms = [self.transform, self.transform and self.transform.transpose()]
        self.steps = [
            build_als_step(*side)
            for side in zip((observations, observations.transpose()), self.transforms, strict=True)
        ]

    def estimate_penalty(self) -> float:
        if self.effects:
            return estimate_noise_threshold(self.observations, self.effects.gradient_std)
        return estimate_noise_threshold(
            self.observations,
            float(np.sqrt(np.mean(compute_transformed_values(self.observations, self.transform) ** 2))),
        )

    def train(self, config: TrainingConfig) -> TrainingResult:
        rank, form = config.rank, replace(self.form, rank=config.rank)
        parameters = [np.zeros((size, form.parameter_count), np.float32) for size in self.observations.shape]
        scale = (self.estimate_penalty() / self.observations.shape[1]) ** 0.5
        parameters[1][:, :rank] = np.random.default_rng(self.seed).standard_normal((len(parameters[1]), rank)) * scale
        sides, priors = (self.observations.row_side, self.observations.column_side), []
        for axis, side in enumerate(sides):
            penalties = np.full(form.parameter_count, config.penalty)
            if self.effects:
                parameters[axis][:, rank:], penalties[rank:] = (
                    self.effects.parameters[axis],
                    self.effects.penalties[axis],
                )
            priors.append(SideInformationPenalty(side, penalties, rank, has_intercept=axis == 0))

        value, sweep_count, converged = self._alternate(
            parameters, priors, *((5e-4, 15) if config.is_trial else (2e-5, 100))
        )
        gaussian_priors = [
            prior.fit_prior(side_parameters) for prior, side_parameters in zip(priors, parameters, strict=True)
        ]
        padded = [
            np.vstack([side_parameters, gaussian_prior.marginal_mean], dtype=np.float32)
            for side_parameters, gaussian_prior in zip(parameters, gaussian_priors, strict=True)
        ]
        view_count, feature_count = 2 if self.layout == "directed" else 1, rank + (self.layout == "bipartite")
        fold_in = AlsFoldIn(
            feature_count, parameters[::-1][:view_count], gaussian_priors[:view_count], self.transforms[:view_count]
        )
        latent = parameters[0][:, :feature_count]
        if self.layout == "directed":  # the columns predate the last row update
            columns = self.steps[1].solve(
                parameters[0], gaussian_priors[1].compute_mean(sides[1]), gaussian_priors[1].penalties
            )[0]
            latent = np.hstack([latent, columns[:, :feature_count]])
        scorer = PairScorer(form, padded[0], padded[1], self.transform)
        return TrainingResult(scorer, fold_in, latent, value, build_convergence_info(sweep_count, converged))

    def _alternate(
        self, parameters: list[Floats], priors: Sequence[SideInformationPenalty], tolerance: float, max_sweeps: int
    ) -> tuple[float, int, bool]:
        """Optimize `parameters` in place; return the objective, sweep count and convergence flag.

        The column parameters use Nesterov momentum, which restarts whenever the objective increases.
        """
        sides, rank = (self.observations.row_side, self.observations.column_side), priors[0].factor_count

        def solve_axis(axis: int) -> tuple[Floats, float]:
            mean = priors[axis].fit_prior(parameters[axis]).compute_mean(sides[axis])
            side_parameters, error = self.steps[axis].solve(parameters[1 - axis], mean, priors[axis].penalties)
            if not np.isfinite(error):
                raise build_divergence_error()
            return side_parameters, error

        def solve_rows(columns: Floats) -> tuple[Floats, float]:
            parameters[1] = columns
            rows, error = solve_axis(0)
            return rows, error + priors[0].compute_cost(rows) + priors[1].compute_cost(columns)

        # Most of a sparse matrix is unexplainable, so progress is relative to the explained part.
        zero_model_loss = self.steps[0].squared_norm if isinstance(self.steps[0], ImplicitAlsStep) else np.inf
        parameters[0], value = solve_rows(parameters[1])
        columns, momentum_steps, decreases = parameters[1], 0, [np.inf]
        with track_progress("Training mf") as report_progress:
            for sweep in range(1, max_sweeps + 1):
                previous_columns, columns, previous_value = columns, solve_axis(1)[0], value
                row_transform, column_transform = compute_balancing_transforms(
                    priors[0].compute_factor_gram(parameters[0]), priors[1].compute_factor_gram(columns)
                )
                for side_parameters, balancing_transform in (
                    (parameters[0], row_transform),
                    (columns, column_transform),
                    (previous_columns, column_transform),
                ):
                    side_parameters[:, :rank] = multiply_tall(side_parameters[:, :rank], balancing_transform)
                momentum = min(momentum_steps / (momentum_steps + 1), MAX_MOMENTUM)
                rows, value = solve_rows(columns + momentum * (columns - previous_columns))
                if momentum_steps and value > previous_value:
                    (rows, value), momentum_steps = solve_rows(columns), 0
                parameters[0], momentum_steps = rows, momentum_steps + 1
                # Momentum amplifies a sweep's decrease, and masks it near a turning point, so two sweeps are tested.
                decreases = [decreases[-1], (previous_value - value) / (1 + momentum_steps / 4)]
                if sweep >= 5 and max(decreases) <= tolerance * min(value, abs(zero_model_loss - value)):
                    return value, sweep, True
                report_progress(sweep / max_sweeps)
        return value, max_sweeps, False


@dataclass(frozen=True, eq=False)
class AlsFoldIn:
    """Folds in rows by one ALS half-step. A directed graph's rows get features for each of their two views."""

    feature_count: int
    column_parameters: Sequence[Floats]
    gaussian_priors: Sequence[GaussianPrior]
    transforms: Sequence[MatrixTransform | None]

    def __call__(self, views: Sequence[Observations]) -> Floats:
        parameters = []
        for view, columns, gaussian_prior, transform in zip(
            views, self.column_parameters, self.gaussian_priors, self.transforms, strict=True
        ):
            step = build_als_step(view, transform and transform.refit_rows(view.average_duplicates()))
            parameters.append(
                step.solve(columns, gaussian_prior.compute_mean(view.row_side), gaussian_prior.penalties)[0][
                    :, : self.feature_count
                ]
            )
        return np.hstack(parameters)
