"""Inexact Newton steps on a problem's smooth terms."""

import numpy as np

from pohlang.ir.problem import Problem
from pohlang.ir.term import SmoothTerm, TermArguments, VariableName
from pohlang.numerics.conjugate_gradient import LinearMap, invert_diagonal, solve_conjugate_gradient
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot, multiply_add

_MAX_BACKTRACKING_STEPS = 30
_FEATURES_PER_PRODUCT = 12  # a preconditioner costs about one Hessian product for this many features


def add_by_argument(left: TermArguments, right: TermArguments) -> TermArguments:
    return left | {name: left[name] + array if name in left else array for name, array in right.items()}


def compute_inner_product(left: TermArguments, right: TermArguments) -> float:
    return sum(dot(array, right[name]) for name, array in left.items())


class QuadraticModel:
    """The value, gradient and Hessian of the sum of the smooth terms, at `variables`."""

    def __init__(self, problem: Problem, variables: Floats) -> None:
        self.problem, self.variables = problem, variables
        self.arguments = problem.apply_forward(variables)
        self.value = 0.0
        self.smoothing_error = 0.0  # the linearization, lowered by this, is a global minorant
        self.ill_conditioned_terms: list[SmoothTerm] = []
        self.diagonals: TermArguments = {}  # of all terms' Hessians
        self.separable_diagonals: TermArguments = {}  # of the terms whose Hessian is diagonal
        self.coupled_hessians: list[tuple[VariableName, LinearMap]] = []  # of the other terms
        gradients: TermArguments = {}
        for term in problem.smooth_terms:
            derivatives = term.compute_derivatives(self.arguments[term.argument])
            self.value += derivatives.value
            self.smoothing_error += derivatives.minorant_offset
            if derivatives.is_ill_conditioned:
                self.ill_conditioned_terms.append(term)
            gradients = add_by_argument(gradients, {term.argument: derivatives.gradient})
            self.diagonals = add_by_argument(self.diagonals, {term.argument: derivatives.hessian_diagonal})
            if derivatives.apply_hessian is None:
                self.separable_diagonals = add_by_argument(
                    self.separable_diagonals, {term.argument: derivatives.hessian_diagonal}
                )
            else:
                self.coupled_hessians.append((term.argument, derivatives.apply_hessian))
        self.gradient = problem.apply_adjoint(gradients)

    def apply_hessian(self, direction: Floats) -> Floats:
        directions = self.problem.apply_forward(direction)
        products: TermArguments = {}
        for name, apply_term_hessian in self.coupled_hessians:
            products = add_by_argument(products, {name: apply_term_hessian(directions[name])})
        for name, diagonal in self.separable_diagonals.items():
            products[name] = multiply_add(diagonal, directions[name], products.get(name))
        return self.problem.apply_adjoint(products)


def _build_preconditioner(problem: Problem, diagonals: TermArguments) -> LinearMap:
    """Return the exact inverse of the Hessian in which each argument's block is replaced by its diagonal."""
    value_diagonal = diagonals.get("values", np.zeros(problem.labels.shape))
    if problem.features is None:
        inverse_diagonal = invert_diagonal(value_diagonal)
        return lambda residual: multiply_add(inverse_diagonal, residual)
    feature_count, inverse_diagonal = problem.feature_count, np.zeros(value_diagonal.shape)
    if problem.has_row_offsets:
        inverse_diagonal = invert_diagonal(value_diagonal + diagonals.get("free", 0.0))
    coupling = value_diagonal * inverse_diagonal
    # Eliminating the row offsets leaves their Schur complement for the weights.
    schur = problem.compute_gram_matrices(diagonals.get("trend", 0.0) + value_diagonal * (1 - coupling))
    schur[:, range(feature_count), range(feature_count)] += diagonals.get("weights", 0.0)
    inverse_schur = np.linalg.pinv(schur, rcond=1e-13, hermitian=True)

    def precondition(residual: Floats) -> Floats:
        weight_residual, offset_residual = residual[:, :feature_count], residual[:, feature_count:]
        if problem.has_row_offsets:
            weight_residual = (
                weight_residual - problem.apply_adjoint({"trend": coupling * offset_residual})[:, :feature_count]
            )
        step = np.zeros(residual.shape)
        step[:, :feature_count] = (inverse_schur @ weight_residual[..., None])[..., 0]
        if problem.has_row_offsets:
            step[:, feature_count:] = (
                inverse_diagonal * offset_residual - coupling * problem.apply_forward(step)["trend"]
            )
        return step

    return precondition


