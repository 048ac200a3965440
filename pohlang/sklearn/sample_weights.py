"""Turns `sample_weight` into the row weights of the fits to y."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from pohlang.api.calls import call_context
from pohlang.api.program import Program
from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.data import build_dataset, open_sources
from pohlang.inference.definition import StoredSchema
from pohlang.inference.fitted_model import FittedModel
from pohlang.numerics.types import Floats


def get_sample_weights(fit_params: Mapping[str, Any], row_count: int) -> Floats | None:
    for name in fit_params.keys() - {"sample_weight"}:
        raise TypeError(f"fit() got an unexpected keyword argument '{name}'")
    if fit_params.get("sample_weight") is None:
        return None
    weights = check_array(fit_params["sample_weight"], dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but y has {row_count:,} rows")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight must be non-negative, with at least one weight above zero")
    return weights


def apply_row_weights(program: Program, columns: Mapping[str, Any], label: str, weight_name: str) -> Program:
    """Return `program` on `columns`, with the row weights of each fit to `label` multiplied by `weight_name`.

    The model was checked without that column, so no pattern such as `linear(*)` takes it for a feature.
    """
    weight = typed_ast.ColumnRef(weight_name)

    def weigh_fit(fit: typed_ast.FitStatement) -> typed_ast.FitStatement:
        if fit.to != typed_ast.ColumnRef(label):
            return fit
        return replace(fit, row_weight=typed_ast.Operation("*", (fit.row_weight, weight)) if fit.row_weight else weight)

    model = program.context.model
    targets = {name: replace(target, fits=tuple(map(weigh_fit, target.fits))) for name, target in model.targets.items()}
    model = replace(model, targets=targets)
    with call_context(program.threads):
        dataset = build_dataset(model, open_sources(program.parsed, columns, None))
    return Program(program.parsed, CompilationContext(model, dataset, program.context.seed), program.threads)


def remove_stored_column(model: FittedModel, name: str) -> FittedModel:
    """Remove `name` from the main table's schema, against which a saved fit's patterns are resolved again."""
    schemas = dict(model.definition.schemas)
    schema = schemas[typed_ast.MAIN_TABLE]
    names = tuple(other for other in schema.names if other != name)
    schemas[typed_ast.MAIN_TABLE] = StoredSchema(
        names, {key: schema.kinds[key] for key in names if key in schema.kinds}
    )
    return replace(model, definition=replace(model.definition, schemas=schemas))
