"""The codec of feature encodings."""

import math
from collections.abc import Mapping

from pohlang.check.typed_ast import ColumnRef
from pohlang.data.feature_encoding import FeatureEncoder
from pohlang.numerics.validation import (
    SerializedDict,
    require_finite_floats,
    require_positive,
    require_strings,
    require_valid,
)
from pohlang.predictors.feature_map import FeatureMap, LatentScaling


def serialize_feature_map(feature_map: FeatureMap) -> SerializedDict:
    return {
        "columns": feature_map.encoder.to_json() if feature_map.encoder else [],
        "latents": [
            {"pairs": latent.pairs, "centre": latent.center, "scale": latent.scale} for latent in feature_map.latents
        ],
    }


def deserialize_feature_map(serialized: SerializedDict, is_encoded: bool = True) -> FeatureMap:
    """The lengths of the latent centers are checked by `validate_latent_counts`, once the factors are known."""
    encoder = deserialize_encoder(serialized["columns"])
    latents = [
        LatentScaling(latent["pairs"], require_finite_floats(latent["centre"], None), require_positive(latent["scale"]))
        for latent in serialized["latents"]
    ]
    require_valid(encoder.encodings or latents)
    columns = tuple(ColumnRef(encoding.name) for encoding in encoder.encodings)
    return FeatureMap(columns, encoder if columns else None, tuple(latents), is_encoded)


def validate_latent_counts(feature_map: FeatureMap, latent_counts: Mapping[str, int]) -> None:
    require_valid(all(len(latent.center) == latent_counts[latent.pairs] for latent in feature_map.latents))


def deserialize_encoder(serialized: list[SerializedDict]) -> FeatureEncoder:
    encoder = FeatureEncoder.from_json([dict(encoding) for encoding in serialized])
    for encoding in encoder.encodings:
        require_strings((encoding.name, encoding.kind, *encoding.labels))
        require_positive(encoding.scale)
        require_valid(isinstance(encoding.constant, bool))
        require_valid(len(encoding.means) == (len(encoding.labels) if encoding.kind == "text" else 1))
        require_valid(all(map(math.isfinite, (*encoding.means, encoding.centre))))
    return encoder
