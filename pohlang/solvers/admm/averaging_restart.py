"""Restart from the average of recent iterates.

Near the optimum of a linear program the iterates spiral around it, so their average is much closer than the last one.
"""

from collections.abc import Sequence

from pohlang.numerics.vector_ops import dot
from pohlang.solvers.admm.state import AdmmState
from pohlang.solvers.settings import Heuristic
from pohlang.solvers.split_variables.base import SplitVariables

_MAX_DISPLACEMENT_RATIO = 0.7  # of net displacement to path length; a smaller ratio indicates a spiral


class IterateAverager:
    """The running average of z + u, over iterations in which rho is constant."""

    def __init__(self, splits: Sequence[SplitVariables]) -> None:
        self._splits, self._count, self._last_residual = splits, 0, 0.0
        self._first_iterates = [split.prox_input.copy() for split in splits]
        self._sums = [0 * iterate for iterate in self._first_iterates]

    def add_iterate(self, squared_residual: float) -> None:
        self._count, self._last_residual = self._count + 1, squared_residual
        for total, split in zip(self._sums, self._splits, strict=True):
            total += split.prox_input

    def move_to_average(self, alpha: float) -> bool:
        """Set z + u to its average if the iterates spiral, and return whether they do."""
        pairs = zip(self._splits, self._first_iterates, strict=True)
        displacements = ((split, split.prox_input - first) for split, first in pairs)
        squared_norm = sum(split.rho * dot(step, split.get_penalty_weights() * step) for split, step in displacements)
        if squared_norm >= (_MAX_DISPLACEMENT_RATIO * self._count * alpha) ** 2 * self._last_residual:
            return False
        for total, split in zip(self._sums, self._splits, strict=True):
            split.prox_input[:] = total / self._count
        return True


class AveragingRestart:
    """Averages the iterates in each window between two updates of rho."""

    def __init__(self, state: AdmmState) -> None:
        self._state = state
        self._averager: IterateAverager | None = None

    def record_iterate(self, squared_residual: float) -> None:
        if self._averager:
            self._averager.add_iterate(squared_residual)

    def close_window(self) -> None:
        state = self._state
        if self._averager and self._averager.move_to_average(state.alpha):
            state.activations[Heuristic.AVERAGING_RESTART] += 1
            for split in state.splits:
                split.update_z_and_u(split.select_x(state.x_solver.arguments), 0.0)

    def open_window(self) -> None:
        state, settings = self._state, self._state.settings
        if settings.is_enabled(Heuristic.AVERAGING_RESTART) and state.iteration > settings.averaging_restart_iteration:
            self._averager = IterateAverager(state.splits)
