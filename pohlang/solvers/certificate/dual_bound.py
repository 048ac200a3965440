"""A lower bound on the optimum, from any duals.

Replacing each proximal term by the affine minorant that its duals define gives a smooth Lagrangian below the objective.
Its gradient and a lower bound on its Hessian limit how far it can decrease from the current variables.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pohlang.ir.laplacian import LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.ir.separable import AbsoluteLoss
from pohlang.ir.term import TermArguments, VariableName
from pohlang.numerics.conjugate_gradient import invert_diagonal, solve_conjugate_gradient
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot, multiply_add
from pohlang.solvers.newton import NewtonCG, QuadraticModel, add_by_argument, compute_inner_product
from pohlang.solvers.order_projection import OrderProjector, Projection

_MAX_PINNED_STEPS = 3
_MAX_REFINABLE_DECREASE = 0.01  # relative to the fits' weight; above it, the duals are too far from their limit


class DualBound:
    def __init__(self, problem: Problem, projector: OrderProjector | None) -> None:
        self._problem, self._projector = problem, projector
        self.projection: Projection | None = None  # its normal is the projector's dual in the last bound
        self._eigenvectors: Floats | None = None  # the basis in which the weights' curvature bound is diagonal
        shape = problem.labels.shape
        if problem.features is None:
            curvature = _compute_diagonal_minorant(problem, self._sum_squared_loss_curvature("values", shape))
        else:
            hessian = problem.compute_gram_matrices(
                self._sum_squared_loss_curvature("trend" if problem.has_row_offsets else "values", shape)
            )
            diagonal = range(problem.feature_count)
            hessian[:, diagonal, diagonal] += self._sum_squared_loss_curvature(
                "weights", (shape[0], problem.feature_count)
            )
            curvature, self._eigenvectors = np.linalg.eigh(hessian)
            curvature[curvature < 1e-12 * curvature.max(axis=1, keepdims=True)] = 0
            if problem.has_row_offsets:
                curvature = np.hstack((curvature, self._sum_squared_loss_curvature("free", shape)))
        self._inverse_curvature = invert_diagonal(curvature)
        self._has_no_curvature = self._inverse_curvature == 0
        self._is_strongly_convex = not self._has_no_curvature.any()
        # Without curvature, the decrease is the gradient times a distance: to the end of the labels' range if the
        # optimum is known to lie in it, and otherwise a trust radius.
        can_leave_label_range = any(term.can_leave_label_range for term in problem.terms)
        self._is_within_label_range = problem.features is None and not can_leave_label_range
        self._trust_radius = self._best_bound = 0.0  # no term is ever negative

    def _sum_squared_loss_curvature(self, argument: VariableName, shape: tuple[int, ...]) -> Floats:
        terms = [term for term in self._problem.terms if isinstance(term, SquaredLoss) and term.argument == argument]
        return 2 * sum((term.weights for term in terms), np.zeros(shape))

    def update_bound(
        self,
        model: QuadraticModel,
        duals: Sequence[Floats],
        conjugate: float,
        accuracy: float,
        feasible_variables: Floats,
        projection: Projection | None,
    ) -> float:
        """Return the best bound so far, given that the proximal terms are at least ⟨duals, values⟩ − `conjugate`.

        The Lagrangian is minimized further if that could raise the bound by more than `accuracy`.
        """
        if not self._is_strongly_convex:
            points = self._problem.labels, model.variables, feasible_variables
            self._trust_radius = 2 * max(1, *(float(abs(point).max()) for point in points))
        bound = self._compute_bound(model, duals, conjugate, accuracy)
        self.projection = projection
        if self._projector and projection and self._is_strongly_convex:
            constrained = self._compute_constrained_bound(model, duals, conjugate, self._projector, projection)
            bound, self.projection = constrained if constrained[0] > bound else (bound, projection)
        # A bound that depends on the trust radius is not valid for later iterates.
        is_global = self._is_strongly_convex or self._is_within_label_range
        self._best_bound = max(bound, self._best_bound if is_global else 0.0)
        return self._best_bound

    def _compute_constrained_bound(
        self,
        model: QuadraticModel,
        duals: Sequence[Floats],
        conjugate: float,
        projector: OrderProjector,
        projection: Projection,
    ) -> tuple[float, Projection]:
        """Return the minimum of the Lagrangian's diagonal minorant under the projector's constraints, and its point.

        The constraints confine rows of low curvature, on which a small error in the duals would lower the bound most.
        """
        subgradients, inverse_curvature = self._problem.sum_by_argument(duals), self._inverse_curvature[0]
        gradient = (model.gradient + subgradients["values"])[0] - projection.normal
        minimizer = projector.project_values(model.variables[0] - gradient * inverse_curvature, 1 / inverse_curvature)
        subgradients["values"] += minimizer.normal - projection.normal
        conjugate += dot(minimizer.normal, minimizer.values) - dot(projection.normal, projection.values)
        value, max_decrease = self._evaluate_lagrangian(model, subgradients)
        return value - max_decrease - conjugate, minimizer

    def _compute_bound(
        self, model: QuadraticModel, duals: Sequence[Floats], conjugate: float, accuracy: float
    ) -> float:
        problem, subgradients = self._problem, self._problem.sum_by_argument(duals)
        absolute_duals = {}
        if problem.features is None and not self._is_strongly_convex:
            terms_and_duals = zip(problem.proximal_terms, duals, strict=True)
            absolute_duals = {term: dual for term, dual in terms_and_duals if isinstance(term, AbsoluteLoss)}
            conjugate += _rebalance_absolute_duals(model, subgradients["values"], absolute_duals)
        if absolute_duals and model.coupled_hessians and not model.ill_conditioned_terms:
            return self._refine_with_pinned_rows(model, subgradients, absolute_duals, accuracy) - conjugate
        value, max_decrease = self._evaluate_lagrangian(model, subgradients)
        bound = value - max_decrease
        is_improvable = model.ill_conditioned_terms or (model.coupled_hessians and duals and self._is_strongly_convex)
        if max_decrease > accuracy and is_improvable:
            solver = NewtonCG(model)  # the curvature bound is tight only for errors that are smooth over the graph
            solver.set_linear_term({name: -subgradient for name, subgradient in subgradients.items()})
            if model.ill_conditioned_terms:
                with np.errstate(over="ignore", invalid="ignore"):  # CG can overflow on a singular Hessian
                    step, _ = solver.compute_newton_step(1e-4, 500)
                if np.isfinite(step).all():
                    value, max_decrease = self._evaluate_with_linearized_views(model, subgradients, step)
            else:
                solver.take_step(0.1, 10)
                value, max_decrease = self._evaluate_lagrangian(solver.refresh_model(), subgradients)
        return max(bound, value - max_decrease) - conjugate

    def _refine_with_pinned_rows(
        self,
        model: QuadraticModel,
        subgradients: TermArguments,
        absolute_duals: dict[AbsoluteLoss, Floats],
        accuracy: float,
    ) -> float:
        """Return a lower bound on the Lagrangian, after Newton steps that move its gradient to the pinned rows.

        A row is pinned if its absolute loss has a dual inside the weight, which can then cancel that gradient.
        """
        start, conjugate_change = model.variables, 0.0
        value, max_decrease = self._evaluate_lagrangian(model, subgradients)
        bound = value - max_decrease
        for _ in range(_MAX_PINNED_STEPS):
            if not accuracy < max_decrease < _MAX_REFINABLE_DECREASE * self._problem.total_fit_weight:
                break
            is_free = np.ones(start.shape, np.bool_)
            for term, duals in absolute_duals.items():
                is_free[term.output_index] &= abs(duals) >= term.weights
            inverse_diagonal = invert_diagonal(model.diagonals["values"]) * is_free
            step, _ = solve_conjugate_gradient(
                model.apply_hessian,
                -model.gradient - subgradients["values"],
                partial(multiply_add, inverse_diagonal),
                0.03,
                50,
            )
            if not abs(model.variables + step - start).max() < self._trust_radius:
                break
            model = QuadraticModel(self._problem, model.variables + step)
            conjugate_change += _rebalance_absolute_duals(model, subgradients["values"], absolute_duals)
            value, max_decrease = self._evaluate_lagrangian(model, subgradients, abs(model.variables - start))
            bound = max(bound, value - max_decrease - conjugate_change)
        return bound

    def _evaluate_with_linearized_views(
        self, model: QuadraticModel, subgradients: TermArguments, step: Floats
    ) -> tuple[float, float]:
        """The gradient of a view at its breakpoint is mostly rounding noise, which an affine minorant avoids."""
        problem, constant, steps = self._problem, 0.0, self._problem.apply_forward(step)
        views = [term for term in model.ill_conditioned_terms if isinstance(term, SqrtLaplacianPenalty)]
        for view in views:
            subgradient, intercept = view.compute_affine_minorant(model.arguments[view.argument], steps[view.argument])
            subgradients, constant = add_by_argument(subgradients, {view.argument: subgradient}), constant + intercept
        remainder = replace(problem, terms=tuple(term for term in problem.terms if term not in views))
        value, max_decrease = self._evaluate_lagrangian(QuadraticModel(remainder, model.variables + step), subgradients)
        return value + constant, max_decrease

    def _evaluate_lagrangian(
        self, model: QuadraticModel, subgradients: TermArguments, displacement: Floats | float = 0.0
    ) -> tuple[float, float]:
        """Return the Lagrangian's value without the conjugate, and the most by which it can decrease.

        `displacement` is the distance of the model's variables from the center of the trust region.
        """
        problem, variables = self._problem, model.variables
        gradient = model.gradient + problem.apply_adjoint(subgradients)
        if self._eigenvectors is not None:
            gradient[:, : problem.feature_count] = (gradient[:, None, : problem.feature_count] @ self._eigenvectors)[
                :, 0
            ]
        max_decrease = dot(gradient, gradient * self._inverse_curvature) / 2
        if not self._is_strongly_convex:
            distances: Floats | float = self._trust_radius + displacement
            if self._is_within_label_range:
                min_label, max_label = problem.labels.min(initial=0), problem.labels.max(initial=0)
                distances = np.where(gradient > 0, variables - min_label, max_label - variables).clip(0)
            max_decrease += dot(abs(gradient) * distances, self._has_no_curvature.astype(float))
        return model.value - model.smoothing_error + compute_inner_product(subgradients, model.arguments), max_decrease


def _rebalance_absolute_duals(
    model: QuadraticModel, subgradient: Floats, absolute_duals: dict[AbsoluteLoss, Floats]
) -> float:
    """Choose the duals of absolute loss, within their weights, to cancel the Lagrangian's gradient.

    Update `absolute_duals` and their sum with the other duals, `subgradient`. Return the change in the conjugate.
    """
    conjugate_change = 0.0
    for term, duals in absolute_duals.items():
        total = subgradient[term.output_index]
        absolute_duals[term] = np.clip(duals - total - model.gradient[term.output_index], -term.weights, term.weights)
        total += absolute_duals[term] - duals
        conjugate_change += dot(absolute_duals[term] - duals, term.labels)
    return conjugate_change


def _compute_diagonal_minorant(problem: Problem, loss_curvature: Floats) -> Floats:
    """Return a diagonal matrix below the Hessian Q that is also positive on unlabelled rows.

    Q has no positive off-diagonal entry, so Q ⪰ diag(Qp / p) for every p > 0.
    """
    laplacians = [term for term in problem.terms if isinstance(term, LaplacianPenalty)]
    has_only_squared_loss = all(isinstance(term, SquaredLoss) for term in problem.terms if term.is_fit)
    if loss_curvature.all() or not laplacians or not has_only_squared_loss:
        return loss_curvature
    distinct_curvature = loss_curvature[:1] if (loss_curvature == loss_curvature[0]).all() else loss_curvature
    diagonal = distinct_curvature + sum(term.hessian_diagonal for term in laplacians)
    inverse_diagonal = invert_diagonal(diagonal)

    def apply_hessian(direction: Floats, exact: bool = False) -> Floats:
        return distinct_curvature * direction + sum(term.apply_hessian(direction, exact) for term in laplacians)

    p, residual = np.zeros(distinct_curvature.shape), diagonal
    for attempt in range(4):
        step, residual = solve_conjugate_gradient(
            apply_hessian, residual, lambda vector: vector * inverse_diagonal, 0.05, 100 * 4**attempt
        )
        p += step
        if (abs(residual) <= diagonal / 2).all():
            break
    product = apply_hessian(p, exact=True)
    if (p > 0).all() and (product > 0).all():
        return np.broadcast_to(product / p, loss_curvature.shape)
    return loss_curvature
