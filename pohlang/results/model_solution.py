"""The solution of a whole model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from pohlang.check.named_weights import get_learned_weights
from pohlang.compile.classes import get_output_index
from pohlang.compile.context import CompilationContext
from pohlang.errors import PohWarning
from pohlang.relations import PairCounts
from pohlang.results.bound_summary import summarize_bounds
from pohlang.results.diagnostics import collect_target_warnings
from pohlang.results.output_columns import build_output_table
from pohlang.results.solved_target import SolvedTarget
from pohlang.runtime.parallel import parallel_map

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class RuleCounts:
    """The counts of a rule's pairs under the solved values and, in `before`, under the labels."""

    name: str
    pairs: float
    held: float
    tied: float
    broken: float
    reversed: float
    before: PairCounts
    is_ordering: bool  # false for a head with `=`

    def summarize(self) -> dict[str, Any]:
        """Return plain data. `short` counts the broken pairs that are not reversed: they miss a margin or slope."""
        after = asdict(self)
        del after["is_ordering"]
        for counts in (after, after["before"]):
            counts["short"] = counts["broken"] - counts["reversed"] if self.is_ordering else None
        return after


@dataclass(frozen=True, eq=False, repr=False)
class ModelSolution:
    context: CompilationContext
    targets: Mapping[str, SolvedTarget]
    seconds: float
    interval_columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, kw_only=True)  # by target

    @property
    def _is_nonconvex(self) -> bool:
        factors = self.context.model.factors.values()
        networks = (target.compiled.problem.network for target in self.targets.values())
        return any(factor.method != "socdim" for factor in factors) or any(networks)

    @property
    def status(self) -> str:
        used_gradient_solver = any(target.result.solver == "gradient" for target in self.targets.values())
        return "local optimum" if self._is_nonconvex or used_gradient_solver else "optimal"

    @property
    def solver(self) -> str:
        return ", ".join(dict.fromkeys(target.result.solver for target in self.targets.values())) or "gradient"

    @property
    def objective(self) -> float:
        """The sum of the targets' objectives or, without targets, of the factors' objectives."""
        if not self.targets:
            return float(sum(self.context.get_factor(name).objective for name in self.context.model.factors))
        return sum(target.result.objective for target in self.targets.values())

    @property
    def gap(self) -> float | None:
        """The largest proven gap among the targets, or None if the model has no optimality certificate."""
        gaps = [target.gap for target in self.targets.values()]
        return None if self._is_nonconvex or None in gaps else max(filter(None, gaps), default=0.0)

    @cached_property
    def values(self) -> dict[str, np.ndarray[Any, Any]]:
        """Copies of each target's values. Mutating them affects no output, count or saved fit."""
        return {name: target.values.copy() for name, target in self.targets.items()}

    @cached_property
    def table(self) -> pa.Table:
        """The id column and each target's columns, in input order."""
        return self._build_table()

    def _build_table(self) -> pa.Table:
        columns = {name: target.build_columns() for name, target in self.targets.items()}
        for name, interval_columns in self.interval_columns.items():
            columns[name] |= interval_columns
        return build_output_table(self.context.dataset, columns)

    @cached_property
    def rules(self) -> list[RuleCounts]:
        rules, tasks = [], []
        for target in self.targets.values():
            for rule in target.compiled.statement.rules:
                count, output = (
                    self.context.get_relation(rule.name).count_pairs,
                    get_output_index(rule, target.compiled.scaler),
                )
                rules.append(rule)
                tasks += [
                    partial(count, rule.head, scores[output])
                    for scores in (target.rule_values, target.compiled.labels.pooled)
                ]
        counts = parallel_map(call, tasks)
        named_counts = zip(rules, counts[::2], counts[1::2], strict=True)
        rule_counts = [
            RuleCounts(rule.name, **asdict(after), before=before, is_ordering=rule.head.operator != "=")
            for rule, after, before in named_counts
        ]
        return sorted(rule_counts, key=lambda rule: self.context.model.rule_names.index(rule.name))

    @cached_property
    def bounds(self) -> list[dict[str, Any]]:
        """Each bound's `line` and `binding` count and, for a total, its `groups` with their `value` and `limit`."""
        dataset = self.context.dataset
        bounds = (
            bound for target in self.targets.values() for bound in summarize_bounds(target, self.targets, dataset)
        )
        return sorted(bounds, key=lambda bound: bound["line"] or 0)

    @cached_property
    def warnings(self) -> list[PohWarning]:
        dataset = self.context.dataset
        return self.context.warnings + [
            warning for target in self.targets.values() for warning in collect_target_warnings(target, dataset)
        ]

    @property
    def weights(self) -> dict[str, float]:
        """The learned value of each `weight auto`, by name."""
        return get_learned_weights(self.context.model)

    def summary(self) -> dict[str, Any]:
        """Return everything except the values, as JSON-serializable data."""
        context = self.context
        approximate_edges = [
            name for name, edges in context.model.edges.items() if any(family.approximate for family in edges.families)
        ]
        return {
            "status": self.status,
            "solver": self.solver,
            "objective": self.objective,
            "gap": self.gap,
            "seconds": self.seconds,
            "rows": len(context.dataset),
            "rules": [rule.summarize() for rule in self.rules],
            "bounds": self.bounds,
            "weights": self.weights,
            "unsupported_weights": list(get_learned_weights(context.model, ("unsupported",))),
            "targets": {name: target.build_summary() for name, target in self.targets.items()},
            "factors": {name: context.get_factor(name).summary for name in context.model.factors},
            "recall": {name: context.get_hypergraph(name).recall for name in approximate_edges},
            "warnings": [warning.message for warning in self.warnings],
        }
