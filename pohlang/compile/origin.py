"""The provenance of a term. `Term.name` is display text, and need not be unique."""

from dataclasses import dataclass
from typing import Literal

from pohlang.check import typed_ast

type TermKind = Literal["fit", "smooth", "rule", "bound", "anchor", "probability_range", "predictor"]


@dataclass(frozen=True)
class TermOrigin:
    kind: TermKind
    statement: typed_ast.TypedNode | None = None  # None for a term that the compiler adds by itself
    graph_name: str | None = None  # of a `smooth` term
    unit_weight: float | None = None  # of one pair of a soft rule, of a `smooth` term, or of one anchored row
