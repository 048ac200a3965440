"""A model's data, in the form that every later stage reads."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from pohlang.check import walk
from pohlang.check.typed_ast import MAIN_TABLE, BooleanExpression, ColumnRef, Expression
from pohlang.data.conditions import evaluate_condition
from pohlang.data.ids import RowIds
from pohlang.data.pair_list import PairList
from pohlang.data.table_view import TableView
from pohlang.errors import PohWarning, Span
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables import Column, Kind


@dataclass(frozen=True, eq=False)
class Dataset:
    """The main table's rows that pass `where`, with the other tables. Returned arrays are shared and read-only."""

    main: RowIds
    tables: Mapping[str, TableView]  # every `table`, excluding the `pairs` files
    pairs: Mapping[str, PairList]
    inputs: tuple[Path, ...] = ()
    warnings: list[PohWarning] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.tables[MAIN_TABLE])

    @property
    def ids(self) -> pa.Array:
        return self.main.texts

    @property
    def id_name(self) -> str:
        return self.main.name

    def get_id(self, row: int) -> str:
        return str(self.ids[int(row)].as_py())

    def find_row(self, id: str) -> int:
        return self.main.find_row(str(id))

    def get_location(self, row: int, column_name: str | None = None) -> Span:
        return self.tables[MAIN_TABLE].get_location(row, column_name)

    def get_raw_strings(self, name: str) -> pa.Array:
        """Return the unparsed cells of the main table's column `name`. Masking does not apply to them."""
        return self.tables[MAIN_TABLE].get_strings(name)

    def get_column_kinds(self) -> dict[str, Kind]:
        """Return the types of the main table's columns read so far, as `build_new_rows` takes them."""
        return self.tables[MAIN_TABLE].table.get_inferred_kinds()

    def get_table_view(self, table: str) -> TableView:
        return self.pairs[table].rows if table in self.pairs else self.tables[table]

    def get_column(self, ref: ColumnRef) -> Column:
        return self.get_table_view(ref.table).get_column(ref.name)

    def get_text_column(self, ref: ColumnRef) -> Column:
        return self.get_table_view(ref.table).get_column(ref.name, as_text=True)

    def evaluate_numbers(self, expression: Expression) -> Floats:
        return self.tables[MAIN_TABLE].evaluate(expression).values

    def evaluate_condition(self, condition: BooleanExpression) -> tuple[Bools, Bools]:
        """Return the masks where `condition` is true and where it is false; elsewhere it is unknown."""
        return evaluate_condition(self.tables[MAIN_TABLE], condition)

    def get_condition_mask(self, condition: BooleanExpression | None) -> Bools:
        return np.ones(len(self), np.bool_) if condition is None else self.evaluate_condition(condition)[0]

    def encode_groups(self, refs: Sequence[ColumnRef]) -> Ints:
        """Return dense codes for the value combinations of `refs` in sorted order, and -1 where a cell is empty."""
        columns = [self.get_column(ref) for ref in refs]
        if not columns:
            return np.zeros(len(self), np.int64)
        filled = np.logical_and.reduce([column.filled for column in columns])
        codes: Ints = np.zeros(np.count_nonzero(filled), np.int64)
        for column in columns:
            values = column.values[filled]
            levels = values.astype(np.int64) if column.labels else np.unique(values, return_inverse=True)[1]
            codes = _compact_codes(codes * (levels.max(initial=0) + 1) + levels)
        groups = np.full(len(filled), -1)
        groups[filled] = codes
        return groups

    def get_pairs(self, name: str) -> PairList:
        return self.pairs[name]

    def mask_cells(self, refs: Iterable[ColumnRef], rows: Bools) -> Dataset:
        """Return a copy in which the columns `refs`, and all derived from them, are empty in `rows`."""
        tables, pairs = dict(self.tables), dict(self.pairs)
        for ref in refs:
            if ref.table in pairs:
                pairs[ref.table] = replace(pairs[ref.table], rows=pairs[ref.table].rows.mask_cells(ref.name, rows))
            else:
                tables[ref.table] = tables[ref.table].mask_cells(ref.name, rows)
        return replace(self, tables=tables, pairs=pairs)

    def mask_listings(self, name: str, listings: Bools) -> Dataset:
        """Return a copy without the `listings` of the pairs `name`. Both endpoint tables keep their rows."""
        return replace(self, pairs={**self.pairs, name: self.pairs[name].drop_listings(listings)})

    def get_mask_fingerprint(self, refs: Iterable[ColumnRef] = (), pairs_names: Iterable[str] = ()) -> Hashable:
        """Return a key that is equal for two copies of a dataset iff `refs` and `pairs_names` are masked equally."""
        pending, names = list(refs), set(pairs_names)
        pending += [ColumnRef(value, name) for name in names if (value := self.pairs[name].statement.value)]
        visited = set()
        while pending:
            if (ref := pending.pop()) not in visited:
                visited.add(ref)
                if let := self.get_table_view(ref.table).get_let(ref.name):
                    pending += [node for node in walk(let.expression) if isinstance(node, ColumnRef)]
        digests: set[Hashable] = set()
        for ref in visited:
            hidden = self.get_table_view(ref.table).masked.get(ref.name)
            if hidden is not None and hidden.any():
                digests.add((ref, _compute_digest(hidden)))
        for name in names | {ref.table for ref in visited}:
            if (visible := self.get_table_view(name).visible) is not None:
                digests.add((name, _compute_digest(visible)))
        return frozenset(digests)


def _compact_codes(codes: Ints) -> Ints:
    if codes.max(initial=0) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _compute_digest(values: np.ndarray) -> bytes:
    from hashlib import blake2b

    return blake2b(values.tobytes(), digest_size=16).digest()
