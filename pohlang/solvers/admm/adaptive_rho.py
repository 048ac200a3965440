"""Keep each term's rho near the ratio ‖Δ duals‖ / ‖Δ z‖ between two updates of rho."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pohlang.ir.separable import AbsoluteLoss
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.admm.initial_rho import compute_base_rho, compute_weight_ratio
from pohlang.solvers.admm.state import AdmmState
from pohlang.solvers.settings import Heuristic
from pohlang.solvers.split_variables.base import SeparableSplitVariables, SplitVariables


class RhoAdapter:
    """Adapts the rho of one term. It must be created after the first iteration.

    Under absolute loss, x moves between breakpoints at a speed of 1 / rho, so a soft rule's rho is kept low.
    """

    def __init__(self, split: SplitVariables, state: AdmmState) -> None:
        self._split, self._state, is_hard = split, state, split.term.is_hard
        is_kept_low = not is_hard and any(isinstance(term, AbsoluteLoss) for term in state.problem.terms)
        self._bias = (0.85 if not split.has_small_blocks else 1.0 if is_hard else 1.25) * (0.5 if is_kept_low else 1.0)
        self._per_block_bias = 1.0 if is_hard else 0.65
        u, z = split.compute_sketch()
        self._previous_sketch = (split.rho * u, z) if state.is_warm_started else (0 * u, z + u)
        # The duals of fused rules start closer to their limit, so their first change understates it.
        self._dual_change_factor = 1.0 if state.is_warm_started else split.mean_fused_rule_count
        self._base_rho = compute_base_rho(split, state.curvature)
        weight_ratio = compute_weight_ratio(split.term, state.curvature * split.mean_fused_rule_count)
        self._min_rho = self._base_rho * 1e-3
        self._max_rho = self._base_rho * (0.2 * weight_ratio if is_kept_low and split.penalty_graph else 1e3)
        self._per_block_split: SeparableSplitVariables | None = None

    def enable_per_block_rho(self) -> None:
        """From now on adapt each block's rho: it becomes high among tied rows, and low where they separate."""
        if isinstance(self._split, SeparableSplitVariables) and self._state.settings.is_enabled(
            Heuristic.PER_BLOCK_RHO
        ):
            self._per_block_split = self._split
            self._per_block_split.measure_iterate_change()

    def disable_per_block_rho(self) -> None:
        if self._per_block_split:
            self._per_block_split.set_rho_factors(np.ones(len(self._per_block_split.rho_factors)))
        self._per_block_split = None

    def update_rho(self) -> None:
        state = self._state
        if state.is_accurate_mode:  # the bias and the upper limit suit only typical problems
            self._bias, self._max_rho = 1.0, self._min_rho * 1e8
        if self._per_block_split:
            heuristic, has_changed = Heuristic.PER_BLOCK_RHO, self._update_rho_factors(self._per_block_split)
        else:
            heuristic = Heuristic.ADAPTIVE_RHO
            has_changed = state.settings.is_enabled(heuristic) and self._update_scalar_rho()
        state.activations[heuristic] += has_changed
        state.is_x_solver_stale |= has_changed

    def _update_scalar_rho(self) -> bool:
        (u, z), rho = self._split.compute_sketch(), self._split.rho
        sketch = rho * u, z
        differences = (new - old for new, old in zip(sketch, self._previous_sketch, strict=True))
        dual_change, z_change = (np.sqrt(dot(difference, difference)) for difference in differences)
        dual_change *= self._dual_change_factor
        self._previous_sketch, self._dual_change_factor = sketch, 1.0
        if not dual_change + z_change > 0:
            return False
        factor = float(np.clip(self._bias * dual_change / max(rho * z_change, 1e-200), 1 / 25, 25) ** 0.75)
        if 1 / 2 < factor < 1.3 or not self._min_rho < rho * factor < max(rho, self._max_rho):
            return False
        self._split.set_rho(rho * factor)
        return True

    def _update_rho_factors(self, split: SeparableSplitVariables) -> bool:
        changes, factors = split.measure_iterate_change(), split.rho_factors
        totals = changes.sum(axis=1, keepdims=True)
        if not totals.any():
            return False
        changes += 0.025 * totals * split.weight_fractions  # a block that has nearly converged follows the others
        ratios = self._per_block_bias * np.sqrt(changes[0] / np.maximum(changes[1], 1e-200)) / factors
        factors = factors * ratios.clip(1 / 10, 10) ** 0.7
        split.set_rho_factors(factors.clip(self._min_rho / split.rho, self._max_rho / split.rho))
        return True

    @contextmanager
    def temporarily_reduce_rho(self) -> Iterator[None]:
        """Limit each block's rho to the base rho, and restore z, u and rho on exit."""
        split, per_block_split = self._split, self._per_block_split
        saved = split.prox_input.copy(), split.z.copy(), split.x_update_rhs.copy()
        if per_block_split:
            factors = per_block_split.rho_factors
            per_block_split.set_rho_factors(np.minimum(factors, self._base_rho / split.rho))
        yield
        if per_block_split:
            per_block_split.set_rho_factors(factors)
        split.prox_input, split.z, split.x_update_rhs = saved


class RhoController:
    """Updates every term's rho, at growing intervals."""

    def __init__(self, state: AdmmState) -> None:
        self._state, self._next_iteration = state, state.settings.rho_update_interval
        self.adapters = [RhoAdapter(split, state) for split in state.splits]

    def is_update_due(self) -> bool:
        return self._state.iteration >= self._next_iteration

    def update_rho(self, is_slow_converging: bool) -> None:
        state = self._state
        for adapter in self.adapters:
            adapter.update_rho()
        if is_slow_converging and not state.is_slow_converging:
            state.is_slow_converging = True
            for adapter in self.adapters:
                adapter.enable_per_block_rho()
        self._next_iteration = state.iteration + max(state.settings.rho_update_interval, state.iteration // 8)
