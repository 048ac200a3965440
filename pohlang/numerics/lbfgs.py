"""Preconditioned L-BFGS, for smooth objectives that need not be convex. It finds a local optimum and certifies no gap.

SciPy's takes no preconditioner, which costs several times the iterations here, and runs on one thread in float64.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pohlang.errors import ConvergenceError
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import axpby_dot, dot
from pohlang.runtime.progress import track_progress

type ObjectiveFunction = Callable[[Floats], tuple[float, Floats]]
type Preconditioner = Callable[[Floats], Floats]  # applies an approximate inverse Hessian; returns a new array

HISTORY_SIZE = 5  # correction pairs (s, y)
_CONVERGENCE_WINDOW = 4  # iterations over which the decrease is averaged
PRECONDITIONER_INTERVAL = 8  # iterations between updates of the preconditioner


@dataclass(frozen=True, eq=False)
class OptimizeResult:
    point: Floats
    value: float
    iteration_count: int
    converged: bool  # False if the iteration limit was reached


def minimize_lbfgs(
    objective: ObjectiveFunction,
    initial_point: Floats,
    build_preconditioner: Callable[[Floats], Preconditioner],
    tolerance: float,
    max_iterations: int,
    title: str,
    propose_point: Callable[[Floats], Floats] | None = None,
) -> OptimizeResult:
    """Iterate from `start` until the mean relative decrease per iteration is below `tolerance`.

    `objective` returns the value and a new array holding the gradient. `propose_point` is called periodically,
    and its result is accepted if it decreases the value by more than the last iterations did.
    """
    point = initial_point
    value, gradient = objective(point)
    if not math.isfinite(value):
        raise build_divergence_error()
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY_SIZE)
    value_history, precondition = [value], None
    with track_progress(title) as report_progress:
        for iteration in range(max_iterations):
            if precondition is None or iteration % PRECONDITIONER_INTERVAL == 0:
                precondition = build_preconditioner(point)
            step = _compute_direction(gradient, history, precondition)
            accepted = _run_line_search(objective, point, value, step, dot(step, gradient))
            if accepted is None:
                if not history:  # not even the gradient is a descent direction, because of rounding
                    return OptimizeResult(point, value, iteration, True)
                history.clear()
                continue
            point, value, new_gradient = accepted
            curvature = axpby_dot(gradient, -1.0, 1.0, new_gradient, step)  # overwrites the old gradient with y
            if curvature > 0:
                history.append((step, gradient, curvature))
            gradient = new_gradient
            value_history.append(value)
            decrease = (
                value_history[-1 - _CONVERGENCE_WINDOW] - value
                if len(value_history) > _CONVERGENCE_WINDOW
                else math.inf
            )
            has_converged = decrease <= _CONVERGENCE_WINDOW * tolerance * abs(value)
            if propose_point and (has_converged or (iteration + 1) % PRECONDITIONER_INTERVAL == 0):
                proposed_value, proposed_gradient = objective(proposal := propose_point(point))
                if value - proposed_value > decrease:
                    point, value, gradient, has_converged = proposal, proposed_value, proposed_gradient, False
                    precondition = None
                    history.clear()
            if has_converged:
                return OptimizeResult(point, value, iteration + 1, True)
            report_progress((iteration + 1) / max_iterations)
    return OptimizeResult(point, value, max_iterations, False)


def build_divergence_error() -> ConvergenceError:
    return ConvergenceError(
        "training diverged: its objective is no longer a finite number",
        hint="look for extreme values, weights or penalties",
    )


def _compute_direction(
    gradient: Floats, history: deque[tuple[Floats, Floats, float]], precondition: Preconditioner
) -> Floats:
    """The two-loop recursion. Each pass over memory applies one update and takes the next dot product."""
    step = np.negative(gradient)
    if not history:
        return precondition(step)
    s, y, curvatures = zip(*history, strict=True)
    alphas = [0.0] * len(history)
    product = dot(s[-1], step)
    for index in reversed(range(len(history))):
        alphas[index] = product / curvatures[index]
        product = axpby_dot(step, 1.0, -alphas[index], y[index], s[max(index - 1, 0)])
    step = precondition(step)
    gamma = curvatures[-1] / max(dot(y[-1], precondition(y[-1])), 1e-300)
    product = axpby_dot(step, gamma, 0.0, y[0], y[0])
    for index, alpha in enumerate(alphas):
        product = axpby_dot(step, 1.0, alpha - product / curvatures[index], s[index], y[(index + 1) % len(alphas)])
    return step


def _run_line_search(
    objective: ObjectiveFunction, point: Floats, value: float, step: Floats, slope: float
) -> tuple[Floats, float, Floats] | None:
    """Shrink `step` in place until it meets the Armijo condition. Return None if no length does."""
    if not math.isfinite(slope):
        raise build_divergence_error()
    for _ in range(40):
        if -slope <= np.finfo(point.dtype).eps * 0.1 * abs(value):
            break
        trial = point + step
        new_value, gradient = objective(trial)
        if new_value <= value + 1e-4 * slope:
            return trial, new_value, gradient
        shrink_factor = slope / (2 * (value + slope - new_value)) if math.isfinite(new_value) else 0.0
        shrink_factor = min(max(shrink_factor, 0.1), 0.5)  # safeguarded quadratic interpolation
        step *= shrink_factor
        slope *= shrink_factor
    return None
