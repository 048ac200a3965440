"""The labels that a supervised factor model sees."""

from dataclasses import dataclass
from typing import Literal

from pohlang.numerics.types import Floats


@dataclass(frozen=True, eq=False)
class Supervision:
    """One target's `labels`, of shape (row_count, output_count), with NaN where unknown.

    Numbers are standardized; classes and tags are 0 or 1.
    """

    labels: Floats
    kind: Literal["number", "class", "tags"]
    weight: float = 1.0
    row_weights: Floats | None = None  # (row_count,), with mean 1 over the labelled rows
