"""The tolerance for equal distances, and a scale at which distances can be squared without overflow."""

import numpy as np

from pohlang.numerics.types import Floats


def get_power_of_two_scale(points: Floats) -> float:
    """Return a power of two near the largest coordinate. Dividing by it is exact and prevents overflow."""
    max_magnitude = max(points.max(initial=0.0), -points.min(initial=0.0))
    return float(np.ldexp(0.5, np.frexp(max_magnitude)[1]))


def compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...k,...k->...", vectors, vectors))


def compute_distance_tolerance(distance: Floats | float, norm: Floats | float) -> Floats:
    """Return the rounding tolerance of a `distance` from a point with this `norm`.

    0.2 is equidistant from 0.1 and 0.3, and standardizing preserves a grid, but neither holds in floating point.
    Distances that differ by less than the tolerance therefore count as tied.
    """
    return np.minimum(1e-9 * distance, 1e-12 * (norm + distance))
