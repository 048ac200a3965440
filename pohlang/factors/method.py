"""A factorization method with its options resolved."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pohlang.factors.als import AlsTrainer
from pohlang.factors.base import FactorTrainer, PairScorer
from pohlang.factors.lfl import LflTrainer
from pohlang.factors.observations import Observations
from pohlang.factors.smf import SmfTrainer
from pohlang.factors.spectral import SocDimTrainer
from pohlang.factors.transforms import TransformKind
from pohlang.numerics.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class FactorMethod:
    name: Literal["mf", "socdim", "smf", "lfl"]
    transform: TransformKind
    levels: Floats  # the outcomes of lfl, ascending; empty for other methods
    is_ordinal: bool
    seed: int

    def build_trainer(self, observations: Observations, max_rank: int = 0) -> FactorTrainer:
        """Return a trainer. `max_rank` is the highest rank that will be requested, if there are several."""
        if self.name == "lfl":
            return LflTrainer(observations, self.transform, self.levels, self.is_ordinal, self.seed)
        if self.name == "mf":
            return AlsTrainer(observations, self.transform, self.seed)
        return (SmfTrainer if self.name == "smf" else SocDimTrainer)(observations, self.transform, self.seed, max_rank)

    def compute_expected_values(self, outputs: Floats) -> Floats:
        """Return the expected value of each pair from the `outputs` of a `PairScorer`."""
        return outputs @ self.levels if self.name == "lfl" else outputs[..., 0]

    def score_rows(self, scorer: PairScorer, rows: Ints, is_undirected: bool) -> Floats:
        """Return the expected values of `rows` against every column."""
        scores = self.compute_expected_values(scorer.score_all_columns(rows))
        if is_undirected and self.name == "mf":
            return (scores + self.compute_expected_values(scorer.transpose().score_all_columns(rows))) / 2
        return scores


def compute_min_norm(latent: Floats) -> float:
    """Return the norm below which a row is rounding noise, as in a component that no feature describes."""
    return max(1e-3 * float(np.sqrt(np.square(latent).sum(dtype=np.float64) / len(latent))), 1e-12)


def normalize_rows(latent: Floats, min_norm: float) -> Floats:
    """Scale rows to unit norm, or to 0 if their norm is at most `min_norm`.

    In a graph, a row's norm mostly reflects its degree, and its direction its community.
    """
    norms = np.sqrt(np.einsum("ij,ij->i", latent, latent))
    return latent / np.where(norms > min_norm, norms, np.inf)[:, None]
