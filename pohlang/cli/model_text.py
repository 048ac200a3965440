"""Formats the names, strings and comments of a generated model."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from textwrap import wrap

from pohlang.tables import Column, ReadOptions
from pohlang.tables.names import normalize_name

READING_OPTIONS = ("sheet", "header", "encoding", "separator", "decimal", "dates", "century", "durations", "missing")
_LINE_WIDTH = 110


def format_name(column: Column) -> str:
    return column.name if re.fullmatch(r"[^\W\d]\w*", column.name) else f"`{column.name}`"


def format_string(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def format_comment(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return wrap(printable, _LINE_WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def format_column_list(prefix: str, columns: Sequence[Column], suffix: str = "") -> list[str]:
    """Return `prefix`, the names of `columns` and `suffix`, continued on indented lines."""
    lines = [prefix + format_name(columns[0])]
    for name in map(format_name, columns[1:]):
        if len(lines[-1]) + len(name) > _LINE_WIDTH:
            lines[-1:] = [f"{lines[-1]},", f"    {name}"]
        else:
            lines[-1] += f", {name}"
    return [*lines[:-1], lines[-1] + suffix]


def format_order(column: Column) -> str:
    return f"order {format_name(column)}: {' < '.join(map(format_string, column.labels))}"


def format_read_options(options: ReadOptions) -> Iterator[str]:
    """Yield the reading options of a `table` or `pairs` statement, each with a leading space."""
    for name in READING_OPTIONS:
        value = getattr(options, name)
        if name == "missing" and value:
            yield f" missing {', '.join(map(format_string, value))}"
        elif name in ("sheet", "encoding", "separator", "decimal") and value:
            yield f" {name} {format_string(value.replace('\t', '\\t'))}"
        elif value:
            yield f" {name} {value}"


def reserve_name(used_names: set[str], *preferred_names: str) -> str:
    """Add to `used_names` and return the first free one of `preferred_names`, or else the last with a number."""
    name = next(
        candidate
        for suffix in count(2)
        for candidate in (*preferred_names, f"{preferred_names[-1]}{suffix}")
        if normalize_name(candidate) not in used_names
    )
    used_names.add(normalize_name(name))
    return name
