"""The `mlp` and `gcn` predictors. A fitted one is evaluated with numpy alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pohlang.check import typed_ast
from pohlang.ir.problem import NetworkSpec
from pohlang.numerics.types import Floats
from pohlang.numerics.validation import SerializedDict, require_finite_floats
from pohlang.predictors.base import (
    FittedPredictor,
    NeighborAggregator,
    Parameterization,
    PredictorContext,
    PredictorDimensions,
    PredictorTask,
)
from pohlang.runtime.parallel import parallel_map, split_into_slices
from pohlang.solvers.result import SolverResult

_CHUNK_ROW_COUNT = 16_384


@dataclass(frozen=True, eq=False)
class FittedNetworkPredictor(FittedPredictor):
    hidden_weights: Floats
    hidden_biases: Floats
    output_weights: Floats
    output_biases: Floats
    graph_name: str | None  # of a `gcn`
    messages: Floats  # of a `gcn`: training rows × (features, then outputs), as sent to neighbors in the two layers

    @classmethod
    def deserialize(
        cls, serialized: SerializedDict, statement: typed_ast.PredictStatement, dimensions: PredictorDimensions
    ) -> Self:
        network = serialized["network"]
        messages: Floats = np.zeros((0, 0))
        feature_count, output_count = dimensions.feature_count, dimensions.output_count
        hidden_weights = require_finite_floats(network["hidden_weights"], feature_count, None)
        hidden_size = hidden_weights.shape[1]
        if statement.over:
            messages = require_finite_floats(
                network["passed"], dimensions.training_row_count, feature_count + output_count
            )
        return cls(
            hidden_weights,
            require_finite_floats(network["hidden_biases"], hidden_size),
            require_finite_floats(network["weights"], hidden_size, output_count),
            require_finite_floats(network["biases"], output_count),
            statement.over,
            messages,
        )

    def serialize(self) -> SerializedDict:
        network = {
            "hidden_weights": self.hidden_weights,
            "hidden_biases": self.hidden_biases,
            "weights": self.output_weights,
            "biases": self.output_biases,
        }
        return {"network": network | ({"passed": self.messages} if self.graph_name else {})}

    def predict_standardized(self, features: Floats, aggregate_neighbors: NeighborAggregator) -> Floats:
        if self.graph_name is None:
            return (self._apply_layers(features) + self.output_biases).T
        sums = aggregate_neighbors(self.graph_name, np.column_stack([np.ones(len(self.messages)), self.messages]))
        degrees, neighbor_features, neighbor_outputs = np.split(sums, [1, 1 + features.shape[1]], axis=1)
        scales = 1 / np.sqrt(degrees + 1)
        outputs = self._apply_layers(scales * (scales * features + neighbor_features))
        return (scales * (scales * outputs + neighbor_outputs) + self.output_biases).T

    def _apply_layers(self, inputs: Floats) -> Floats:
        def apply_to_chunk(chunk: slice) -> Floats:
            return np.maximum(inputs[chunk] @ self.hidden_weights + self.hidden_biases, 0) @ self.output_weights

        return np.vstack(parallel_map(apply_to_chunk, split_into_slices(len(inputs), _CHUNK_ROW_COUNT)))


class NetworkParameterization(Parameterization):
    fitted_class = FittedNetworkPredictor

    def __init__(self, task: PredictorTask, context: PredictorContext) -> None:
        statement = task.target.predictor
        self.feature_map, self.penalty = context.get_feature_map(statement.features), statement.penalty
        self._features, self._graph_name = context.get_design_matrix(statement.features), statement.over
        self._graph = context.get_graph(statement.over) if statement.over else None
        network = NetworkSpec(statement.hidden, statement.dropout, statement.penalty, self._graph, context.seed)
        self.problem = replace(task.problem, features=self._features, has_row_offsets=False, network=network)

    def freeze(self, result: SolverResult) -> FittedNetworkPredictor:
        from pohlang.solvers.adam import apply_normalized_adjacency

        hidden_weights, hidden_biases, output_weights, output_biases = result.network_parameters
        messages: Floats = np.zeros((0, 0))
        if graph := self._graph:
            features = self._features[:, :-1]
            hidden = np.maximum(apply_normalized_adjacency(graph, features) @ hidden_weights + hidden_biases, 0)
            messages = np.hstack([features, hidden @ output_weights]) / np.sqrt(graph.degrees + 1)[:, None]
        return FittedNetworkPredictor(
            hidden_weights, hidden_biases, output_weights, output_biases, self._graph_name, messages
        )