class NewtonCG:
    """Minimizes the smooth terms − ⟨linear term, arguments⟩ by Newton-CG. The linear term may change between steps."""

    def __init__(self, model: QuadraticModel) -> None:
        self.problem = model.problem
        self.is_quadratic = all(term.is_quadratic for term in self.problem.smooth_terms)
        self._linear_term: TermArguments = {}
        self._precondition: LinearMap | None = None
        self._step_count = 0
        self._product_count = 0  # Hessian products since the preconditioner was built
        self._set_model(model)

    def _set_model(self, model: QuadraticModel) -> None:
        self._model, self.variables, self.arguments = model, model.variables, model.arguments
        self._residual: Floats = self.problem.apply_adjoint(self._linear_term) - model.gradient

    @property
    def diagonals(self) -> TermArguments:
        return self._model.diagonals

    def refresh_model(self) -> QuadraticModel:
        """Return the model at the current variables. Between calls, a quadratic's gradient is updated by recurrence."""
        if self._model.variables is not self.variables:
            self._set_model(QuadraticModel(self.problem, self.variables))
        return self._model

    def set_linear_term(self, linear_term: TermArguments) -> None:
        """`linear_term` must cover every argument that the previous one did."""
        changes = {name: array - self._linear_term.get(name, 0.0) for name, array in linear_term.items()}
        self._residual += self.problem.apply_adjoint(changes)
        self._linear_term = linear_term

    def compute_newton_step(self, cg_tolerance: float, max_cg_iterations: int) -> tuple[Floats, Floats]:
        """Return a Newton step, without taking it, and the residual that it would leave."""
        problem, model = self.problem, self._model
        self._step_count += 1
        if model.ill_conditioned_terms:  # CG resolves the directions of low curvature last
            cg_tolerance, max_cg_iterations = min(cg_tolerance, 0.01), max(max_cg_iterations, 200)
        # With weights the factorization is expensive, so it is repeated only when the step count doubles, and only
        # once conjugate gradients have cost as much.
        is_amortized = self._product_count >= problem.feature_count // _FEATURES_PER_PRODUCT
        is_due = not problem.feature_count or (self._step_count.bit_count() == 1 and is_amortized)
        if self._precondition is None or (is_due and not self.is_quadratic):
            self._precondition, self._product_count = _build_preconditioner(problem, model.diagonals), 0
        if self.is_quadratic and not model.coupled_hessians:
            return self._precondition(self._residual), np.zeros_like(self._residual)
        return solve_conjugate_gradient(
            self._apply_counted_hessian, self._residual, self._precondition, cg_tolerance, max_cg_iterations
        )

    def estimate_squared_dual_norm(self, linear_term: TermArguments) -> float:
        """Return gᵀ · Hessian⁻¹ · g for the gradient g of `linear_term`, with the preconditioner as the inverse."""
        self._precondition = self._precondition or _build_preconditioner(self.problem, self._model.diagonals)
        gradient = self.problem.apply_adjoint(linear_term)
        return dot(gradient, self._precondition(gradient))

    def _apply_counted_hessian(self, direction: Floats) -> Floats:
        self._product_count += 1
        return self._model.apply_hessian(direction)

    def take_step(self, cg_tolerance: float, max_cg_iterations: int) -> None:
        step, residual = self.compute_newton_step(cg_tolerance, max_cg_iterations)
        if self.is_quadratic:
            self.variables, self._residual = self.variables + step, residual
            self.arguments = self.problem.apply_forward(self.variables)
        else:
            self._run_line_search(step)

    def _run_line_search(self, step: Floats) -> None:
        """Halve `step` until it meets the Armijo condition, then take it."""
        model = self._model
        for _ in range(_MAX_BACKTRACKING_STEPS):
            trial = QuadraticModel(self.problem, self.variables + step)
            changes: TermArguments = {name: trial.arguments[name] - model.arguments[name] for name in self._linear_term}
            increase = trial.value - model.value - compute_inner_product(self._linear_term, changes)
            if increase <= 1e-13 * model.value - 1e-4 * dot(step, self._residual):
                self._set_model(trial)
                return
            step = step / 2
