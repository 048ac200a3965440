"""The subproblem of the x-update: the smooth terms plus the quadratic part of the augmented Lagrangian."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pohlang.ir.laplacian import LaplacianPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.ir.term import SmoothTerm
from pohlang.solvers.admm.deduplication import HyperedgeDeduplicator
from pohlang.solvers.admm.lagged_gradient import LaggedRuleModel
from pohlang.solvers.settings import Heuristic, SolverSettings
from pohlang.solvers.split_variables.base import SplitVariables


class XUpdateSubproblem:
    def __init__(
        self,
        problem: Problem,
        splits: Sequence[SplitVariables],
        lagged_models: Sequence[LaggedRuleModel],
        settings: SolverSettings,
    ) -> None:
        self._problem, self._splits, self._lagged_models, self._settings = problem, splits, lagged_models, settings
        # Smoothing and rules often share their hyperedges, and then one pass over those serves them all.
        self.deduplicators: list[HyperedgeDeduplicator] = []

    def build_problem(self) -> Problem:
        """Return the subproblem at the current values of rho, without its linear term."""
        penalties: dict[SmoothTerm, SmoothTerm] = {model.term: model.penalty for model in self._lagged_models}
        terms = [penalties.get(term, term) for term in self._problem.smooth_terms]
        terms += map(self._build_penalty, self._splits)
        if self._settings.is_enabled(Heuristic.DEDUPLICATION):
            terms = self._deduplicate_terms(terms)
        return replace(self._problem, terms=tuple(terms))

    def _build_penalty(self, split: SplitVariables) -> SmoothTerm:
        """Return rho / 2 · ‖A x‖²_W."""
        term, graph = split.term, split.penalty_graph
        if graph:
            return LaplacianPenalty(
                name=term.name,
                argument=term.argument,
                graph=graph,
                weight=split.rho / 2,
                output_index=term.output_index,
            )
        weights, labels = np.zeros((2, *self._problem.labels.shape))
        weights[term.output_selector] = split.rho / 2 * split.row_weights
        return SquaredLoss(name=term.name, argument=term.argument, weights=weights, labels=labels)

    def _deduplicate_terms(self, terms: Sequence[SmoothTerm]) -> list[SmoothTerm]:
        """Merge the unnormalized hypergraph Laplacians that act on the same argument and output."""
        result: list[SmoothTerm] = []
        groups: dict[object, list[LaplacianPenalty]] = {}
        for term in terms:
            if isinstance(term, LaplacianPenalty) and term.scales is None and not term.graph.is_adjacency:
                groups.setdefault(
                    (term.argument, term.output_index if len(self._problem.labels) > 1 else 0), []
                ).append(term)
            else:
                result.append(term)
        result += [group[0] for group in groups.values() if len(group) == 1]
        mergeable = [group for group in groups.values() if len(group) > 1]
        if not self.deduplicators:
            self.deduplicators = [HyperedgeDeduplicator([term.graph for term in group]) for group in mergeable]
        for group, deduplicator in zip(mergeable, self.deduplicators, strict=True):
            graphs = deduplicator.merge_graphs([term.graph for term in group], [term.weight for term in group])
            result += [replace(group[0], graph=graph, weight=1.0) for graph in graphs]
        return result
