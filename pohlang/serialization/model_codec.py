"""The codec of a fitted model: its definition, training columns, hyperedges and ids."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pohlang import syntax
from pohlang.check import check_model
from pohlang.check.named_weights import get_learned_weights, replace_weights
from pohlang.check.typed_ast import MAIN_TABLE, EdgeFamily
from pohlang.errors import PohError
from pohlang.hypergraph import Hypergraph
from pohlang.inference.definition import ModelDefinition, StoredSchema
from pohlang.inference.dependencies import find_dependencies
from pohlang.inference.fitted_model import FittedModel
from pohlang.inference.hyperedges import FittedFamily, build_empty_hypergraph
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.validation import (
    SerializedDict,
    require_array,
    require_finite_floats,
    require_indices,
    require_non_negative,
    require_positive,
    require_strings,
    require_valid,
)
from pohlang.serialization.archive import FORMAT_VERSION
from pohlang.serialization.feature_codec import deserialize_feature_map, serialize_feature_map, validate_latent_counts
from pohlang.serialization.target_codec import deserialize_target, serialize_target
from pohlang.tables import Column

_STORED_INCIDENCE_KINDS = ("nearest", "within", "members")


def serialize_model(model: FittedModel) -> SerializedDict:
    factors = {}
    for name, factor in model.factors.items():
        from pohlang.serialization.factor_codec import serialize_factor

        factors[name] = serialize_factor(factor, includes_scorer=not model.targets)
    version = model.loaded_format_version or FORMAT_VERSION
    return {
        **({"version": version} if version > 1 else {}),
        "model": _serialize_definition(model.definition),
        "rows": model.training_row_count,
        "targets": {name: serialize_target(target) for name, target in model.targets.items()},
        "columns": [
            {"name": name, "kind": column.kind, "values": column.values, "labels": list(column.labels)}
            for name, column in model.training_columns.items()
        ],
        "edges": {name: list(map(_serialize_family, families)) for name, families in model.families_by_edges.items()},
        "factors": factors,
        "ids": {name: list(ids) for name, ids in model.ids_by_table.items()},
    }


def deserialize_model(serialized: SerializedDict) -> FittedModel:
    """Validate every size and index. Invalid content may raise any exception."""
    definition, row_count = _deserialize_definition(serialized["model"]), serialized["rows"]
    require_valid(isinstance(row_count, int) and 0 < row_count < 2**31)
    model = definition.checked
    targets = {
        name: deserialize_target(serialized["targets"][name], statement, row_count)
        for name, statement in model.targets.items()
    }
    dependencies, factors, latent_counts = find_dependencies(model, targets.values()), {}, {}
    ids = {name: require_strings(serialized["ids"][name]) for name in dependencies.id_table_names}
    require_valid(MAIN_TABLE not in ids or len(ids[MAIN_TABLE]) == row_count)
    for name in dependencies.factor_names:
        from pohlang.serialization.factor_codec import deserialize_factor

        shape = row_count, len(ids[model.pairs[name].other or MAIN_TABLE])
        factors[name], latent_counts[name] = deserialize_factor(
            serialized["factors"][name], model.factors[name], model.pairs[name], shape
        )
    serialized_columns = {column["name"]: column for column in serialized["columns"]}
    columns = {
        column.name: _deserialize_column(serialized_columns[column.name], row_count)
        for column in dependencies.training_columns
    }
    # An array's length has confirmed `row_count` by now, so the families can safely allocate arrays of that size.
    families_by_edges = {
        name: tuple(
            _deserialize_family(serialized_family, family, row_count)
            for serialized_family, family in zip(serialized["edges"][name], model.edges[name].families, strict=True)
        )
        for name in dependencies.uses_kernel_by_edges
    }
    feature_maps = [target.feature_map for target in targets.values()]
    feature_maps += [family.feature_map for families in families_by_edges.values() for family in families]
    for feature_map in filter(None, feature_maps):
        validate_latent_counts(feature_map, latent_counts)
    version = serialized.get("version", 1)
    require_valid(version in range(1, FORMAT_VERSION + 1))
    return FittedModel(definition, row_count, dependencies, targets, columns, families_by_edges, factors, ids, version)


def _serialize_definition(definition: ModelDefinition) -> SerializedDict:
    return {
        "text": definition.parsed.text,
        "file": Path(definition.parsed.file).name,
        "params": dict(definition.checked.params),
        **({"weights": weights} if (weights := get_learned_weights(definition.checked)) else {}),
        "files": [
            {"name": name, "columns": [{"name": column, "kind": schema.kinds.get(column)} for column in schema.names]}
            for name, schema in definition.schemas.items()
        ],
    }


def _deserialize_definition(serialized: SerializedDict) -> ModelDefinition:
    schemas = {}
    for file in serialized["files"]:
        kinds = {column["name"]: column["kind"] for column in file["columns"] if column["kind"]}
        require_valid(set(kinds.values()) <= {"number", "date", "text"})
        schemas[file["name"]] = StoredSchema(require_strings([column["name"] for column in file["columns"]]), kinds)
    try:
        parsed = syntax.parse(serialized["text"], str(serialized["file"]))
        weights = {name: require_non_negative(weight) for name, weight in serialized.get("weights", {}).items()}
        model = check_model(parsed, schemas, serialized["params"])
        return ModelDefinition(parsed, replace_weights(model, weights), schemas)
    except PohError as error:
        raise ValueError("the stored model text is invalid") from error


def _deserialize_column(serialized: SerializedDict, row_count: int) -> Column:
    values, labels = require_array(serialized["values"], "f", row_count), require_strings(serialized["labels"])
    column = Column(serialized["name"], serialized["kind"], values, labels)
    filled_values = values[column.filled]
    require_valid(column.kind in ("number", "date", "text", "ordered") and np.isfinite(filled_values).all())
    if labels or column.kind in ("text", "ordered"):
        require_valid(filled_values.min(initial=0) >= 0 and filled_values.max(initial=-1) < len(labels))
    return column


def _serialize_family(family: FittedFamily) -> SerializedDict:
    """Groups have no entries of their own, because the stored columns determine them."""
    serialized: dict[str, Any] = {}
    if family.statement.kind in _STORED_INCIDENCE_KINDS:
        serialized |= {"sizes": family.graph.edge_sizes, "members": family.graph.indices}
    if family.feature_map:
        features = serialize_feature_map(family.feature_map)
        serialized |= {"features": features, "points": family.graph.points, "sigma": family.sigma}
    return serialized


def _deserialize_family(serialized: SerializedDict, statement: EdgeFamily, row_count: int) -> FittedFamily:
    graph, feature_map, has_centers = build_empty_hypergraph(row_count), None, statement.kind in ("nearest", "within")
    if statement.kind in _STORED_INCIDENCE_KINDS:
        members = require_indices(serialized["members"], row_count).astype(np.int32)
        graph = Hypergraph(row_count, sizes_to_indptr(require_indices(serialized["sizes"], row_count + 1)), members)
        require_valid(graph.indptr[-1] == len(members) and (len(graph) == row_count or not has_centers))
    if has_centers or "points" in serialized:
        feature_map = deserialize_feature_map(serialized["features"])
        graph = replace(graph, points=require_finite_floats(serialized["points"], row_count, len(feature_map.names)))
    sigma = None if serialized.get("sigma") is None else require_positive(serialized["sigma"])
    return FittedFamily(statement, graph, feature_map, sigma)
