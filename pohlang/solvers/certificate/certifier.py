"""Compute the relative duality gap of an ADMM iterate."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from math import inf
from typing import NamedTuple

from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.term import ActiveEqualities, ProximalTerm
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.certificate.dual_bound import DualBound
from pohlang.solvers.certificate.incumbent import Incumbent
from pohlang.solvers.certificate.isotonic_polishing import (
    can_polish_by_order,
    polish_with_fixed_order,
    split_spurious_ties,
)
from pohlang.solvers.certificate.polishing import ActiveSet, has_low_curvature_rows
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.order_projection import OrderProjector, Projection
from pohlang.solvers.presolve.extreme_labels import find_extreme_labels
from pohlang.solvers.settings import ActivationCounts, Heuristic, SolverSettings
from pohlang.solvers.split_variables.base import SplitVariables

_PARTIAL_POLISHING_GAP_FRACTION = 0.1  # of the tolerance
_FEASIBILITY_CHECK_ITERATION = 150  # without a feasible point by then, a linear program decides whether one exists
_UNPOLISHED_CANDIDATE_ITERATION = 100  # after this, the iterate itself is also a candidate
_UNPOLISHED_CANDIDATE_GAP_RATIO = 10  # in large blocks it is one earlier, within this multiple of the tolerance


class Iterate(NamedTuple):
    iteration: int
    model: QuadraticModel  # of the smooth terms, at x
    splits: Sequence[SplitVariables]
    projection: Projection | None  # of the last x-update, if that enforces constraints
    is_slow_converging: bool
    is_accurate_mode: bool


class GapCertifier:
    """Owns both bounds: `incumbent.objective` from above, and `lower_bound` from below.

    The proximal terms of `problem` are those of the iterates' splits, and then those of `projector`.
    """

    def __init__(
        self, problem: Problem, incumbent: Incumbent, settings: SolverSettings, projector: OrderProjector | None
    ) -> None:
        self._problem, self._incumbent, self._settings = problem, incumbent, settings
        self._projector, self._dual_bound, self.lower_bound = projector, DualBound(problem, projector), 0.0
        self.history: list[tuple[int, float]] = []  # the iteration and the gap of each check
        self.activations: ActivationCounts = Counter()
        self._can_polish_by_order = can_polish_by_order(problem, settings)
        self._allows_partial_polishing = settings.is_enabled(Heuristic.PARTIAL_POLISHING)
        self._has_extreme_labels = find_extreme_labels(problem).any()
        self.duals_by_term: dict[ProximalTerm, Floats] = {}  # of each original term, at the last check
        # A polished candidate wins against an unpolished one unless it is worse by this much.
        self._tie_break = 1e-12 * problem.gap_denominator_floor

    @property
    def gap_scale(self) -> float:
        """The denominator of the relative gap."""
        return max(min(self._incumbent.objective, 1e300), self._problem.gap_denominator_floor)

    def compute_gap(self, iterate: Iterate) -> float:
        """Update both bounds from `iterate`, and return the relative gap."""
        incumbent, model, tolerance = self._incumbent, iterate.model, self._settings.tolerance
        duals = tuple(split.compute_duals() for split in iterate.splits)
        if self._projector and iterate.projection:
            duals += tuple(self._projector.compute_term_duals(iterate.projection))
        submit_first, *further_submissions = self._plan_submissions(iterate, duals)
        submit_first()
        conjugate = sum(split.compute_conjugate() for split in iterate.splits)
        if iterate.projection:
            conjugate += dot(iterate.projection.normal, iterate.projection.values)
        accuracy = 0.2 * tolerance * self.gap_scale
        bound = self._dual_bound.update_bound(
            model, duals, conjugate, accuracy, incumbent.variables, iterate.projection
        )
        was_certified = bool(self.history) and self.history[-1][1] <= tolerance
        self.lower_bound = max(bound, self.lower_bound) if was_certified else bound
        for submit in further_submissions if self._get_gap() > tolerance or was_certified else ():
            submit()
        if incumbent.objective == inf and iterate.iteration >= _FEASIBILITY_CHECK_ITERATION:
            incumbent.feasible_set.check_feasibility()
        slack = self.lower_bound + tolerance * self.gap_scale - incumbent.objective
        if self._should_polish_by_order(iterate) and slack > 0:
            values = split_spurious_ties(model, incumbent.values, duals)
            incumbent.submit_candidate(model.variables, values, 0.99 * slack)
        gap = self._get_gap()
        self.history.append((iterate.iteration, gap))
        self.duals_by_term = dict(zip(self._problem.proximal_terms, duals, strict=True))
        if self._projector and (projection := self._dual_bound.projection):
            self.duals_by_term |= zip(
                self._projector.terms, self._projector.compute_term_duals(projection), strict=True
            )
        for split in iterate.splits:
            self.duals_by_term |= split.split_duals_by_term(self.duals_by_term.pop(split.term))
        return gap

    def _get_gap(self) -> float:
        return float(min(max(self._incumbent.objective - self.lower_bound, 0) / self.gap_scale, 1.0))

    def _should_polish_by_order(self, iterate: Iterate) -> bool:
        return self._can_polish_by_order and iterate.is_slow_converging

    def _plan_submissions(self, iterate: Iterate, duals: Sequence[Floats]) -> list[Callable[[], None]]:
        """Return calls that each submit a candidate. All but the first are needed only if the gap stays open."""
        model, submit = iterate.model, self._incumbent.submit_candidate
        submissions: list[Callable[[], None]] = []
        if self._should_polish_by_order(iterate):
            self.activations[Heuristic.ISOTONIC_POLISHING] += 1
            submissions.append(partial(submit, model.variables, polish_with_fixed_order(model), -self._tie_break))
            if not iterate.is_accurate_mode:
                return submissions
        can_polish = iterate.splits and self._problem.has_row_offsets and self._settings.is_enabled(Heuristic.POLISHING)
        if can_polish:
            submissions += self._plan_polishing(iterate, duals)
        submit_unpolished = partial(submit, model.variables, model.arguments["values"], -self._tie_break)

        def submit_if_nearly_converged() -> None:
            if self._settings.tolerance < self._get_gap() < _UNPOLISHED_CANDIDATE_GAP_RATIO * self._settings.tolerance:
                submit_unpolished()

        if not can_polish or iterate.iteration > _UNPOLISHED_CANDIDATE_ITERATION:
            submissions.append(submit_unpolished)
        elif any(map(self._has_long_equality_chains, iterate.splits)):  # one wrong equality can keep the gap open
            submissions.append(submit_if_nearly_converged)
        return submissions

    def _plan_polishing(self, iterate: Iterate, duals: Sequence[Floats]) -> list[Callable[[], None]]:
        model, incumbent = iterate.model, self._incumbent
        self.activations[Heuristic.POLISHING] += 1
        equalities: Iterable[list[ActiveEqualities]] = (split.find_active_equalities(0.0) for split in iterate.splits)
        if self._projector and iterate.projection:
            equalities = chain(equalities, self._projector.find_active_equalities(iterate.projection))
        full_set = ActiveSet.from_equalities(model, equalities)

        def submit_polished(active_set: ActiveSet) -> None:
            used_duals = duals
            if active_set is full_set and self._has_extreme_labels:
                # A hard order's duals cancel within each group of the full set, but their rounding errors do not.
                pairs = zip(self._problem.proximal_terms, duals, strict=True)
                used_duals = [0 * dual if isinstance(term, OrderConstraint) else dual for term, dual in pairs]
            incumbent.submit_candidate(model.variables, active_set.polish_values(used_duals), self._tie_break)

        def compare_with_full_set() -> None:
            partial_objective = incumbent.objective
            submit_polished(full_set)
            # If the full set is better, its wide groups belong to the optimum.
            self._allows_partial_polishing = incumbent.objective >= partial_objective

        def plan_projection(active_set: ActiveSet) -> list[Callable[[], None]]:
            if not has_low_curvature_rows(model):
                return []
            return [lambda: incumbent.submit_candidate(model.variables, active_set.project_values())]

        if self._allows_partial_polishing and any(map(self._has_long_equality_chains, iterate.splits)):
            scale = max(model.value, self._problem.gap_denominator_floor)
            partial_set = full_set.drop_widest_groups(
                _PARTIAL_POLISHING_GAP_FRACTION * self._settings.tolerance * scale
            )
            if partial_set:
                self.activations[Heuristic.PARTIAL_POLISHING] += 1
                return [partial(submit_polished, partial_set), compare_with_full_set, *plan_projection(partial_set)]
        return [partial(submit_polished, full_set), *plan_projection(full_set)]

    def _has_long_equality_chains(self, split: SplitVariables) -> bool:
        has_large_blocks = split.penalty_graph is not None and not split.has_small_blocks
        is_large = len(split.z) >= self._settings.partial_polishing_min_memberships
        return has_large_blocks and is_large and not split.term.is_hard
