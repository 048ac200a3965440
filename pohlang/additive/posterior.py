"""Alternate between the posterior mode of the coefficients and the evidence updates of the variances."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pohlang.additive.constraints import ShapeCone
from pohlang.additive.design import DesignOperator
from pohlang.additive.evidence import HierarchicalPrior, QuadraticLoss
from pohlang.additive.likelihood import LabelLikelihood, compute_mean_response
from pohlang.additive.quadratic_program import solve_cone_qp
from pohlang.numerics.types import Floats

MAX_EVIDENCE_ITERATIONS = 15
LAPLACE_ITERATIONS = 6
EVIDENCE_ITERATIONS_PER_LAPLACE_ITERATION = 3
MAX_NEWTON_ITERATIONS = 50
MAX_CG_ITERATIONS = 50
MAX_BACKTRACKING_STEPS = 30
RELATIVE_GAP_TOLERANCE = 1e-6


class PosteriorMode:
    """The objective is the loss over the noise variance plus ½ Σ precision · (w − mean)², in nats."""

    def __init__(
        self, design: DesignOperator, likelihood: LabelLikelihood, prior: HierarchicalPrior, coefficients: Floats
    ) -> None:
        self.design, self.likelihood, self.prior = design, likelihood, prior
        self.gap = np.inf
        self._set_coefficients(coefficients, design.multiply(coefficients))
        self._update_gram()

    def _set_coefficients(self, coefficients: Floats, scores: Floats) -> None:
        self.coefficients, self.scores = coefficients, scores
        score_gradient, self.curvatures = self.likelihood.compute_derivatives(scores)
        self._loss_gradient = self.design.multiply_transposed(score_gradient)

    def _update_gram(self) -> None:
        self.gram = self.design.compute_gram(self.curvatures)

    def build_quadratic_loss(self) -> QuadraticLoss:
        """Expand the loss to second order at the current coefficients."""
        product = self.gram @ self.coefficients
        constant = self.likelihood.compute_loss(self.scores)
        constant += float(np.vdot(self.coefficients, product / 2 - self._loss_gradient))
        return QuadraticLoss(self.gram, product - self._loss_gradient, constant)

    def compute_objective(self, coefficients: Floats, scores: Floats) -> float:
        penalty = np.sum(self.prior.precision @ (coefficients - self.prior.mean) ** 2) / 2
        return self.likelihood.compute_loss(scores) / self.prior.noise_variance + float(penalty)

    def _compute_gradient(self) -> Floats:
        prior_gradient = self.prior.precision[:, None] * (self.coefficients - self.prior.mean)
        return self._loss_gradient / self.prior.noise_variance + prior_gradient

    def maximize_evidence(self, laplace_iterations: int = LAPLACE_ITERATIONS) -> None:
        """Learn the variances without the shape constraints. Classes use Laplace's approximation."""
        if self.likelihood.name == "gaussian":
            coefficients = self.prior.update_variances(self.build_quadratic_loss(), MAX_EVIDENCE_ITERATIONS)
            self._set_coefficients(coefficients, self.design.multiply(coefficients))
            return
        for _ in range(laplace_iterations):
            self._search_line(self._compute_newton_step())
            self._update_gram()
            self.prior.update_variances(self.build_quadratic_loss(), EVIDENCE_ITERATIONS_PER_LAPLACE_ITERATION)

    def minimize_objective(self, cone: ShapeCone) -> None:
        """Minimize over `cone` for the current variances, and set `gap` to a proven bound on the suboptimality."""
        for iteration in range(MAX_NEWTON_ITERATIONS):
            dual_vector = np.zeros_like(self.coefficients)
            if self.likelihood.name == "multiclass":
                has_decreased = self._search_line(self._compute_newton_step())
            else:
                hessian = self.prior.build_hessian(self.gram)
                solution = solve_cone_qp(hessian, (hessian @ self.coefficients - self._compute_gradient())[:, 0], cone)
                coefficients, dual_vector = solution.coefficients[:, None], solution.dual_vector[:, None]
                if iteration == 0:  # the unconstrained start may be infeasible, so take the full step
                    self._set_coefficients(coefficients, self.design.multiply(coefficients))
                if self.likelihood.name == "gaussian":
                    self.gap = solution.gap
                    return
                has_decreased = iteration == 0 or self._search_line(coefficients - self.coefficients)
            # The Lagrangian is strongly convex with at least the prior's precision, which bounds its minimum.
            residual = self._compute_gradient() - dual_vector
            self.gap = float(np.vdot(dual_vector, self.coefficients) + np.sum(residual.T**2 / self.prior.precision) / 2)
            objective = self.compute_objective(self.coefficients, self.scores)
            if self.gap <= RELATIVE_GAP_TOLERANCE * max(objective, 1) or not has_decreased:
                return
            self._update_gram()

    def _compute_newton_step(self) -> Floats:
        factor = cho_factor(self.prior.build_hessian(self.gram), lower=True, check_finite=False)
        residual = -self._compute_gradient()
        direction = cho_solve(factor, residual, check_finite=False)
        if self.likelihood.name != "multiclass":
            return direction
        # Softmax couples the classes: run conjugate gradients, preconditioned by the Hessian of mean curvature.
        probabilities = compute_mean_response(self.scores, "multiclass")
        step = np.zeros_like(residual)
        norm = initial_norm = np.vdot(residual, direction)
        for _ in range(MAX_CG_ITERATIONS):
            if norm <= 1e-3 * initial_norm:
                break
            changes = probabilities * self.design.multiply(direction)
            changes -= probabilities * changes.sum(axis=1, keepdims=True)
            product = self.design.multiply_transposed(self.likelihood.weights[:, None] * changes)
            product += self.prior.precision[:, None] * direction
            step_size = norm / np.vdot(direction, product)
            step += step_size * direction
            residual -= step_size * product
            preconditioned = cho_solve(factor, residual, check_finite=False)
            previous_norm, norm = norm, np.vdot(residual, preconditioned)
            direction = preconditioned + norm / previous_norm * direction
        return step

    def _search_line(self, step: Floats) -> bool:
        """Backtrack along `step` until Armijo's condition holds. Return False if it never does."""
        score_step = self.design.multiply(step)
        objective = self.compute_objective(self.coefficients, self.scores)
        slope = min(float(np.vdot(self._compute_gradient(), step)), 0)
        for step_size in 0.5 ** np.arange(MAX_BACKTRACKING_STEPS):
            coefficients, scores = self.coefficients + step_size * step, self.scores + step_size * score_step
            if self.compute_objective(coefficients, scores) < objective + 1e-4 * step_size * slope:
                self._set_coefficients(coefficients, scores)
                return True
        return False
