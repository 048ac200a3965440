"""SocDim, which uses the leading eigenvectors of the transformed matrix, and the code that `smf` shares with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pohlang.errors import PohWarning
from pohlang.factors.base import PairScorer, TrainingConfig, TrainingResult
from pohlang.factors.bilinear_form import build_least_squares_form
from pohlang.factors.observations import Observations
from pohlang.factors.transforms import MatrixTransform, TransformKind
from pohlang.numerics.dense import compute_column_dots, multiply_tall
from pohlang.numerics.eigensolver import RESIDUAL_TOLERANCE, Eigenpairs, GramOperator, compute_leading_eigenpairs
from pohlang.numerics.sparse_low_rank import SparsePlusLowRank
from pohlang.numerics.types import Floats


@dataclass(frozen=True, eq=False)
class SpectralFoldIn:
    """A row's features are its transformed entries times fixed `matrices`, summed over its views."""

    transform: MatrixTransform
    matrices: Sequence[Floats]
    symmetrizes_graph: bool = False  # a directed graph is read as its matrix plus its transpose

    def __call__(self, views: Sequence[Observations]) -> Floats:
        if self.symmetrizes_graph:
            views = [_combine_directions(*views)]
        transforms, dtype = (self.transform, self.transform.transpose()), self.matrices[0].dtype.type
        merged = zip([view.average_duplicates() for view in views], transforms, strict=False)
        return self.project([transform.refit_rows(view).build_operator(view, dtype) for view, transform in merged])

    def project(self, operators: Sequence[SparsePlusLowRank]) -> Floats:
        first, *others = (operator @ matrix for operator, matrix in zip(operators, self.matrices, strict=False))
        return sum(others, first)


def _combine_directions(outgoing: Observations, incoming: Observations) -> Observations:
    """Merge both directions into one view: summed with implicit feedback, and otherwise averaged later."""
    combined = outgoing.average_duplicates().concatenate(incoming.average_duplicates())
    return combined.sum_duplicates() if combined.is_implicit_feedback else combined


class SpectralTrainerBase:
    """The transformed matrix and its eigenpairs, which are computed once for `max_rank` and reused."""

    def __init__(self, observations: Observations, transform: TransformKind, seed: int, max_rank: int) -> None:
        self.observations, self.seed, self.max_rank = observations, seed, max_rank
        merged = observations.symmetrize().average_duplicates()
        self.transform = MatrixTransform.fit(merged, transform).discount_small_components(merged)
        magnitudes = np.abs(merged.values[merged.values != 0])
        # Imputed entries and uneven weights give a range of eigenvalues too wide for float32.
        is_well_scaled = observations.is_implicit_feedback and magnitudes.max(initial=0) <= 100 * magnitudes.min(
            initial=np.inf
        )
        self.matrix = self.transform.build_operator(merged, np.float32 if is_well_scaled else np.float64)
        self._eigenpairs: Eigenpairs | None = None

    @cached_property
    def squared_norm(self) -> float:
        return self.matrix.compute_squared_frobenius_norm()

    @property
    def is_wide(self) -> bool:
        return self.matrix.shape[0] <= self.matrix.shape[1]

    def get_eigenpairs(self, operator: SparsePlusLowRank | GramOperator, rank: int) -> Eigenpairs:
        if self._eigenpairs is None or len(self._eigenpairs.values) < rank:
            self._eigenpairs = compute_leading_eigenpairs(
                operator, max(rank, self.max_rank), np.random.default_rng(self.seed)
            )
        return replace(
            self._eigenpairs, values=self._eigenpairs.values[:rank], vectors=self._eigenpairs.vectors[:, :rank]
        )

    def compute_svd(self, rank: int) -> tuple[Floats, Eigenpairs, Floats]:
        """Return the left vectors, singular values and right vectors, via the smaller Gram matrix."""
        wide_matrix, tall_matrix = (self.matrix, self.matrix.T) if self.is_wide else (self.matrix.T, self.matrix)
        eigenpairs = self.get_eigenpairs(GramOperator([(wide_matrix, tall_matrix)]), rank)
        other_vectors = tall_matrix @ eigenpairs.vectors
        values = np.sqrt(compute_column_dots(other_vectors, other_vectors))
        # A rank above that of the matrix adds only zero columns.
        rank_tolerance = max(values.max() * np.finfo(other_vectors.dtype).eps ** 0.6, 1e-12)
        other_vectors /= np.where(values > rank_tolerance, values, np.inf).astype(other_vectors.dtype)
        left, right = (eigenpairs.vectors, other_vectors) if self.is_wide else (other_vectors, eigenpairs.vectors)
        return left, replace(eigenpairs, values=values), right

    def build_scorer(self, rows: Floats, columns: Floats) -> PairScorer:
        parameters = [np.zeros((len(factors) + 1, factors.shape[1] + 1), factors.dtype) for factors in (rows, columns)]
        for padded, factors in zip(parameters, (rows, columns), strict=True):
            padded[:-1, :-1], padded[-1, :-1] = factors, factors.mean(axis=0, dtype=np.float64)
        return PairScorer(build_least_squares_form(rows.shape[1]), parameters[0], parameters[1], self.transform)


class SocDimTrainer(SpectralTrainerBase):
    """Uses the eigenvectors of a symmetrized graph, or the singular vectors of a bipartite matrix."""

    def __init__(self, observations: Observations, transform: TransformKind, seed: int, max_rank: int) -> None:
        self.is_symmetrized = observations.layout == "directed"
        super().__init__(
            replace(_combine_directions(*observations.get_views()), layout="directed")
            if self.is_symmetrized
            else observations,
            transform,
            seed,
            max_rank,
        )

    def estimate_penalty(self) -> float:
        return 0.0

    def train(self, config: TrainingConfig) -> TrainingResult:
        if self.observations.is_graph:
            eigenpairs = self.get_eigenpairs(self.matrix, config.rank)
            left = right = eigenpairs.vectors
        else:
            left, eigenpairs, right = self.compute_svd(config.rank)
        # A row times an eigenvector is its entry times the eigenvalue, so weak features are scaled down.
        fold_in = SpectralFoldIn(self.transform, [np.ascontiguousarray(right)], self.is_symmetrized)
        scorer = self.build_scorer(left, multiply_tall(right, np.diag(eigenpairs.values)))
        objective = max(self.squared_norm - float(eigenpairs.values @ eigenpairs.values), 0.0)
        status = "optimal" if eigenpairs.residual <= RESIDUAL_TOLERANCE else "approximate"
        convergence_info = {
            "status": status,
            "gap": None,
            "iterations": eigenpairs.product_count,
            "residual": eigenpairs.residual,
        }
        return TrainingResult(
            scorer,
            fold_in,
            fold_in.project([self.matrix]),
            objective,
            convergence_info,
            None,
            self._build_warnings(eigenpairs),
        )

    def _build_warnings(self, eigenpairs: Eigenpairs) -> list[PohWarning]:
        component_count = int((eigenpairs.values > 1 - 1e-5).sum())
        if self.transform.kind != "laplacian" or component_count < max(len(eigenpairs.values) / 2, 3):
            return []
        message = (
            f"{component_count} of the {len(eigenpairs.values)} latent "
            "features only tell the graph's separate parts apart"
        )
        return [PohWarning(message, hint="raise the rank, or use `transform modularity`")]
