"""Training of one factor model: hyperparameter selection, fitting, and validation of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pohlang.errors import LimitError, PohWarning
from pohlang.factors.base import TrainingConfig, TrainingResult
from pohlang.factors.cooccurrence import CooccurrenceTrainer, blend_scorers
from pohlang.factors.method import FactorMethod, compute_min_norm, normalize_rows
from pohlang.factors.model_selection import select_hyperparameters
from pohlang.factors.observations import Observations
from pohlang.factors.supervision import Supervision
from pohlang.numerics.lbfgs import build_divergence_error
from pohlang.runtime.blas import single_threaded_blas

MAX_RANK = 2_000
MAX_PARAMETER_COUNT = 300_000_000
MIN_PENALTY = 1e-6  # replaces 0, so that a row without observations has a unique optimum


@dataclass(frozen=True, eq=False)
class FactorTrainingOutput:
    result: TrainingResult
    min_norm: float | None  # set if the latent rows were normalized
    summary: dict[str, Any]


def train_factor_model(
    observations: Observations,
    method: FactorMethod,
    rank: int | None = None,
    penalty: float | None = None,
    supervision: Sequence[Supervision] = (),
    joint: bool = False,
    is_list_task: bool = False,
) -> FactorTrainingOutput:
    """Train a model, selecting a `rank` or `penalty` that is None.

    `socdim` uses `supervision` only for that selection, and `mf` never uses it.
    """
    warnings = []
    if rank and rank > min(observations.shape):
        shape_text = f"{observations.shape[0]:,} by {observations.shape[1]:,}"
        warnings.append(
            PohWarning(f"a matrix of {shape_text} has no rank {rank:,}, so rank {min(observations.shape):,} is used")
        )
        rank = min(observations.shape)
    _check_size(observations, method, rank or 8)
    supervision = [target for target in supervision if target.weight > 0 and not np.isnan(target.labels).all()]
    omitted_options = ["rank"] * (rank is None) + ["penalty"] * (penalty is None and method.name != "socdim")
    penalty = None if penalty is None else max(penalty, MIN_PENALTY)
    summary: dict[str, Any] = {"method": method.name, "transform": method.transform, "pairs": len(observations)}
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):  # non-finite results raise below
        try:
            trainer = blend = None
            if omitted_options:
                selected = select_hyperparameters(
                    observations, method, rank, penalty, supervision if method.name != "mf" else (), is_list_task
                )
                rank, penalty, trainer, blend = selected.rank, selected.penalty, selected.trainer, selected.blend
                summary |= {"chosen_on": selected.criterion, "trials": selected.trials}
            config = TrainingConfig(rank or 1, penalty or 0.0, supervision, joint)
            result = (trainer or method.build_trainer(observations)).train(config)
            if blend:
                blend_config, weight = blend
                cooccurrence = CooccurrenceTrainer(observations, method.seed, blend_config.rank).train(blend_config)
                result = replace(result, scorer=blend_scorers(result.scorer, cooccurrence, weight))
                summary["cooccurrence_weight"] = weight
        except np.linalg.LinAlgError as error:
            raise build_divergence_error() from error
    outputs = (result.latent, result.scorer.rows, result.scorer.columns, result.objective)
    if not all(np.isfinite(output).all() for output in outputs):
        raise build_divergence_error()
    min_norm = compute_min_norm(result.latent) if observations.is_graph and not joint else None
    latent = np.ascontiguousarray(result.latent) if min_norm is None else normalize_rows(result.latent, min_norm)
    summary |= {"rank": rank, "penalty": None if method.name == "socdim" else penalty, "chosen": omitted_options}
    summary |= {"objective": result.objective, **result.convergence_info}
    if method.name == "lfl":
        summary["outcome"] = "ordinal" if method.is_ordinal else "nominal"
    return FactorTrainingOutput(
        replace(result, latent=latent, warnings=[*warnings, *result.warnings]), min_norm, summary
    )


def _check_size(observations: Observations, method: FactorMethod, rank: int) -> None:
    factored_count = 1 if method.is_ordinal else max(len(method.levels), 1)
    parameters_per_row = factored_count * (rank + observations.pair_side.shape[1]) + max(len(method.levels), 1)
    parameter_count = parameters_per_row * (
        observations.shape[0] if observations.is_graph and method.name != "mf" else sum(observations.shape)
    )
    if rank > MAX_RANK or parameter_count > MAX_PARAMETER_COUNT:
        limits = f"the limits are rank {MAX_RANK:,} and {MAX_PARAMETER_COUNT:,} parameters"
        hint = "lower the rank, or give fewer of the pairs' own columns as `side`"
        raise LimitError(f"this factor would have {parameter_count:,} parameters at rank {rank:,}; {limits}", hint=hint)
