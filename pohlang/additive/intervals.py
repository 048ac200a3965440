"""Prediction intervals: Student's t, rescaled to match the leave-one-out residuals."""

from dataclasses import dataclass

import numpy as np

from pohlang.errors import DataError, UsageError
from pohlang.numerics.types import Floats

CALIBRATION_LEVELS = np.array([0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.998])
STUDENT_PRIOR_STRENGTH = 20  # in rows: the weight of Student's quantile beside the empirical one


def compute_student_quantile(degrees_of_freedom: float, level: float | Floats) -> Floats:
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, (1 + level) / 2)


@dataclass(frozen=True)
class IntervalCalibration:
    """Quantiles of the absolute error over its standard deviation, at `CALIBRATION_LEVELS`."""

    degrees_of_freedom: float  # 0 if the labels have no variance to estimate
    quantiles: Floats

    @classmethod
    def from_residuals(cls, standardized_residuals: Floats, degrees_of_freedom: float) -> IntervalCalibration:
        if degrees_of_freedom <= 0:
            return cls(0.0, np.zeros(len(CALIBRATION_LEVELS)))
        count = len(standardized_residuals)
        # Above the level count / (count + 1), the sample has no quantile; keep the ratio from that level.
        levels = np.minimum(CALIBRATION_LEVELS, count / (count + 1))
        empirical = np.quantile(abs(standardized_residuals), levels, method="weibull")
        ratios = empirical / compute_student_quantile(degrees_of_freedom, levels)
        ratios = (count * ratios + STUDENT_PRIOR_STRENGTH) / (count + STUDENT_PRIOR_STRENGTH)
        return cls(degrees_of_freedom, ratios * compute_student_quantile(degrees_of_freedom, CALIBRATION_LEVELS))

    def compute_multiplier(self, level: float) -> float:
        """Return the interval's half-width in standard deviations. It increases with `level`."""
        if not 0 < level < 1:
            raise UsageError(f"the interval level must be between 0 and 1, but is {level}", hint="use 0.9 for 90%")
        if not self.degrees_of_freedom:
            raise DataError("a prediction interval needs at least 2 different labels", hint="label more rows")
        grid = compute_student_quantile(self.degrees_of_freedom, CALIBRATION_LEVELS)
        quantile = compute_student_quantile(self.degrees_of_freedom, level)
        clipped = np.clip(quantile, grid[0], grid[-1])
        return float(np.interp(clipped, grid, self.quantiles) * quantile / clipped)
