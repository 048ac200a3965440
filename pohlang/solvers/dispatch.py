"""Choose a solver for a problem, and run it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pohlang.errors import ConvergenceError, LimitError, ModelError
from pohlang.ir.dominance import DominanceConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import AbsoluteLoss, BoxConstraint
from pohlang.ir.simplex import SimplexConstraint
from pohlang.ir.term import Term
from pohlang.numerics.types import Floats
from pohlang.runtime.progress import ProgressCallback
from pohlang.solvers.min_cut.solver import solve_min_cut
from pohlang.solvers.presolve.decomposition import CacheLookup, MapFunction, solve_decomposed
from pohlang.solvers.presolve.mirrored_outputs import reduce_mirrored_outputs
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import DEFAULT_SETTINGS, Heuristic, SolverSettings


def get_default_tolerance(problem: Problem) -> float:
    """Absolute loss has no curvature, so it converges more slowly."""
    return 1e-4 if any(isinstance(term, AbsoluteLoss) for term in problem.terms) else 1e-6


def _is_probability_constraint(term: Term, problem: Problem) -> bool:
    return isinstance(term, SimplexConstraint) or (isinstance(term, BoxConstraint) and len(problem.labels) > 1)


def _check_solver_support(solver: str, problem: Problem) -> None:
    if problem.network and solver not in ("auto", "gradient"):
        raise ModelError(
            f"the solver {solver} needs a convex model, and a network is not one", hint="leave it to `auto`"
        )
    for term in problem.terms if solver == "gradient" or problem.network else ():
        # L-BFGS penalizes a probability constraint and then projects onto it. A network cannot be projected.
        if term.is_hard and (problem.network or not _is_probability_constraint(term, problem)):
            raise ModelError(f"the gradient solver cannot keep {term.name}, which is hard", hint="leave it to `auto`")


def solve_problem(
    problem: Problem,
    solver: str,
    tolerance: float,
    report_progress: ProgressCallback,
    previous_result: SolverResult | None = None,
    map_function: MapFunction | None = None,
    return_warm_start: bool = False,
    max_iterations: int | None = None,
    cache_lookup: CacheLookup | None = None,
    settings: SolverSettings = DEFAULT_SETTINGS,
) -> SolverResult:
    """Minimize `problem` to a relative gap of `tolerance`.

    ADMM can start from the result of a problem with other weights or labels, if that solve returned a warm start.
    `tolerance`, and an iteration limit if one is given, override `settings`. Such a limit also disables the fallback.
    """
    _check_solver_support(solver, problem)
    if problem.network:
        from pohlang.solvers.adam import train_network

        return train_network(problem, problem.network, report_progress)
    if solver == "gradient":
        from pohlang.solvers.smoothed_lbfgs import solve_smoothed_lbfgs

        return solve_smoothed_lbfgs(problem, tolerance)
    can_use_cuts = solver in ("auto", "blocks") and settings.is_enabled(Heuristic.MIN_CUT)
    if can_use_cuts and (result := solve_min_cut(problem, tolerance, report_progress)):
        return result
    expansions: dict[Term, Sequence[Term]] = {
        term: term.expand_to_blocks() for term in problem.terms if isinstance(term, DominanceConstraint)
    }
    if expansions:
        expanded = replace(
            problem, terms=tuple(part for term in problem.terms for part in expansions.get(term, [term]))
        )
        result = solve_problem(
            expanded, solver, tolerance, report_progress, previous_result, map_function,
            return_warm_start, max_iterations, cache_lookup, settings,
        )  # fmt: skip
        duals = dict[Term, Floats](zip(expanded.proximal_terms, result.duals, strict=True))
        duals |= {term: np.sum([duals[part] for part in parts], axis=0) for term, parts in expansions.items()}
        return replace(result, duals=tuple(duals[term] for term in problem.proximal_terms))
    if solver in ("auto", "blocks"):
        settings = replace(settings, tolerance=tolerance, max_iterations=max_iterations or settings.max_iterations)
        reduction = reduce_mirrored_outputs(problem, settings)
        result = solve_decomposed(
            reduction.reduced_problem if reduction else problem, settings, previous_result, report_progress,
            map_function, return_warm_start, cache_lookup,
        )  # fmt: skip
        result = reduction.postsolve(result) if reduction else result
        allows_fallback = solver == "auto" and not max_iterations and settings.is_enabled(Heuristic.FALLBACK_SOLVER)
        if not result.converged and allows_fallback and problem.row_count <= settings.fallback_max_rows:
            with suppress(LimitError, ConvergenceError):
                activations = result.activations + Counter([Heuristic.FALLBACK_SOLVER])
                return replace(solve_problem(problem, "cvxpy", tolerance, report_progress), activations=activations)
        return result
    from pohlang.solvers.cvxpy_backend import solve_cvxpy

    return solve_cvxpy(problem, solver, tolerance)
