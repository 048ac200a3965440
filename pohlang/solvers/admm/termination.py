"""Decide when to check the gap, which costs a few iterations, when convergence is slow, and when to stop."""

from math import inf, isnan, log

from pohlang.solvers.admm.state import AdmmState
from pohlang.solvers.presolve.extreme_labels import find_extreme_labels
from pohlang.solvers.settings import Heuristic

DUAL_REFINEMENT_ITERATIONS = 7
_DUAL_REFINEMENT_GAP_RATIO = 12  # about the factor by which a refinement reduces the gap
_MAX_STALLED_ITERATIONS = 2_000  # beyond these, the gap must halve while the iteration count grows fourfold
_RATE_WINDOW = 10  # iterations; the rate of convergence is measured over at least these
_MAX_REMAINING_LINEARIZED_ITERATIONS = 60  # at that rate; more would cost more than a restart without linearization
_LAGGED_NEWTON_ITERATIONS = 6  # after these, each iteration without splits must halve the gap
_EXTRA_ACCURACY_FACTOR = 1e-3
_EXTREME_LABEL_ITERATIONS = 200
_MIN_PROVABLE_GAP = 1e-13  # below this, rounding errors dominate
_LOOSE_TOLERANCE = 1e-4
_FIXED_CHECK_INTERVAL = 10  # without the schedule


class TerminationMonitor:
    def __init__(self, state: AdmmState) -> None:
        self._state, self._settings = state, state.settings
        settings, self._tolerance = state.settings, state.settings.tolerance
        variable_count = state.problem.labels.size + sum(len(split.z) for split in state.splits)
        is_cheap = variable_count <= settings.extra_accuracy_max_variables or not state.splits
        # Rows held only by the anchor barely affect the gap, so continue past the tolerance where that is cheap.
        has_extra_accuracy = is_cheap and settings.is_enabled(Heuristic.EXTRA_ACCURACY)
        state.activations[Heuristic.EXTRA_ACCURACY] += has_extra_accuracy
        self._target_gap = self._tolerance * (_EXTRA_ACCURACY_FACTOR if has_extra_accuracy else 1)
        self._has_extreme_labels = bool(find_extreme_labels(state.problem).any())
        can_refine = not is_cheap and settings.is_enabled(Heuristic.DUAL_REFINEMENT)
        self._next_refinement_iteration = settings.dual_refinement_iteration if can_refine else inf
        self._min_interval = 1 if not state.splits else 5 if self._target_gap > _LOOSE_TOLERANCE else 10
        self._min_interval += 2 * bool(state.linearized_splits)
        self._is_scheduled = settings.is_enabled(Heuristic.GAP_CHECK_SCHEDULE)
        state.activations[Heuristic.GAP_CHECK_SCHEDULE] += self._is_scheduled and bool(state.splits)
        self._gap, self._check_iteration, self._check_residual = 1.0, 0, 0.0  # at the last check
        self._history: list[tuple[int, float]] = []  # the iteration and the gap of each check
        self._halved_gap, self._halved_iteration = 1.0, 0  # when the gap last halved
        self._final_iteration = _MAX_STALLED_ITERATIONS

    def should_check_gap(self, squared_residual: float) -> bool:
        iteration = self._state.iteration
        elapsed = iteration - self._check_iteration
        if not self._state.splits or self._is_exhausted(iteration):
            return True
        if not self._is_scheduled:
            return elapsed >= _FIXED_CHECK_INTERVAL
        useful_gap = self._target_gap * (_DUAL_REFINEMENT_GAP_RATIO * 0.75 if self._can_refine_duals() else 0.5)
        # The gap falls no faster than the squared residual, so an earlier check would be wasted.
        may_succeed = self._gap * squared_residual <= useful_gap * self._check_residual
        if (may_succeed or self._gap <= 1.5 * self._target_gap) and elapsed >= max(3, iteration // 20):
            return True
        return elapsed >= max(self._min_interval, min(self._check_iteration, 10 + self._check_iteration // 4))

    def should_refine_duals(self, gap: float) -> bool:
        return self._can_refine_duals() and self._target_gap < gap <= _DUAL_REFINEMENT_GAP_RATIO * self._target_gap

    def postpone_dual_refinement(self) -> None:
        """Allow the next refinement only once ordinary iterations have had time to improve on this one."""
        self._next_refinement_iteration = self._state.iteration * 9 // 8 + DUAL_REFINEMENT_ITERATIONS

    def record_gap(self, gap: float, squared_residual: float, gap_scale: float) -> None:
        iteration = self._state.iteration
        if gap <= self._tolerance < self._gap:  # limit the iterations for extra accuracy
            self._final_iteration = 2 * iteration + 2 * self._min_interval
            if self._has_extreme_labels:  # they inflate `gap_scale`, so aim at the gap that the other rows need
                usual_gap = self._tolerance * self._state.problem.total_fit_weight / gap_scale
                self._target_gap = min(self._target_gap, max(usual_gap, _MIN_PROVABLE_GAP))
                self._final_iteration += _EXTREME_LABEL_ITERATIONS
        elif self._tolerance < gap < self._halved_gap / 2:
            self._halved_gap, self._halved_iteration = gap, iteration
            self._final_iteration = _MAX_STALLED_ITERATIONS + 4 * iteration
        self._history.append((iteration, gap))
        self._gap, self._check_iteration, self._check_residual = gap, iteration, squared_residual

    def get_progress(self) -> float:
        """Return the fraction of the required digits of accuracy that the last gap has."""
        return log(max(self._gap, self._tolerance)) / log(self._tolerance)

    def is_finished(self) -> bool:
        return self._gap <= self._target_gap or self._is_exhausted(self._state.iteration)

    def is_stalled(self) -> bool:
        """Return whether the gap has failed to halve while the iteration count doubled."""
        return self._is_open_since(self._settings.stall_iteration + 2 * self._halved_iteration)

    def is_linearization_stalled(self, relative_error: float) -> bool:
        """Return whether the linearization, with this error at the last check, keeps the gap from closing."""
        earlier_checks = [check for check in self._history if check[0] <= self._check_iteration - _RATE_WINDOW]
        if self._gap <= self._tolerance or not earlier_checks or relative_error < self._gap / 10:
            return self.is_stalled()
        earlier_iteration, earlier_gap = earlier_checks[-1]
        rate = log(earlier_gap / self._gap) / (self._check_iteration - earlier_iteration)
        return log(self._gap / self._tolerance) > rate * _MAX_REMAINING_LINEARIZED_ITERATIONS

    def is_lagging_stalled(self) -> bool:
        """Return whether lagged gradients converge too slowly. Without splits, exact Newton steps are the baseline."""
        if not self._state.splits:
            return self._is_open_since(_LAGGED_NEWTON_ITERATIONS) and self._gap > self._history[-2][1] / 2
        return self.is_stalled() or isnan(self._gap)

    def is_slow_converging(self) -> bool:
        factor = 1 if self._state.has_dominant_rule else 2 if self._gap > 1e-3 else 3
        return self._state.iteration >= self._settings.slow_convergence_iteration * factor

    def _is_open_since(self, iteration: float) -> bool:
        return self._gap > self._tolerance and self._check_iteration >= iteration

    def _is_exhausted(self, iteration: int) -> bool:
        return iteration >= min(self._final_iteration, self._settings.max_iterations)

    def _can_refine_duals(self) -> bool:
        iteration = self._state.iteration
        is_due = iteration >= self._next_refinement_iteration
        return is_due and not self._is_exhausted(iteration + DUAL_REFINEMENT_ITERATIONS)
