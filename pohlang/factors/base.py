"""The interfaces and result types that the four factorization methods share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.special import softmax

from pohlang.errors import PohWarning
from pohlang.factors.bilinear_form import BilinearForm
from pohlang.factors.observations import Observations
from pohlang.factors.supervision import Supervision
from pohlang.factors.transforms import MatrixTransform
from pohlang.numerics.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class PairScorer:
    """Predicts pairs. Each parameter matrix ends with a row, at index -1, for ids unseen in training."""

    form: BilinearForm
    rows: Floats
    columns: Floats
    transform: MatrixTransform | None = None  # inverted to turn scores into predictions

    def __call__(self, first: Ints, second: Ints, side: Floats) -> Floats:
        """Return an array (pair_count, outcome_count) of probabilities or, with one outcome, predictions."""
        return self._to_outputs(self.form.compute_logits(self.rows, self.columns, first, second, side), first, second)

    def score_all_columns(self, rows: Ints) -> Floats:
        """Score `rows` against every column."""
        logits = self.form.compute_all_logits(self.rows[rows], self.columns[:-1])
        return self._to_outputs(logits, rows[:, None], np.arange(len(self.columns) - 1))

    def transpose(self) -> PairScorer:
        return PairScorer(self.form, self.columns, self.rows, self.transform and self.transform.transpose())

    def _to_outputs(self, logits: Floats, first: Ints, second: Ints) -> Floats:
        if logits.shape[-1] > 1:
            return softmax(logits, axis=-1)
        return self.transform.invert(logits[..., 0], first, second)[..., None] if self.transform else logits


class FoldIn(Protocol):
    def __call__(self, views: Sequence[Observations]) -> Floats:
        """Return the latent features of the rows of `views`, with the column parameters frozen."""


@dataclass(frozen=True, eq=False)
class TrainingResult:
    scorer: PairScorer
    fold_in: FoldIn
    latent: Floats
    objective: float
    convergence_info: Mapping[str, Any]  # the solver's status, for the summary
    label_weights: Floats | None = None
    warnings: Sequence[PohWarning] = field(default_factory=tuple)


@dataclass(frozen=True)
class TrainingConfig:
    rank: int
    penalty: float
    supervision: Sequence[Supervision] = ()
    is_joint: bool = False  # keep the jointly trained features instead of inferring them again without labels
    is_trial: bool = False  # a model-selection trial, which may stop early


class FactorTrainer(Protocol):
    """One method on one matrix. It caches the work that several ranks and penalties can share."""

    def estimate_penalty(self) -> float: ...

    def train(self, config: TrainingConfig) -> TrainingResult: ...


def build_convergence_info(iteration_count: int, converged: bool) -> dict[str, Any]:
    """Return the summary entries of a solver that gives no global optimality certificate."""
    return {"status": "local optimum" if converged else "iteration limit", "gap": None, "iterations": iteration_count}


def estimate_noise_threshold(observations: Observations, noise_std: float) -> float:
    """Return half the largest singular value that the observations would have as noise of `noise_std`.

    A penalty above a factor's singular value removes the factor, so a good penalty is near this threshold.
    """
    symmetrized = observations.symmetrize()
    active_counts = [np.count_nonzero(np.bincount(indices)) for indices in (symmetrized.first, symmetrized.second)]
    return max(noise_std * sum((len(symmetrized) / count) ** 0.5 for count in active_counts) / 2, 1e-6)
