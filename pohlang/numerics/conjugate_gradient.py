"""The preconditioned conjugate gradient method."""

from collections.abc import Callable

import numpy as np

from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import axpby_dot, dot

type LinearMap = Callable[[Floats], Floats]


def solve_conjugate_gradient(
    apply_matrix: LinearMap, rhs: Floats, precondition: LinearMap, relative_tolerance: float, max_iterations: int
) -> tuple[Floats, Floats]:
    """Solve `apply_matrix(solution) = rhs`, and return the solution and its residual.

    `precondition` must return a new array. SciPy's `cg` does not return the residual, which the callers reuse.
    """
    solution, residual = np.zeros(rhs.shape, rhs.dtype), rhs.copy()
    direction = np.ascontiguousarray(precondition(residual))
    squared_norm = initial_squared_norm = dot(residual, direction)
    for iteration in range(1, max_iterations + 1):
        product = apply_matrix(direction)
        curvature = dot(direction, product)
        if not (curvature > 0 and squared_norm > 0):
            break
        axpby_dot(solution, 1.0, squared_norm / curvature, direction)
        axpby_dot(residual, 1.0, -squared_norm / curvature, product)
        if iteration == max_iterations:
            break
        preconditioned = precondition(residual)
        squared_norm, previous_squared_norm = dot(residual, preconditioned), squared_norm
        if squared_norm <= relative_tolerance**2 * initial_squared_norm:
            break
        axpby_dot(direction, squared_norm / previous_squared_norm, 1.0, preconditioned)
    return solution, residual


def invert_diagonal(diagonal: Floats) -> Floats:
    """Return the pseudo-inverse: 1 / `diagonal` where it is positive, and 0 elsewhere."""
    return np.divide(1, diagonal, out=np.zeros(diagonal.shape), where=diagonal > 1e-300)
