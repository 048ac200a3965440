"""The co-occurrence model: each column's presence is regressed on that of all other columns.

This is Steck's EASE (2019), restricted to the leading singular vectors of the degree-normalized matrix. One
decomposition then serves every rank and penalty, and the model is bilinear like any other factor.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pohlang.factors.base import PairScorer
from pohlang.factors.bilinear_form import build_least_squares_form
from pohlang.factors.observations import Observations
from pohlang.factors.spectral import SpectralTrainerBase
from pohlang.factors.top_lists import ListValidator
from pohlang.numerics.dense import multiply_tall
from pohlang.numerics.types import Floats, Ints

ROW_DEGREE_EXPONENT = 0.25
COLUMN_DEGREE_EXPONENT = 0.2
MAX_RANK = 256
MAX_DENSE_RANK = 512  # if the matrix's smaller dimension is at most twice this
MAX_FACTOR_ENTRIES = 64_000_000  # (row count + column count) times the rank
PENALTY_GRID_RATIO = 2.0
MAX_PENALTY_STEP = 8


@dataclass(frozen=True)
class CooccurrenceConfig:
    rank: int
    penalty: float
    truncation_count: int = 4  # the models of rank, rank / 2, rank / 4 and so on are averaged


class CooccurrenceTrainer:
    """Reads only which entries are observed, not their values."""

    def __init__(self, observations: Observations, seed: int, rank: int | None = None) -> None:
        entries = replace(observations.symmetrize().average_duplicates(), layout="bipartite", is_implicit_feedback=True)
        shape = entries.shape
        row_degrees = np.maximum(np.bincount(entries.first, minlength=shape[0]), 1)
        column_degrees = np.bincount(entries.second, minlength=shape[1])
        self.row_scales = row_degrees**ROW_DEGREE_EXPONENT
        self.column_scales = np.maximum(column_degrees, 1) ** COLUMN_DEGREE_EXPONENT
        self.is_cold_row = np.bincount(entries.first, minlength=shape[0]) == 0
        self.max_rank = rank or compute_max_rank(shape)
        normalized = replace(entries, values=1 / (self.row_scales[entries.first] * self.column_scales[entries.second]))
        self.left, eigenpairs, self.right = SpectralTrainerBase(normalized, "adjacency", seed, 0).compute_svd(
            self.max_rank
        )
        self.singular_values = eigenpairs.values.astype(np.float64)

    def train(self, config: CooccurrenceConfig) -> PairScorer:
        """Return a scorer in which a row without observations has the mean factors, and so ranks by popularity."""
        values, right = self.singular_values[: config.rank], self.right[:, : config.rank]
        shrinkage = values**2 / (values**2 + config.penalty)
        rows, columns = (np.zeros((len(factors) + 1, config.rank + 1), np.float32) for factors in (self.left, right))
        rows[:-1, :-1] = multiply_tall(self.left[:, : config.rank], np.diag(values * shrinkage))
        rows[:-1] *= self.row_scales[:, None]
        for halving_count in range(config.truncation_count):
            rank = max(config.rank >> halving_count, 1)
            # Dividing by 1 − leverage is the closed form for excluding each column from its own regression.
            leverages = np.square(right[:, :rank]) @ shrinkage[:rank]
            scales = self.column_scales / np.maximum(1 - leverages, 1e-3) / config.truncation_count
            columns[:-1, :rank] += right[:, :rank] * scales.astype(np.float32)[:, None]
        rows[np.append(self.is_cold_row, True)] = rows[:-1][~self.is_cold_row].mean(axis=0)
        columns[-1] = columns[:-1].mean(axis=0)
        return PairScorer(build_least_squares_form(config.rank), rows, columns)

    def select_config(self, validator: ListValidator) -> CooccurrenceConfig:
        """Search the penalty at the highest rank, then halve the rank while the validation loss decreases."""
        base_penalty = float(np.mean(self.singular_values[:64] ** 2))

        def build_config(rank: int, step: int) -> CooccurrenceConfig:
            return CooccurrenceConfig(rank, float(f"{base_penalty * PENALTY_GRID_RATIO**step:.3g}"))

        @cache
        def compute_loss(rank: int, step: int) -> float:
            scorer = self.train(build_config(rank, step))
            return validator.compute_loss(lambda rows: score_rows(scorer, rows))

        def search_penalty(rank: int, step: int) -> int:
            for direction in (1, -1):
                while abs(step + direction) <= MAX_PENALTY_STEP and (
                    compute_loss(rank, step + direction) < compute_loss(rank, step)
                ):
                    step += direction
            return step

        rank, step = self.max_rank, search_penalty(self.max_rank, 0)
        while rank > 1 and compute_loss(rank // 2, next_step := search_penalty(rank // 2, step)) < compute_loss(
            rank, step
        ):
            rank, step = rank // 2, next_step
        return build_config(rank, step)


def compute_max_rank(shape: tuple[int, int]) -> int:
    max_rank = MAX_DENSE_RANK if min(shape) <= 2 * MAX_DENSE_RANK else MAX_RANK
    return min(max_rank, *shape, max(MAX_FACTOR_ENTRIES // sum(shape), 8))


def score_rows(scorer: PairScorer, rows: Ints) -> Floats:
    """Return the scores (row_count, column_count) of a least-squares `scorer`."""
    return scorer.score_all_columns(rows)[..., 0]


def blend_scorers(factor: PairScorer, cooccurrence: PairScorer, weight: float) -> PairScorer:
    """Return the scorer of (1 − weight)·factor + weight·cooccurrence, for an untransformed `factor` without slopes."""
    rank = factor.form.rank
    rows = np.hstack([weight * cooccurrence.rows[:, :-1], (1 - weight) * factor.rows], dtype=np.float32)
    columns = np.hstack([cooccurrence.columns[:, :-1], factor.columns], dtype=np.float32)
    columns[:, -1] *= 1 - weight  # the bias
    return replace(factor, form=build_least_squares_form(cooccurrence.form.rank + rank), rows=rows, columns=columns)
