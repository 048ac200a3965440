"""Opens the files that a model names, or the caller's overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.data.error_collector import ErrorCollector
from pohlang.errors import DataError, UsageError
from pohlang.syntax import ParsedModel, SourceDeclaration
from pohlang.tables import ReadOptions, Table, read_table
from pohlang.tables.names import suggest_name


def open_sources(model: ParsedModel, frame: Any = None, data: Mapping[str, Any] | None = None) -> dict[str, Table]:
    """Open each `table` and `pairs` by name. `frame` overrides the main table, and `data` any source."""
    # the checker rejects duplicate names
    declared = {source.name: source for source in reversed(model.list_sources())}
    overrides = dict(data or {})
    if frame is not None:
        overrides[MAIN_TABLE] = frame
    for name in overrides.keys() - {MAIN_TABLE, *declared}:
        declared_names = [other for other in declared if other != MAIN_TABLE]
        hint = suggest_name(str(name), declared_names) or (
            f"it has {', '.join(declared_names)}" if declared_names else "it has only its main table"
        )
        raise UsageError(f"the model has no table or pairs called `{name}`", hint=hint)
    tables = {}
    if MAIN_TABLE in overrides and MAIN_TABLE not in declared:
        tables[MAIN_TABLE] = require_rows(
            read_table(overrides[MAIN_TABLE], ReadOptions(mentioned=frozenset(model.collect_mentioned_names())))
        )
    errors = ErrorCollector()
    for name, source in reversed(declared.items()):
        with errors.collect(None if name in overrides else source.span):
            tables[name] = require_rows(_open_source(source, model.directory, overrides.get(name)))
    errors.raise_any()
    return tables


def require_rows(table: Table) -> Table:
    """Raise if `table` is empty: its columns have no types, so the checker would report spurious errors."""
    if not len(table):
        raise DataError(f"{table.origin} has no rows", hint="check that it was saved in full")
    return table


def _open_source(source: SourceDeclaration, directory: Path, override: Any) -> Table:
    options = ReadOptions(**source.options, required=source.required, mentioned=source.mentioned)
    if override is None:
        path = directory / os.path.expanduser(source.path)
        if "\\" in source.path and not os.path.exists(path):  # written on Windows
            path = directory / source.path.replace("\\", "/")
        return read_table(path, options, _format_path(path))
    is_path = isinstance(override, str | os.PathLike)
    return read_table(override, options, None if is_path or source.name == MAIN_TABLE else f"the frame `{source.name}`")


def _format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
