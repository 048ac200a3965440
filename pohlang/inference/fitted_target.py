"""The frozen state of one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from pohlang.check import typed_ast
from pohlang.compile import classes
from pohlang.compile.labels import TargetScaler
from pohlang.inference.fitted_comparison import FittedComparison
from pohlang.numerics.types import Bools, Floats
from pohlang.predictors.base import FittedPredictor
from pohlang.predictors.feature_map import FeatureMap
from pohlang.results.calibration import Calibration
from pohlang.results.held_out_errors import HeldOutErrors


@dataclass(frozen=True, eq=False)
class FittedSmooth:
    """A query row's free value g costs weight · Σⱼ Aⱼ ((g + offset) · scale − valuesⱼ)², for its affinities A.

    The scale is 1 or, if the smooth is `normalized`, √(mean_degree / Σⱼ Aⱼ).
    """

    graph_name: str
    uses_kernel: bool
    weight: float
    mean_degree: float | None  # None unless the smooth is `normalized`
    offsets: Floats  # outputs × 1
    values: Floats  # outputs × training rows


@dataclass(frozen=True, eq=False)
class FittedFreePart:
    """Weights are in standardized units."""

    label_weights: Floats  # fits × outputs: the weight of one label
    centering_weight: float  # of the anchor or, with a predictor, of the square of the free part
    smooths: tuple[FittedSmooth, ...]
    is_reached: Bools | None  # outputs × training rows: has a path to a label. None without an anchor or smooths.
    rule_weights: Mapping[str, float | None]  # by rule name: the weight of one pair, or None for a hard rule
    training_values: Floats | None  # outputs × training rows: written numbers, or scores. None without rules.
    rules_bind_probabilities: bool  # false if the training scores were fitted with each rule on its named score alone


class OutputRule(NamedTuple):
    """A rule, with the head that it has on one output."""

    statement: typed_ast.RuleStatement
    output: int
    weight: float  # of one pair; 0 for a hard rule


@dataclass(frozen=True, eq=False)
class FittedTarget:
    statement: typed_ast.TargetDefinition
    scaler: TargetScaler
    tag_threshold: float
    calibration: Calibration | None
    feature_map: FeatureMap | None
    predictor: FittedPredictor | None
    free_part: FittedFreePart | None
    held_out_errors: HeldOutErrors | str | None = None  # for `--interval`; a string is the reason why there are none
    comparison: FittedComparison | None = field(default=None, kw_only=True)

    @property
    def output_count(self) -> int:
        return len(self.scaler.center)

    @property
    def rules(self) -> list[typed_ast.RuleStatement]:
        """The rules that apply to query rows."""
        return [rule for rule in self.statement.rules if self.free_part and rule.name in self.free_part.rule_weights]

    @property
    def rules_bind_probabilities(self) -> bool:
        return bool(self.free_part and self.free_part.rules_bind_probabilities)

    @cached_property
    def output_rules(self) -> list[OutputRule]:
        output_rules = []
        for rule in self.rules:
            weight = (self.free_part and self.free_part.rule_weights[rule.name]) or 0.0
            if self.rules_bind_probabilities:
                for output, head, weight_fraction in classes.get_rule_outputs(rule, self.scaler):
                    output_rules.append(OutputRule(replace(rule, head=head), output, weight * weight_fraction))
            else:
                output_rules.append(OutputRule(rule, classes.get_output_index(rule, self.scaler), weight))
        return output_rules

    @property
    def hard_rules(self) -> list[OutputRule]:
        return [rule for rule in self.output_rules if rule.statement.head.hard]

    @property
    def uses_simplex(self) -> bool:
        return self.rules_bind_probabilities and classes.uses_simplex(self.statement, self.scaler)

    @property
    def bounded_outputs(self) -> list[int]:
        """The outputs whose scores are constrained to [0, 1]."""
        if self.uses_simplex:
            return list(range(self.output_count))
        return classes.get_bounded_outputs(self.statement, self.scaler) if self.rules_bind_probabilities else []
