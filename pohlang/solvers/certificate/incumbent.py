"""The best feasible point found so far."""

from collections.abc import Sequence

import numpy as np

from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.term import ProximalTerm
from pohlang.numerics.types import Floats
from pohlang.solvers.certificate.polishing import ActiveSet
from pohlang.solvers.feasibility.repair import FeasibleSet
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.split_variables.factory import create_split_variables

_ACTIVE_SET_TOLERANCES = (1e-9, 1e-7, 1e-5, 1e-4, 1e-3)


class Incumbent:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.feasible_set = FeasibleSet(problem)
        self.objective = np.inf
        self.variables: Floats = np.zeros(problem.shape)
        self.values: Floats = np.zeros(problem.labels.shape)

    def submit_candidate(self, variables: Floats, values: Floats, max_increase: float = 0.0) -> None:
        """Repair `values`, and keep them with the weights in `variables` if the objective rises by ≤ `max_increase`."""
        problem = self._problem
        repaired = self.feasible_set.repair_values(values)
        if repaired is None:
            return
        arguments = problem.apply_forward(variables)
        arguments["values"] = variables = repaired
        if problem.feature_count:
            arguments["free"] = repaired - arguments["trend"] if problem.has_row_offsets else arguments["free"]
            variables = np.hstack((arguments["weights"], arguments["free"]))
        objective = problem.compute_objective(arguments)
        if objective <= self.objective + max_increase:
            self.objective, self.variables, self.values = objective, variables, repaired

    def submit_with_polishing(self, model: QuadraticModel, duals: Sequence[Floats]) -> None:
        """Submit the result of a solver other than ADMM, then its polished forms at increasing tolerances."""
        problem, values = self._problem, model.arguments["values"]
        self.submit_candidate(model.variables, values)
        splits = [create_split_variables(term, problem.row_count) for term in problem.proximal_terms]
        for split in splits:
            split.rho = 1e100  # so that z equals the values
            split.reset_to(values[split.term.output_selector])
        for tolerance in _ACTIVE_SET_TOLERANCES if splits and problem.has_row_offsets else ():
            active_set = ActiveSet.from_equalities(model, (split.find_active_equalities(tolerance) for split in splits))
            max_increase = 1e-10 * max(self.objective, problem.gap_denominator_floor)
            terms_and_duals = zip(problem.proximal_terms, duals, strict=True)
            active_duals = [_drop_inactive_duals(*pair, values, tolerance) for pair in terms_and_duals]
            self.submit_candidate(model.variables, active_set.polish_values(active_duals), max_increase)


def _drop_inactive_duals(term: ProximalTerm, duals: Floats, values: Floats, tolerance: float) -> Floats:
    """An interior point method leaves a small dual on a sum that has slack, which would move its rows."""
    if not isinstance(term, GroupSumConstraint):
        return duals
    is_active = term.compute_violations(values[0]) >= -tolerance * term.coefficient_norms
    return duals * term.broadcast_to_rows(is_active.astype(float))
