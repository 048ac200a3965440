"""Builds the table of predicted pairs, with the column names of the pairs file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pohlang.check.typed_ast import PairsStatement
from pohlang.data import Dataset
from pohlang.errors import ModelError, attach_span
from pohlang.tables import arrow_utils, make_table

if TYPE_CHECKING:
    from pohlang.factors.factor_model import FittedFactor, PairPrediction


def build_pair_table(fitted: FittedFactor, dataset: Dataset, name: str, top: int | None) -> pa.Table:
    """Predict the pairs with an empty value in file order or, with `top`, each row's best unlisted pairs."""
    links = dataset.get_pairs(name)
    statement, value = links.statement, links.value
    if top is None:
        listings = np.flatnonzero(~links.known)
        if not len(listings):
            hint = "list the pairs to predict with an empty value, or ask for each row's best with --top K"
            raise ModelError(f"`{name}` has no pair with an empty value to predict", statement.span, hint)
        ids = links.get_id_texts(listings)
        prediction = fitted.predict(links.first[listings], links.second[listings], listings)
    else:
        if value is not None and value.kind == "text":
            hint = f'give them an order, lowest first: order {name}.{value.name}: "..." < "..."'
            raise ModelError(f"`{value.name}` holds texts without an order, so no pair is best", statement.span, hint)
        with attach_span(statement.span):
            first, second = fitted.find_top_pairs(top)
        ids = arrow_utils.take(dataset.ids, first), arrow_utils.take(links.other_ids, second)
        prediction = fitted.predict(first, second)
    return build_pair_columns(statement, ids, prediction)


def build_pair_columns(
    statement: PairsStatement, ids: tuple[pa.Array, pa.Array], prediction: PairPrediction
) -> pa.Table:
    """Return the two ids, the value (`score` for links), and `VALUE[level]` for each level with a probability."""
    columns: dict[str, Any] = {statement.first: ids[0], statement.second: ids[1]}
    column_name = statement.value or next(word for word in ("score", "link_score", "pair_score") if word not in columns)
    columns[column_name] = prediction.value
    if labels := [level for level in prediction.levels if isinstance(level, str)]:
        columns[column_name] = arrow_utils.take(arrow_utils.from_strings(labels), prediction.value.astype(np.int32))
    if statement.value and prediction.probabilities is not None:
        for level, probabilities in zip(prediction.levels, prediction.probabilities.T, strict=True):
            columns[f"{column_name}[{level if isinstance(level, str) else format(level, '.15g')}]"] = probabilities
    return make_table(columns)
