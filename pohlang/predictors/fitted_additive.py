"""A fitted `additive` predictor. It needs numpy alone, and holds no training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pohlang.additive import AdditiveModel
from pohlang.additive.likelihood import LikelihoodName
from pohlang.check import typed_ast
from pohlang.numerics.types import Floats
from pohlang.numerics.validation import SerializedDict, require_array, require_finite_floats, require_valid
from pohlang.predictors.base import FittedPredictor, NeighborAggregator, PredictorDimensions
from pohlang.predictors.weighted_features import OutputGroup, split_outputs


@dataclass(frozen=True, eq=False)
class FittedAdditivePredictor(FittedPredictor):
    """One model for each group of outputs. Its scores are standardized values or logits."""

    groups: tuple[OutputGroup, ...]
    models: tuple[AdditiveModel, ...]

    @classmethod
    def deserialize(
        cls, serialized: SerializedDict, statement: typed_ast.PredictStatement, dimensions: PredictorDimensions
    ) -> Self:
        groups = tuple(split_outputs(dimensions.outputs))
        is_categorical = dimensions.feature_map.is_categorical
        models = (
            _deserialize_model(arrays, group.likelihood, len(group.mixing), is_categorical)
            for arrays, group in zip(serialized["additive"], groups, strict=True)
        )
        return cls(groups, tuple(models))

    def serialize(self) -> SerializedDict:
        return {"additive": [model.to_arrays() | {"likelihood": model.likelihood} for model in self.models]}

    def predict_standardized(self, features: Floats, aggregate_neighbors: NeighborAggregator | None = None) -> Floats:
        values = np.zeros((self.groups[0].mixing.shape[1], len(features)))
        for group, model in zip(self.groups, self.models, strict=True):
            scores = model.compute_scores(list(features.T))
            for dimension, output in zip(*np.nonzero(group.mixing), strict=True):
                values[output] = group.mixing[dimension, output] * scores[:, dimension]
        return values


def _deserialize_model(
    arrays: SerializedDict, likelihood: LikelihoodName, output_count: int, is_categorical: list[bool]
) -> AdditiveModel:
    column_count = len(is_categorical)
    require_valid(arrays["likelihood"] == likelihood)
    require_valid(all(np.isfinite(array).all() for name, array in arrays.items() if name != "likelihood"))
    require_valid(require_array(arrays["is_categorical"], "b", column_count).tolist() == is_categorical)
    require_array(arrays["extrapolates"], "b", column_count)
    node_counts = require_array(arrays["node_counts"], "i", column_count)
    require_valid((node_counts >= 3 - np.array(is_categorical)).all())
    require_finite_floats(arrays["nodes"], node_counts.sum() - column_count - sum(is_categorical))
    for name in ("coarse_positions", "density"):
        require_valid((require_finite_floats(arrays[name], node_counts.sum()) >= 0).all())
    pairs = require_array(arrays["pairs"], "i", None, 2)
    require_valid(((pairs >= 0) & (pairs < column_count)).all())
    model = AdditiveModel.from_arrays(arrays)
    layout = model.layout
    for encoding in layout.encodings:
        require_valid((np.diff(encoding.nodes) > 0).all() and encoding.coarse_node_count <= encoding.node_count + 1)
    require_valid(all(min(layout.get_grid_shape(pair)) >= 2 for pair in layout.pairs))
    require_finite_floats(model.node_values, layout.offsets[-1], output_count)
    require_finite_floats(model.importances, column_count + len(pairs))
    require_finite_floats(model.node_std, layout.offsets[column_count])
    require_finite_floats(model.covariance_factor, layout.offsets[column_count], None)
    require_finite_floats(model.calibration.quantiles, None)
    require_valid(model.noise_std >= 0 and model.calibration.degrees_of_freedom >= 0)
    return model
