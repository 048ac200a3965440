"""Join the query rows' listings in a `pairs` to the ids that the fitted model knows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel, PairsStatement
from pohlang.data import PairList
from pohlang.data.conditions import apply_filter
from pohlang.data.ids import RowIds
from pohlang.data.joining import JoinKey
from pohlang.data.table_view import TableView
from pohlang.errors import DataError, PohWarning
from pohlang.numerics.types import Ints
from pohlang.tables import Table, arrow_utils, make_table, read_table
from pohlang.tables.names import quote_cell


class QueryListings(NamedTuple):
    """Row indices are concatenated."""

    training_links: PairList  # between a query row and a training row, or a known id of the other table
    joint_links: PairList | None  # all listings of query rows, including those between two of them
    warnings: list[PohWarning]


def build_id_index(ids: Sequence[str], model: CheckedModel) -> RowIds:
    table = read_table(make_table({"id": arrow_utils.from_strings(ids)}), origin="the saved fit")
    return RowIds(TableView(MAIN_TABLE, table, model), "id")


def find_ids(side: JoinKey, *id_indexes: RowIds) -> list[Ints]:
    """Return each listing's row in each index, or -1. Raise if an unknown id is another spelling of a known one."""
    rows_by_index = [index.find_rows(side.texts) for index in id_indexes]
    unknown_codes = np.flatnonzero(np.max(rows_by_index, axis=0) < 0)
    for index in id_indexes if len(unknown_codes) else ():
        for code in unknown_codes[index.find_normalized_match(arrow_utils.take(side.texts, unknown_codes)) >= 0][:1]:
            unknown_id = side.texts[int(code)].as_py()
            message = f"the id {quote_cell(unknown_id)} is not in {index.rows.table.origin}"
            raise DataError(message, side.find_location(unknown_id), index.suggest_id(unknown_id))
    return [rows[side.codes] for rows in rows_by_index]


def join_listings(
    statement: PairsStatement,
    table: Table,
    query_ids: RowIds,
    known_ids: RowIds,
    concatenated_ids: RowIds,
    needs_joint_links: bool,
) -> QueryListings:
    """`known_ids` are those of the training rows or, in a bipartite `pairs`, of the other table.

    A query row with a training row's id takes that row's listings, and is not linked to that row.
    """
    model = query_ids.rows.model
    listings = apply_filter(TableView(statement.name, table, model), statement.where)
    first_side, second_side = (JoinKey.from_column(listings, name) for name in (statement.first, statement.second))
    offset, joint_links = len(concatenated_ids.rows) - len(query_ids.rows), None

    def build_links(indices: Ints, first: Ints, second: Ints, second_ids: RowIds) -> PairList:
        is_used[indices] = True
        return PairList(statement, replace(listings, visible=indices), first, second, concatenated_ids, second_ids)

    is_used = np.zeros(len(listings), bool)
    if statement.other:
        (query_first,), (known_second,) = find_ids(first_side, query_ids), find_ids(second_side, known_ids)
        indices = np.flatnonzero((query_first >= 0) & (known_second >= 0))
        training_links = build_links(indices, offset + query_first[indices], known_second[indices], known_ids)
        if needs_joint_links:
            indices, listed_ids = np.flatnonzero(query_first >= 0), second_side.texts.to_pylist()
            second_ids = build_id_index(listed_ids, model) if listed_ids else known_ids
            joint_links = build_links(indices, offset + query_first[indices], second_side.codes[indices], second_ids)
    else:
        query_first, known_first = find_ids(first_side, query_ids, known_ids)
        query_second, known_second = find_ids(second_side, query_ids, known_ids)
        outgoing = np.flatnonzero((query_first >= 0) & (known_second >= 0) & (known_first != known_second))
        incoming = np.flatnonzero((known_first >= 0) & (query_second >= 0) & (known_first != known_second))
        first = np.concatenate([offset + query_first[outgoing], known_first[incoming]])
        second = np.concatenate([known_second[outgoing], offset + query_second[incoming]])
        training_links = build_links(np.concatenate([outgoing, incoming]), first, second, concatenated_ids)
        if needs_joint_links:
            first = np.where(query_first >= 0, offset + query_first, known_first)
            second = np.where(query_second >= 0, offset + query_second, known_second)
            indices = np.flatnonzero((np.minimum(first, second) >= 0) & (np.maximum(first, second) >= offset))
            joint_links = build_links(indices, first[indices], second[indices], concatenated_ids)
    warnings = [*table.warnings]
    if unused_count := np.count_nonzero(~is_used):
        partner = f"one of the `{statement.other}` that the fit knows" if statement.other else "a training row"
        message = f"{unused_count:,} of the {len(listings):,} listings in {table.origin} do not link a new row to"
        warnings.append(PohWarning(f"{message} {partner}, and are ignored"))
    return QueryListings(training_links, joint_links, warnings)
