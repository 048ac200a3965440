"""Conjugate gradients in float32, for graphs so large that their products are memory-bound.

An x-update needs only one or two correct digits. The iterates and the duality gap stay in float64.
"""

from functools import partial

import numpy as np

from pohlang.ir.laplacian import LaplacianPenalty
from pohlang.ir.laplacian_sell import SellLaplacian
from pohlang.numerics.conjugate_gradient import solve_conjugate_gradient
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import multiply_add
from pohlang.solvers.newton import NewtonCG, QuadraticModel

_MAX_CURVATURE = 1e15  # beyond this or its inverse, a product could leave the range of float32


class MixedPrecisionNewtonCG(NewtonCG):
    def __init__(self, model: QuadraticModel, laplacians: list[tuple[SellLaplacian, float]]) -> None:
        super().__init__(model)
        diagonal = model.separable_diagonals["values"][0]
        self._laplacians = [
            laplacian.to_float32(factor, diagonal * (index == 0))
            for index, (laplacian, factor) in enumerate(laplacians)
        ]
        self._inverse_diagonal = (1 / model.diagonals["values"]).astype(np.float32)

    def _apply_hessian(self, direction: Floats) -> Floats:
        product = self._laplacians[0].apply(direction[0], 1.0)
        for laplacian in self._laplacians[1:]:
            product += laplacian.apply(direction[0], 1.0)
        return product[None]

    def compute_newton_step(self, cg_tolerance: float, max_cg_iterations: int) -> tuple[Floats, Floats]:
        rhs, precondition = self._residual.astype(np.float32), partial(multiply_add, self._inverse_diagonal)
        step, residual = solve_conjugate_gradient(
            self._apply_hessian, rhs, precondition, cg_tolerance, max_cg_iterations
        )
        return step, residual.astype(float)


def create_mixed_precision_solver(model: QuadraticModel) -> MixedPrecisionNewtonCG | None:
    """Return None unless the terms are squared losses and SELL Laplacians, on the free values of one output."""
    problem, terms = model.problem, model.problem.smooth_terms
    is_quadratic = all(term.is_quadratic for term in terms)
    if problem.feature_count or len(problem.labels) > 1 or not model.separable_diagonals or not is_quadratic:
        return None
    unnormalized = (term for term in terms if isinstance(term, LaplacianPenalty) and term.scales is None)
    laplacians = [(term.graph.sell_laplacian, 2 * term.weight) for term in unnormalized if term.graph.sell_laplacian]
    diagonal = model.diagonals["values"]
    if not 0 < len(laplacians) == len(model.coupled_hessians):
        return None
    is_in_range = 1 / _MAX_CURVATURE < diagonal.min() <= diagonal.max() < _MAX_CURVATURE
    return MixedPrecisionNewtonCG(model, laplacians) if is_in_range else None
