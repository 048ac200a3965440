"""The solver `gradient`: L-BFGS with each proximal term replaced by its Moreau envelope. It certifies no gap."""

import numpy as np

from pohlang.ir.problem import Problem
from pohlang.ir.term import TermArguments
from pohlang.numerics.conjugate_gradient import invert_diagonal
from pohlang.numerics.lbfgs import minimize_lbfgs
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.certificate.incumbent import Incumbent
from pohlang.solvers.newton import QuadraticModel, compute_inner_product
from pohlang.solvers.result import SolverResult
from pohlang.solvers.split_variables.factory import create_split_variables

_SMOOTHING_WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_MAX_ITERATIONS_PER_WIDTH = 5_000


class MoreauEnvelope:
    """The sum of the proximal terms, with each breakpoint smoothed over a distance of about `width`."""

    def __init__(self, problem: Problem, width: float) -> None:
        self._problem = problem
        self._splits = [create_split_variables(term, problem.row_count) for term in problem.proximal_terms]
        for split in self._splits:
            split.rho = float(problem.total_fit_weight / (width * split.row_weights.sum()))
        self.duals: tuple[Floats, ...] = ()  # of the last evaluation

    def compute_value_and_gradient(self, arguments: TermArguments) -> tuple[float, TermArguments]:
        value = 0.0
        for split in self._splits:
            split.reset_to(split.select_x(arguments))
            u = split.u
            value -= split.compute_conjugate() + split.rho / 2 * dot(u, u * split.get_penalty_weights())
        self.duals = tuple(split.compute_duals() for split in self._splits)
        gradients = self._problem.sum_by_argument(self.duals)
        return value + compute_inner_product(gradients, arguments), gradients


def solve_smoothed_lbfgs(problem: Problem, tolerance: float) -> SolverResult:
    """Run L-BFGS on envelopes of decreasing width."""
    variables = np.zeros(problem.shape) if problem.feature_count else problem.labels.copy()
    curvature = (
        QuadraticModel(problem, variables).diagonals.get("values", 0.0) + problem.total_fit_weight / problem.row_count
    )
    inverse_curvature = invert_diagonal(curvature + np.zeros(problem.labels.shape))
    preconditioner = np.ones(problem.shape) / problem.total_fit_weight
    preconditioner[:, problem.feature_count :] = inverse_curvature[:, : problem.row_count * problem.has_row_offsets]
    history, iteration_count = [], 0
    for width in _SMOOTHING_WIDTHS if problem.proximal_terms else (1.0,):
        envelope = MoreauEnvelope(problem, width)

        def evaluate_objective(point: Floats, envelope: MoreauEnvelope = envelope) -> tuple[float, Floats]:
            model = QuadraticModel(problem, point.reshape(problem.shape))
            value, gradients = envelope.compute_value_and_gradient(model.arguments)
            return model.value + value, (model.gradient + problem.apply_adjoint(gradients)).ravel()

        result = minimize_lbfgs(
            evaluate_objective, variables.ravel(), lambda _: lambda vector: vector * preconditioner.ravel(),
            tolerance * 1e-4, _MAX_ITERATIONS_PER_WIDTH, "Descending",
        )  # fmt: skip
        variables, iteration_count = result.point.reshape(problem.shape), iteration_count + result.iteration_count
        history.append((iteration_count, result.value))
    incumbent, model = Incumbent(problem), QuadraticModel(problem, variables)
    envelope.compute_value_and_gradient(model.arguments)
    incumbent.submit_with_polishing(model, envelope.duals)
    return SolverResult(
        "gradient", incumbent.variables, incumbent.values, incumbent.objective, None, envelope.duals,
        converged=result.converged, iteration_count=iteration_count, history=tuple(history),
    )  # fmt: skip
