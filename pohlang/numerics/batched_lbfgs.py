"""L-BFGS on a batch of small convex problems, one per row of a matrix.

Each row has its own step sizes and stopping test, so its solution does not depend on the rest of the batch.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from pohlang.numerics.lbfgs import HISTORY_SIZE, PRECONDITIONER_INTERVAL
from pohlang.numerics.types import Floats

MAX_ITERATIONS = 200
RELATIVE_VALUE_ERROR = 2e-6  # of a float32 sum; gradients stay informative where values are indistinguishable


def minimize_batched(
    objective: Callable[[Floats], tuple[Floats, Floats]],
    initial_point: Floats,
    compute_hessian_diagonal: Callable[[Floats], Floats],
    tolerance: float,
) -> Floats:
    """Minimize until each row's predicted decrease is at most `tolerance` times its value.

    `objective` returns each row's value, as a column, and its gradient.
    """
    point, (values, gradient) = initial_point, objective(initial_point)
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=HISTORY_SIZE)
    step_sizes, is_active = (
        np.ones((len(initial_point), 1), initial_point.dtype),
        np.ones((len(initial_point), 1), bool),
    )
    for iteration in range(MAX_ITERATIONS):
        if iteration % PRECONDITIONER_INTERVAL == 0:
            hessian_diagonal = compute_hessian_diagonal(point)
        step = _compute_search_directions(gradient, history, hessian_diagonal)
        directional_derivatives = _compute_row_dots(step, gradient)
        is_active &= -directional_derivatives > tolerance * values
        if not is_active.any():
            break
        step = np.where(is_active, step * step_sizes, 0)
        new_values, new_gradient = objective(point + step)
        is_accepted = new_values <= values * (1 + RELATIVE_VALUE_ERROR) + 1e-4 * step_sizes * directional_derivatives
        gradient_change = new_gradient - gradient
        curvatures = _compute_row_dots(step, gradient_change)  # a rejected step still measures the curvature along it
        history.append((step, gradient_change, 1 / np.where(curvatures > 1e-30, curvatures, np.inf)))
        point, gradient = np.where(is_accepted, point + step, point), np.where(is_accepted, new_gradient, gradient)
        values, step_sizes = np.where(is_accepted, new_values, values), np.where(is_accepted, 1, step_sizes / 2)
    return point


def _compute_search_directions(
    gradient: Floats, history: deque[tuple[Floats, Floats, Floats]], hessian_diagonal: Floats
) -> Floats:
    """Run the two-loop recursion for every row."""
    step, alphas = -gradient, []
    for s, y, rho in reversed(history):
        alphas.append(rho * _compute_row_dots(s, step))
        step -= alphas[-1] * y
    step /= hessian_diagonal
    for s, y, rho in history:
        step += (alphas.pop() - rho * _compute_row_dots(y, step)) * s
    return step


def _compute_row_dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]
