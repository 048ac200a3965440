"""The compilation context: builds each hypergraph, relation, factor and feature map on demand, and caches it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from pohlang.check import typed_ast
from pohlang.compile.cache import CompilationCache
from pohlang.compile.cache_keys import build_cache_key, get_factor_inputs, get_supervising_targets
from pohlang.compile.labels import pool_row_weights, read_labels
from pohlang.compile.rule_analysis import find_rule_edges
from pohlang.data import Dataset
from pohlang.errors import PohWarning, attach_span
from pohlang.ir.laplacian import LaplacianGraph
from pohlang.ir.union_find import label_components
from pohlang.numerics.types import Floats, Ints
from pohlang.predictors.feature_map import FeatureMap
from pohlang.relations import Relation, compile_relation

if TYPE_CHECKING:
    from pohlang.factors.factor_model import FittedFactor
    from pohlang.hypergraph import Hypergraph
    from pohlang.hypergraph.affinity import Affinity


class CompilationContext:
    def __init__(
        self, model: typed_ast.CheckedModel, dataset: Dataset, seed: int = 0, cache: CompilationCache | None = None
    ) -> None:
        self.model, self.dataset, self.seed = model, dataset, seed
        self.rules = {rule.name: rule for target in model.targets.values() for rule in target.rules}
        self._cache, self.shares_cache = (
            cache or CompilationCache(),
            cache is not None,
        )  # shared with other folds or candidates
        self._warnings: dict[str, PohWarning] = {}
        self.warn(*dataset.warnings)

    @property
    def warnings(self) -> list[PohWarning]:
        """The warnings of everything built so far, in the model's order."""
        return sorted(self._warnings.values(), key=lambda warning: warning.span.line if warning.span else 0)

    def warn(self, *warnings: PohWarning) -> None:
        self._warnings.update((warning.message, warning) for warning in warnings)

    def replace_dataset(self, dataset: Dataset) -> CompilationContext:
        """Return a context that shares this cache. `dataset` must be a masked copy of this context's dataset."""
        return CompilationContext(self.model, dataset, self.seed, self._cache)

    def replace_model(self, model: typed_ast.CheckedModel) -> CompilationContext:
        """Return a context that shares this cache. `model` may differ from this context's only in its weights."""
        return CompilationContext(model, self.dataset, self.seed, self._cache)

    def get_cached[Built](
        self, kind: Hashable, nodes: Sequence[typed_ast.TypedNode], build: Callable[[], Built]
    ) -> Built:
        """Return the cached result of `build`, which may depend only on the seed, `kind` and what `nodes` read."""
        return self._cache.get_or_build((kind, self.seed, build_cache_key(nodes, self.model, self.dataset)), build)

    def get_factor(self, pairs: str) -> FittedFactor:
        from pohlang.compile.lower_factor import fit_factor
        from pohlang.factors import Supervision

        def build_supervision(target: typed_ast.TargetDefinition) -> Supervision:
            labels, weight = read_labels(target, self.dataset), sum(fit.weight for fit in target.fits)
            row_weights = pool_row_weights(target, labels)
            if target.kind == "class" or target.kind == "tags":
                return Supervision(labels.pooled.T, target.kind, weight, row_weights)
            return Supervision(labels.scaler.standardize(labels.pooled).T, "number", weight, row_weights)

        def build() -> FittedFactor:
            supervisions = [build_supervision(target) for target in get_supervising_targets(pairs, self.model)]
            return fit_factor(statement, self.model, self.dataset, supervisions, self.seed)

        statement = self.model.factors[pairs]
        with attach_span(statement.span):
            fitted = self.get_cached("factor", get_factor_inputs(pairs, self.model), build)
        self.warn(*fitted.warnings)
        return fitted

    def get_latent(self, pairs: str) -> Floats:
        return self.get_factor(pairs).latent

    def get_feature_map(self, features: Sequence[typed_ast.Feature], raw: bool = False) -> FeatureMap:
        feature_map = self.get_cached(
            ("features", raw), features, lambda: FeatureMap.fit(features, raw, self.dataset, self.get_latent)
        )
        self.warn(*(feature_map.encoder.warnings if feature_map.encoder else ()))
        for latent in feature_map.latents:
            self.warn(*self.get_factor(latent.pairs).warnings)
        return feature_map

    def get_design_matrix(self, features: Sequence[typed_ast.Feature]) -> Floats:
        """Return the standardized `features`, with a last column of ones."""
        feature_map = self.get_feature_map(features)
        return self.get_cached(
            "design", features, lambda: feature_map.apply(self.dataset, self.get_latent, intercept=True)
        )

    def get_hypergraph(self, name: str) -> Hypergraph:
        return self.get_hypergraph_for(self.model.edges[name])

    def get_hypergraph_for(self, edges: typed_ast.EdgesStatement) -> Hypergraph:
        from pohlang.hypergraph import build_hypergraph

        def encode(features: Sequence[typed_ast.Feature], raw: bool) -> Floats:
            return self.get_feature_map(features, raw).apply(self.dataset, self.get_latent)

        with attach_span(edges.span):
            hypergraph = self.get_cached(
                "hypergraph", [edges], lambda: build_hypergraph(edges, self.dataset, encode, self.seed)
            )
        for family in edges.families:
            if family.features and family.kind != "same":
                self.get_feature_map(family.features, family.raw)  # replays its warnings if another fold built it
        return hypergraph

    def build_affinity(self, name: str, kernel: bool = False) -> Affinity:
        """Build the affinity of the `edges` or `pairs` called `name`. Only `get_graph` caches it."""
        from pohlang.hypergraph.affinity import build_affinity, build_edge_list_affinity

        if name in self.model.edges:
            return build_affinity(self.get_hypergraph(name), kernel, self.seed)
        return build_edge_list_affinity(len(self.dataset), *self.dataset.get_pairs(name).get_unmirrored_edges())

    def get_graph(self, name: str, kernel: bool = False) -> LaplacianGraph:
        from pohlang.hypergraph.affinity import CsrAffinity

        def build() -> LaplacianGraph:
            graph_affinity = self.build_affinity(name, kernel)
            indices = graph_affinity.neighbors if isinstance(graph_affinity, CsrAffinity) else graph_affinity.indices
            return LaplacianGraph(
                graph_affinity.indptr,
                indices,
                graph_affinity.weights,
                graph_affinity.degrees,
                isinstance(graph_affinity, CsrAffinity),
            )

        return self.get_cached(("graph", kernel), [self._build_graph_atom(name)], build)

    def get_components(self, graphs: Sequence[tuple[str, bool]]) -> Ints:
        """Return each row's connected component in the union of `graphs`, given as (name, has kernel)."""

        def build() -> Ints:
            return label_components(
                len(self.dataset), (self.get_graph(*graph_key).get_coupled_rows() for graph_key in graphs)
            )

        return self.get_cached(("components", *graphs), [self._build_graph_atom(name) for name, _ in graphs], build)

    def _build_graph_atom(self, graph_name: str) -> typed_ast.TypedNode:
        return typed_ast.InEdges(graph_name) if graph_name in self.model.edges else typed_ast.InPairs(graph_name)

    def get_relation(self, name: str) -> Relation:
        rule = self.rules[name]

        def build() -> Relation:
            hypergraphs = {edges: self.get_hypergraph(edges) for edges in find_rule_edges(rule)}
            return compile_relation(rule.body, self.dataset, hypergraphs)

        with attach_span(rule.span):
            relation = self.get_cached(("relation", name), [rule.body], build)
            self.warn(
                *(PohWarning(f"{name}: {warning.message}", warning.span, warning.hint) for warning in relation.warnings)
            )
        return relation
