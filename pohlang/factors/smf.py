"""Supervised matrix factorization: ‖X − UVᵀ‖² + μ·‖Y − UW‖² + penalties, with V = UΛᵀ on a graph.

The square is expanded, so an evaluation costs O(nnz · rank + row_count · rank²), not O(entry count).
"""

from dataclasses import replace

import numpy as np

from pohlang.factors.base import TrainingConfig, TrainingResult, build_convergence_info, estimate_noise_threshold
from pohlang.factors.label_loss import LabelLoss
from pohlang.factors.spectral import SpectralFoldIn, SpectralTrainerBase
from pohlang.numerics.dense import (
    add_product,
    compute_balancing_transforms,
    compute_gram,
    compute_pseudo_inverse,
    flatten_arrays,
    multiply_tall,
    unflatten_arrays,
)
from pohlang.numerics.eigensolver import RESIDUAL_TOLERANCE, GramOperator
from pohlang.numerics.lbfgs import OptimizeResult, Preconditioner, minimize_lbfgs
from pohlang.numerics.sparse_low_rank import SparsePlusLowRank
from pohlang.numerics.types import Floats

MAX_ITERATIONS = 300


class SmfObjective:
    """The vector holds U, the coupling (V or Λ) and the label weights. `constant` stands for ‖X‖²."""

    def __init__(
        self,
        matrix: SparsePlusLowRank,
        layout: str,
        rank: int,
        penalty: float,
        label_loss: LabelLoss | None,
        constant: float,
    ) -> None:
        self.matrix, self.layout, self.penalty, self.label_loss, self.constant = (
            matrix,
            layout,
            penalty,
            label_loss,
            constant,
        )
        coupling_row_count = matrix.shape[1] if layout == "bipartite" else rank
        self.shapes = [
            (matrix.shape[0], rank),
            (coupling_row_count, rank),
            (rank + 1, label_loss.output_count if label_loss else 0),
        ]

    def compute_normal_matrix(self, coupling: Floats, row_gram: Floats) -> Floats:
        """Return half the Hessian in one row's features, with all else frozen. `row_gram` is UᵀU."""
        if self.layout == "bipartite":
            products = compute_gram(coupling, coupling)
        else:
            products = coupling @ row_gram @ coupling.T + coupling.T @ row_gram @ coupling
        return products + self.penalty / 2 * np.eye(len(row_gram))

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(vector), vector.dtype)
        rows, coupling, weights = unflatten_arrays(vector, self.shapes)
        row_gradient, coupling_gradient, weight_gradient = unflatten_arrays(gradient, self.shapes)
        row_gram, identity = compute_gram(rows, rows), np.eye(rows.shape[1])
        transposed_product = (self.matrix if self.layout == "undirected" else self.matrix.T) @ rows
        if self.layout == "bipartite":
            self.matrix.accumulate(row_gradient, 0.0, -2.0, coupling)
            coupling_gradient -= 2 * transposed_product
            add_product(coupling_gradient, coupling, 2 * row_gram + self.penalty * identity)
            coupling_gram = compute_gram(coupling, coupling)
            value = (row_gram * coupling_gram).sum() - 2 * np.trace(compute_gram(transposed_product, coupling))
            value += self.penalty / 2 * np.trace(coupling_gram)
        else:
            if self.layout == "undirected":
                add_product(row_gradient, transposed_product, -2 * (coupling + coupling.T))
            else:
                add_product(row_gradient, transposed_product, -2 * coupling)
                add_product(row_gradient, self.matrix @ rows, -2 * coupling.T)
            observed, fitted = compute_gram(transposed_product, rows), row_gram @ coupling @ row_gram
            coupling_gradient[:] = 2 * (fitted - observed) + self.penalty * coupling
            value = (coupling * (fitted - 2 * observed + self.penalty / 2 * coupling)).sum()
        add_product(row_gradient, rows, 2 * self.compute_normal_matrix(coupling, row_gram))
        value += self.penalty / 2 * (np.trace(row_gram) + np.square(weights[:-1], dtype=np.float64).sum())
        weight_gradient[:-1] = self.penalty * weights[:-1]
        if self.label_loss:
            value += self.label_loss.add_gradient(rows, weights, row_gradient, weight_gradient)
        return float(value) + self.constant, gradient

    def rebalance(self, vector: Floats) -> Floats:
        """Return a vector with the same products and a lower penalty.

        With labels, the optimal U is much larger, and the label weights smaller, than at the initial point.
        """
        rows, coupling, weights = unflatten_arrays(vector, self.shapes)
        row_gram, coefficients, is_graph = compute_gram(rows, rows), weights[:-1], self.layout != "bipartite"
        mixing = np.eye(len(row_gram))
        for _ in range(10 if is_graph else 1):  # U multiplies Λ on both sides, so a graph needs several passes
            other_gram = coupling @ coupling.T + coupling.T @ coupling if is_graph else compute_gram(coupling, coupling)
            row_transform, other_transform = compute_balancing_transforms(
                row_gram, other_gram + coefficients @ coefficients.T
            )
            row_gram, mixing, coefficients = (
                row_transform.T @ row_gram @ row_transform,
                mixing @ row_transform,
                other_transform.T @ coefficients,
            )
            coupling = (
                other_transform.T @ coupling @ other_transform if is_graph else multiply_tall(coupling, other_transform)
            )
        return flatten_arrays([multiply_tall(rows, mixing), coupling, coefficients, weights[-1]], vector.dtype.type)

    def build_preconditioner(self, vector: Floats) -> Preconditioner:
        """Return a block-diagonal preconditioner: each block's Hessian with the rest frozen."""
        rows, coupling, weights = unflatten_arrays(vector, self.shapes)
        row_gram, label_loss = compute_gram(rows, rows), self.label_loss
        row_hessian, ridge = 2 * self.compute_normal_matrix(coupling, row_gram), self.penalty * np.eye(len(row_gram))
        row_inverse, column_inverse = compute_pseudo_inverse(row_hessian), compute_pseudo_inverse(2 * row_gram + ridge)
        eigenvalues, eigenvectors = np.linalg.eigh(row_gram)
        coupling_hessian = 2 * np.outer(eigenvalues, eigenvalues) + self.penalty
        if label_loss:
            labeled_row_inverse = compute_pseudo_inverse(row_hessian + label_loss.compute_feature_curvature(weights))
            design = np.column_stack([rows[label_loss.rows], np.ones(len(label_loss.rows), rows.dtype)])
            weight_inverse = compute_pseudo_inverse(
                compute_gram(design, design) + np.pad(ridge, (0, 1)) / label_loss.curvature.mean()
            )

        def precondition(gradient: Floats) -> Floats:
            gradient_blocks = unflatten_arrays(gradient, self.shapes)
            scaled = [multiply_tall(gradient_blocks[0], row_inverse), gradient_blocks[1], gradient_blocks[2]]
            if self.layout == "bipartite":
                scaled[1] = multiply_tall(gradient_blocks[1], column_inverse)
            else:
                scaled[1] = (
                    eigenvectors
                    @ (eigenvectors.T @ gradient_blocks[1] @ eigenvectors / coupling_hessian)
                    @ eigenvectors.T
                )
            if label_loss:
                scaled[0][label_loss.rows] = multiply_tall(gradient_blocks[0][label_loss.rows], labeled_row_inverse)
                scaled[2] = weight_inverse @ gradient_blocks[2] / label_loss.curvature
            return flatten_arrays(scaled, gradient.dtype.type)

        return precondition


