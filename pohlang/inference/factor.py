"""A frozen factor model, applied to query rows and query pairs."""

from dataclasses import dataclass, replace

import numpy as np

from pohlang.check.typed_ast import MAIN_TABLE, ColumnRef, FactorStatement
from pohlang.data import Dataset, PairList
from pohlang.data.table_view import TableView
from pohlang.factors.factor_model import FactorModel, FittedFactor, PairPrediction
from pohlang.numerics.types import Floats, Ints


def get_side_columns(statement: FactorStatement) -> tuple[list[ColumnRef], list[ColumnRef]]:
    """Return the side columns of the main table, and those of the listings."""
    row_columns = [column for column in statement.side if column.table == MAIN_TABLE]
    return row_columns, [column for column in statement.side if column.table == statement.pairs]


@dataclass(frozen=True, eq=False)
class FrozenFactor:
    fitted: FittedFactor
    row_side_columns: list[ColumnRef]
    pair_side_columns: list[ColumnRef]

    @classmethod
    def from_predictor(cls, predictor: FactorModel, statement: FactorStatement) -> FrozenFactor:
        return cls(FittedFactor(predictor, {}), *get_side_columns(statement))

    def infer_latent_features(self, query: Dataset, links: PairList, training_row_count: int) -> Floats:
        """Return query rows × latent features. `links` uses concatenated indexing."""
        is_incoming = links.first < training_row_count
        query_rows = np.where(is_incoming, links.second, links.first) - training_row_count
        partners = np.where(is_incoming, links.first, links.second)
        row_side = [query.get_column(column) for column in self.row_side_columns]
        pair_side = [links.rows.get_column(column.name) for column in self.pair_side_columns]
        return self.fitted.infer_latent_features(
            len(query), query_rows, partners, links.value, row_side, pair_side, is_incoming
        )

    def predict_pairs(self, first: Ints, second: Ints, listings: TableView) -> PairPrediction:
        pair_side = [listings.get_column(column.name) for column in self.pair_side_columns]
        fitted = replace(
            self.fitted, file_pair_side=self.fitted.model.pair_side_encoder.transform(pair_side, len(first))
        )
        return fitted.predict(first, second, np.arange(len(first)))
