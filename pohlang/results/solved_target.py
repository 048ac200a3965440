"""The solution of one target."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pohlang.compile.lower_bounds import LoweredRowBound, LoweredSumBound
from pohlang.compile.lower_target import CompiledTarget
from pohlang.ir.laplacian import SqrtLaplacianPenalty
from pohlang.numerics.types import Floats, Ints
from pohlang.results.calibration import Calibration
from pohlang.results.output_columns import (
    choose_classes,
    choose_tag_threshold,
    convert_to_numbers,
    convert_to_probabilities,
    get_probability_column_names,
    join_tags,
    symmetrize_scores,
)
from pohlang.results.solved_comparison import SolvedComparison
from pohlang.results.unmoved_rows import restore_unmoved_values
from pohlang.rounding.rounded_values import RoundedValues
from pohlang.solvers.result import SolverResult


@dataclass(frozen=True, eq=False)
class SolvedTarget:
    compiled: CompiledTarget
    result: SolverResult
    calibration: Calibration | None = None
    rounding: RoundedValues | None = None  # replaces the written values; `result` stays the unrounded optimum

    @property
    def name(self) -> str:
        return self.compiled.statement.name

    @property
    def numeric(self) -> bool:
        return not self.compiled.scaler.classes

    @property
    def gap(self) -> float | None:
        objective, bound = self.result.objective, self.result.lower_bound
        if bound is None:
            return None
        return float(max(objective - bound, 0)) / max(objective, self.compiled.problem.gap_denominator_floor)

    @cached_property
    def values(self) -> np.ndarray[Any, Any]:
        """The output values: numbers in the column's units, class names, or joined tags."""
        if self.rounding:
            return self.rounding.values
        scaler, bounds = self.compiled.scaler, self.compiled.bounds.values()
        if scaler.kind == "class":
            return choose_classes(self.probabilities, scaler.classes)
        if scaler.kind == "tags":
            return join_tags(self.probabilities > self.threshold, scaler.classes)
        limits = [
            (bound.low, bound.high)
            for bound in bounds
            if isinstance(bound, LoweredRowBound) and not bound.is_conditional
        ]
        has_sum_bound = any(isinstance(bound, LoweredSumBound) for bound in bounds)  # rounding errors add up in a total
        standardized = restore_unmoved_values(self.result, self.compiled)[0]
        labels = self.compiled.labels.numbers
        return convert_to_numbers(standardized, scaler, limits, 15 if has_sum_bound else 12, labels)

    @cached_property
    def comparison(self) -> SolvedComparison | None:
        return SolvedComparison(self.compiled.comparison, self.values) if self.compiled.comparison else None

    @cached_property
    def scores(self) -> Floats:
        """Shape (outputs, rows): numbers or their logarithms, or the scores or logits of classes and tags."""
        scaler = self.compiled.scaler
        if self.numeric:
            return scaler.convert_to_scores(self.values)[None]
        return symmetrize_scores(scaler.unstandardize(self.result.values), scaler)

    @property
    def rule_values(self) -> Floats:
        """The values on which rule violations are counted, of shape (outputs, rows)."""
        return self.scores if self.numeric else self.probabilities

    @property
    def class_indices(self) -> Ints:
        """The index of each row's written class."""
        return self.probabilities.argmax(axis=0)

    @cached_property
    def probabilities(self) -> Floats:
        """The probabilities, of shape (classes or tags, rows)."""
        compiled = self.compiled
        return convert_to_probabilities(
            self.scores, compiled.scaler, self.calibration, compiled.labelled | compiled.unreached
        )

    @cached_property
    def threshold(self) -> float:
        """The probability above which a tag is assigned."""
        return choose_tag_threshold(
            self.probabilities, self.compiled.labels.pooled, self.compiled.statement.predictor.free
        )

    @cached_property
    def variables(self) -> dict[Any, Floats]:
        """The standardized values and, for a linear predictor, its weights, prediction and free offsets."""
        problem = self.compiled.problem
        parameters = {} if problem.network else problem.apply_forward(self.result.variables)
        return {**parameters, "values": self.result.values}

    @cached_property
    def shares(self) -> dict[str, float]:
        """The normalized weight of each view of a `smooth`."""
        shares: dict[str, float] = {}
        for smooth in self.compiled.statement.smooths:
            terms = self.compiled.get_terms("smooth", smooth)
            views = [(term, str(origin.graph_name)) for term, origin in terms if isinstance(term, SqrtLaplacianPenalty)]
            inverse_penalties = [
                1 / max(view.compute_cost(self.variables[view.argument]), 1e-12 * view.weight) for view, _ in views
            ]
            for (_, name), inverse_penalty in zip(views, inverse_penalties, strict=True):
                name += f" on line {smooth.span.line}" if name in shares and smooth.span else ""
                shares[name] = float(inverse_penalty / sum(inverse_penalties))
        return shares

    def build_columns(self) -> dict[str, Any]:
        columns = {self.name: self.values}
        if not self.numeric:
            columns |= zip(
                get_probability_column_names(self.name, self.compiled.scaler.classes), self.probabilities, strict=True
            )
        if self.compiled.unreached.any():
            columns[f"{self.name}_unreached"] = self.compiled.unreached
        return columns

    def build_summary(self) -> dict[str, Any]:
        compiled, result = self.compiled, self.result
        optional = {
            "penalty": compiled.predictor.penalty if compiled.predictor else None,
            "threshold": self.threshold if compiled.scaler.kind == "tags" else None,
            "shares": self.shares or None,
            "rounding": self.rounding.build_summary() if self.rounding else None,
            "comparison": self.comparison.build_summary() if self.comparison else None,
        }
        return {
            "solver": result.solver,
            "objective": result.objective,
            "gap": self.gap,
            "rounds": result.iteration_count,
            "labelled": int(compiled.labelled.sum()),
            "unreached": int(compiled.unreached.sum()),
        } | {key: value for key, value in optional.items() if value is not None}
