"""A fitted model's statements, and the schemas of the tables that they were checked against."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pohlang import syntax
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel
from pohlang.errors import DataError, PohError, raise_all
from pohlang.tables import Kind, ReadOptions, Table, find_name, read_table
from pohlang.tables.names import suggest_name

_LAYOUT_OPTIONS = ("sheet", "separator", "header")


@dataclass(frozen=True)
class StoredSchema:
    """Replaces a training table when the model is checked again."""

    names: tuple[str, ...]
    kinds: Mapping[str, Kind]  # of the columns whose cells were read
    origin = "the fitted table"

    def get_kind(self, name: str) -> Kind:
        return self.kinds.get(name, "text")


@dataclass(frozen=True, eq=False)
class ModelDefinition:
    parsed: syntax.ParsedModel
    checked: CheckedModel
    schemas: Mapping[str, StoredSchema]  # by the name of a table or `pairs`

    def read_input(self, name: str, source: Any, required_columns: Collection[str], keep_all_rows: bool) -> Table:
        """Read the path or frame `source` with the options and column kinds of the model's table `name`."""
        options = next((declared.options for declared in self.parsed.list_sources() if declared.name == name), {})
        kinds = self.schemas[name].kinds if name in self.schemas else {}
        origin = None if name == MAIN_TABLE or isinstance(source, str | Path) else f"the frame `{name}`"

        def read_without_options(excluded_options: Collection[str]) -> Table:
            reading = ReadOptions(
                **{option: value for option, value in options.items() if option not in excluded_options},
                required=tuple(required_columns),
                mentioned=frozenset(self.parsed.collect_mentioned_names()),
                keep_all_rows=keep_all_rows,
            )
            table = read_table(source, reading, origin).with_kinds(kinds)
            missing_columns = [column for column in required_columns if not find_name(column, table.names)]
            raise_all([_build_missing_column_error(column, table) for column in missing_columns])
            return table

        if not options.keys().isdisjoint(_LAYOUT_OPTIONS):
            with suppress(PohError):  # the layout of `source` may differ from that of the training file
                return read_without_options(())
        return read_without_options(_LAYOUT_OPTIONS)


def _build_missing_column_error(column: str, table: Table) -> DataError:
    hint = suggest_name(column, table.names) or "add it; where a value is unknown, leave the cell empty"
    return DataError(f"{table.origin} has no column `{column}`, which the fit reads", hint=hint)
