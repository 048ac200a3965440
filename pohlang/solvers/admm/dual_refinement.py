"""Certify the gap after a few iterations at low rho. A high rho leaves noise in the duals, which lowers the bound."""

from contextlib import ExitStack

from pohlang.solvers.admm.adaptive_rho import RhoController
from pohlang.solvers.admm.state import AdmmState
from pohlang.solvers.admm.termination import DUAL_REFINEMENT_ITERATIONS
from pohlang.solvers.certificate.certifier import GapCertifier
from pohlang.solvers.settings import Heuristic


def compute_refined_gap(state: AdmmState, rho_controller: RhoController, certifier: GapCertifier) -> float:
    """Return the gap after the extra iterations, which are counted and then rolled back."""
    state.activations[Heuristic.DUAL_REFINEMENT] += 1
    x_solver = state.x_solver
    with ExitStack() as stack:
        for adapter in rho_controller.adapters:
            stack.enter_context(adapter.temporarily_reduce_rho())
        state.is_x_solver_stale = True
        for _ in range(DUAL_REFINEMENT_ITERATIONS):
            state.update_x()
            state.update_z_and_u()
        gap = certifier.compute_gap(state.build_iterate())
    state.x_solver = x_solver
    return gap
