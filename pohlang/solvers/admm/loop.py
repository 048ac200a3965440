"""Consensus ADMM for min f(x) + Σ gₖ(zₖ) subject to zₖ = Aₖx, with f the smooth terms and gₖ the proximal terms."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import isnan
from operator import call
from typing import Any

from pohlang.ir.laplacian import LaplacianGraph, LaplacianPenalty
from pohlang.ir.problem import Problem
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.progress import ProgressCallback
from pohlang.solvers.admm.adaptive_rho import RhoController
from pohlang.solvers.admm.averaging_restart import AveragingRestart
from pohlang.solvers.admm.dual_refinement import compute_refined_gap
from pohlang.solvers.admm.linearization import linearize_term
from pohlang.solvers.admm.state import AdmmState
from pohlang.solvers.admm.term_fusion import fuse_terms
from pohlang.solvers.admm.termination import TerminationMonitor
from pohlang.solvers.admm.warm_start import WarmStart, capture_warm_start
from pohlang.solvers.certificate.certifier import GapCertifier
from pohlang.solvers.certificate.incumbent import Incumbent
from pohlang.solvers.clique_hessian import approximate_hessians
from pohlang.solvers.presolve.bound_propagation import propagate_bounds
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import Heuristic, SolverSettings


def _run_iterations(
    state: AdmmState, rho_controller: RhoController, certifier: GapCertifier, report_progress: ProgressCallback
) -> bool:
    """Iterate until termination. Return False if linearization or a lagged gradient keeps the gap from closing."""
    monitor, restart = TerminationMonitor(state), AveragingRestart(state)
    while True:
        state.update_x()
        squared_residual = state.update_z_and_u()
        restart.record_iterate(squared_residual)

        if monitor.should_check_gap(squared_residual):
            gap = certifier.compute_gap(state.build_iterate())
            if monitor.should_refine_duals(gap):
                monitor.postpone_dual_refinement()
                gap = compute_refined_gap(state, rho_controller, certifier)
            monitor.record_gap(gap, squared_residual, certifier.gap_scale)
            report_progress(monitor.get_progress())
            if monitor.is_finished():
                return True
            if state.linearized_splits and monitor.is_linearization_stalled(state.relinearize() / certifier.gap_scale):
                return False
            if state.lagged_models and monitor.is_lagging_stalled():
                return False
            if monitor.is_stalled():
                state.recover_from_stall()
        elif state.is_relinearization_due():
            state.relinearize()

        if rho_controller.is_update_due():
            restart.close_window()
            rho_controller.update_rho(monitor.is_slow_converging())
            restart.open_window()


def solve_admm(
    problem: Problem, settings: SolverSettings, warm_start: WarmStart | None, report_progress: ProgressCallback
) -> SolverResult:
    approximated_problem = approximate_hessians(problem, settings)
    surrogate_problem, incumbent = _prepare_problem(approximated_problem, settings)
    propagation = propagate_bounds(approximated_problem, incumbent.feasible_set, settings)
    surrogate_problem = propagation.tighten_problem(surrogate_problem) if propagation else surrogate_problem
    state = AdmmState(problem, surrogate_problem, settings, warm_start)
    certifier = GapCertifier(state.certified_problem, incumbent, settings, state.projector)
    rho_controller = RhoController(state)
    is_finished = _run_iterations(state, rho_controller, certifier, report_progress)
    iteration_count, history = state.iteration, tuple(certifier.history)
    activations = (
        state.activations + certifier.activations + Counter({Heuristic.BOUND_PROPAGATION: int(bool(propagation))})
    )
    for adapter in rho_controller.adapters:
        adapter.disable_per_block_rho()
    if not is_finished:
        has_diverged = isnan(history[-1][1])
        warm_start = WarmStart(incumbent.variables) if has_diverged else capture_warm_start(state.x, state.splits)
        approximation = Heuristic.LINEARIZATION if state.linearized_splits else Heuristic.CLIQUE_HESSIAN
        del surrogate_problem, incumbent, certifier, state, rho_controller  # free their memory
        disabled = settings.disabled | {approximation}
        settings = replace(settings, disabled=disabled, max_iterations=settings.max_iterations - iteration_count)
        result = solve_admm(problem, settings, warm_start, report_progress)
        history += tuple((iteration_count + iteration, gap) for iteration, gap in result.history)
        activations += result.activations
        return replace(
            result, iteration_count=iteration_count + result.iteration_count, history=history, activations=activations
        )
    duals_by_term = propagation.restore_duals(certifier.duals_by_term) if propagation else certifier.duals_by_term
    duals = tuple(duals_by_term[term] for term in problem.proximal_terms)
    cycle, tied_row_count = incumbent.feasible_set.find_tying_cycle()
    return SolverResult(
        "blocks",
        incumbent.variables,
        incumbent.values,
        incumbent.objective,
        certifier.lower_bound,
        duals,
        iteration_count=iteration_count,
        converged=history[-1][1] <= settings.tolerance,
        history=history,
        tying_cycle=cycle,
        cycle_row_count=tied_row_count,
        warm_start=capture_warm_start(state.x, state.splits),
        activations=activations,
    )


def _prepare_problem(problem: Problem, settings: SolverSettings) -> tuple[Problem, Incumbent]:
    """Return `problem` with surrogate terms, and an empty incumbent. The serial set-up steps run concurrently."""

    def cache_sell_laplacian(graph: LaplacianGraph) -> object:
        return graph.sell_laplacian

    tasks: list[Callable[[], Any]] = [
        partial(fuse_terms, problem.terms, problem.row_count, settings),
        partial(Incumbent, problem),
        *(partial(cache_sell_laplacian, term.graph) for term in problem.terms if isinstance(term, LaplacianPenalty)),
    ]
    terms, incumbent, *_ = parallel_map(call, tasks)
    return replace(problem, terms=tuple(linearize_term(term, problem, settings) for term in terms)), incumbent
