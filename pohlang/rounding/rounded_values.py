"""The rounded values of one target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pohlang.check.typed_ast import RoundStatement
from pohlang.numerics.types import Floats


@dataclass(frozen=True, eq=False)
class RoundedValues:
    statement: RoundStatement | None  # None for a target that only moves with a linked, rounded one
    values: Floats
    unrounded_values: Floats
    objective: float
    unrounded_objective: float

    def build_summary(self) -> dict[str, Any]:
        distances = abs(self.values - self.unrounded_values)
        return {
            "step": self.statement and self.statement.step,
            "offset": self.statement and self.statement.offset,
            "objective": self.objective,
            "unrounded_objective": self.unrounded_objective,
            "mean_distance": float(np.mean(distances)),
            "max_distance": float(distances.max()),
        }
