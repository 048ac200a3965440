"""Everything that prediction needs from a solved model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pohlang.inference.definition import ModelDefinition
from pohlang.inference.dependencies import PredictionDependencies
from pohlang.inference.fitted_target import FittedTarget
from pohlang.inference.hyperedges import FittedFamily
from pohlang.tables import Column

if TYPE_CHECKING:
    from pohlang.inference.factor import FrozenFactor


@dataclass(frozen=True, eq=False)
class FittedModel:
    definition: ModelDefinition
    training_row_count: int
    dependencies: PredictionDependencies
    targets: Mapping[str, FittedTarget]
    training_columns: Mapping[str, Column]  # a `let` is held as computed, without its source columns
    families_by_edges: Mapping[str, tuple[FittedFamily, ...]]
    factors: Mapping[str, FrozenFactor]
    ids_by_table: Mapping[str, tuple[str, ...]]
    loaded_format_version: int | None = None  # of the file that it came from, and is saved in again