class SmfTrainer(SpectralTrainerBase):
    """Starts from the unsupervised optimum: the leading singular vectors, shrunk by the penalty."""

    def estimate_penalty(self) -> float:
        return estimate_noise_threshold(self.observations, float(np.sqrt(np.mean(np.square(self.matrix.values))))) / 4

    def _compute_initial_factors(self, rank: int, penalty: float) -> tuple[Floats, Floats, Floats, bool]:
        """Return U, V or Λ, the singular values of their product, and whether the eigensolver converged."""
        if not self.observations.is_graph:
            left, eigenpairs, right = self.compute_svd(rank)
            shrunk_values = np.maximum(eigenpairs.values - penalty / 2, 1e-4 * eigenpairs.values)
            return (
                multiply_tall(left, np.diag(np.sqrt(shrunk_values))),
                multiply_tall(right, np.diag(np.sqrt(shrunk_values))),
                shrunk_values,
                eigenpairs.residual <= RESIDUAL_TOLERANCE,
            )
        directed_operators = (
            [(self.matrix, self.matrix.T), (self.matrix.T, self.matrix)]
            if self.observations.layout == "directed"
            else []
        )
        eigenpairs = self.get_eigenpairs(GramOperator(directed_operators or [(self.matrix, self.matrix)]), rank)
        singular_values = np.sqrt(np.maximum(eigenpairs.values / max(len(directed_operators), 1), 1e-12))
        # An eigenvalue e shrinks to s = u²·λ. At the minimum penalty u⁶ = 2s², and s is this fixed point.
        shrunk_values = singular_values
        for _ in range(20):
            shrunk_values = np.maximum(
                singular_values - penalty / 4 * np.cbrt(2 / shrunk_values), 1e-4 * singular_values
            )
        column_norms = (2 * shrunk_values**2) ** (1 / 6)
        shrink = np.sqrt(shrunk_values / singular_values) / column_norms
        mixing = compute_gram(eigenpairs.vectors, self.matrix @ eigenpairs.vectors) * np.outer(shrink, shrink)
        return (
            multiply_tall(eigenpairs.vectors, np.diag(column_norms)),
            mixing,
            shrunk_values,
            eigenpairs.residual <= RESIDUAL_TOLERANCE,
        )

    def train(self, config: TrainingConfig) -> TrainingResult:
        label_loss = LabelLoss(config.supervision, logistic=False) if config.supervision else None
        *factors, singular_values, is_exact = self._compute_initial_factors(config.rank, config.penalty)
        objective = SmfObjective(self.matrix, self.observations.layout, config.rank, config.penalty, label_loss, 0.0)
        initial_point = flatten_arrays(
            [*factors, label_loss.compute_initial_weights(config.rank) if label_loss else np.empty(0)],
            self.matrix.values.dtype.type,
        )
        del factors
        if config.is_trial:
            result = OptimizeResult(initial_point, 0.0, 0, is_exact)
        else:
            self._eigenpairs = None
            # Progress is relative to the residual of an imputed matrix, or the explained part of a sparse one.
            # The explained part is doubled, because the label loss could otherwise cancel it to 0.
            objective.constant, tolerance = (
                (2 * float(singular_values @ singular_values), 1e-4)
                if self.observations.is_implicit_feedback
                else (self.squared_norm, 1e-6)
            )
            result = minimize_lbfgs(
                objective,
                initial_point,
                objective.build_preconditioner,
                tolerance,
                MAX_ITERATIONS,
                "Training smf",
                objective.rebalance,
            )
            result = replace(result, value=result.value + self.squared_norm - objective.constant)
        rows, coupling, weights = unflatten_arrays(result.point, objective.shapes)
        normal_inverse = compute_pseudo_inverse(objective.compute_normal_matrix(coupling, compute_gram(rows, rows)))
        if self.observations.layout == "bipartite":
            columns, matrices = coupling, [multiply_tall(coupling, normal_inverse)]
        else:
            mixings = [coupling.T, coupling] if self.observations.layout == "directed" else [coupling.T + coupling]
            columns, matrices = (
                multiply_tall(rows, coupling.T),
                [multiply_tall(rows, mixing @ normal_inverse) for mixing in mixings],
            )
        fold_in = SpectralFoldIn(self.transform, matrices)
        views = [self.matrix, self.matrix.T] if self.observations.layout == "directed" else [self.matrix]
        latent = rows if config.is_joint else fold_in.project(views)
        convergence_info = build_convergence_info(result.iteration_count, result.converged)
        return TrainingResult(
            self.build_scorer(rows, columns), fold_in, latent, result.value, convergence_info, weights
        )
