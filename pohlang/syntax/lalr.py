"""The grammar's LALR tables, built once by lark and stored in the user's cache directory.

Importing lark and loading its serialized parser would dominate `poh check`, so the tables are stored as
built-in values and interpreted by `shift_token`.
"""

import marshal
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

END = "$END"  # the kind of token that ends a statement
CACHE_FORMAT_VERSION = 1  # increment when `ParseTables` changes

# Left-hand symbol, right-hand length, node kind, and whether a single child replaces the node.
type Production = tuple[str, int, str, bool]


class ParseTables(NamedTuple):
    actions: dict[int, dict[str, int | Production]]  # by state and symbol: the next state or a reduction
    start: int
    end: int
    literal_kinds: dict[str, str]  # the token kind of each keyword and operator
    regexes: dict[str, str]  # the regex of every other token kind


class UnexpectedTokenError(Exception):
    """The current parser state has no action for the token."""


def shift_token(states: list[int], kind: str) -> Iterator[Production]:
    """Shift a token of `kind` onto the stack `states`, yielding each production reduced before the shift."""
    grammar = load_parse_tables()
    while states[-1] != grammar.end:
        action = grammar.actions[states[-1]].get(kind)
        if action is None:
            raise UnexpectedTokenError
        if isinstance(action, int):
            states.append(action)
            return
        symbol, length, _, _ = action
        del states[-length:]
        states.append(grammar.actions[states[-1]][symbol])  # type: ignore[arg-type]
        yield action


def try_shift_token(states: list[int], kind: str) -> bool:
    """Shift a token of `kind` and return True, or leave `states` unchanged and return False."""
    trial_states = states.copy()
    try:
        list(shift_token(trial_states, kind))
    except UnexpectedTokenError:
        return False
    states[:] = trial_states
    return True


def read_grammar() -> str:
    """A wheel holds the grammar beside this file; a checkout holds it in grammars/."""
    package_directory = Path(__file__).resolve().parent
    packaged_path = package_directory / "poh.lark"
    return (
        packaged_path if packaged_path.exists() else package_directory.parents[1] / "grammars" / "poh.lark"
    ).read_text(encoding="utf-8")


def get_cache_path(grammar: str) -> Path:
    """Return a path in the user's own cache directory, so that no other user can alter the grammar."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "")
    if not cache_directory.is_absolute():
        cache_directory = Path.home() / ".cache"
    return (
        cache_directory
        / "pohlang"
        / f"grammar-{zlib.crc32(grammar.encode()):08x}-{CACHE_FORMAT_VERSION}-{sys.implementation.cache_tag}"
    )


@cache
def load_parse_tables() -> ParseTables:
    grammar = read_grammar()
    # Any cache failure is handled by a rebuild. zlib's checksum detects a corrupt file.
    with suppress(Exception):
        return ParseTables(*marshal.loads(zlib.decompress(get_cache_path(grammar).read_bytes())))
    tables = _build_parse_tables(grammar)
    with suppress(OSError, RuntimeError):  # the home directory is read-only or missing
        _write_atomically(zlib.compress(marshal.dumps(tuple(tables))), get_cache_path(grammar))
    return tables


def _build_parse_tables(grammar: str) -> ParseTables:
    import lark

    def encode_action(action: int | lark.grammar.Rule) -> int | Production:
        if isinstance(action, int):
            return action
        symbol = str(action.origin.name)
        return symbol, len(action.expansion), str(action.alias or symbol), action.options.expand1 and not action.alias

    parser = lark.Lark(grammar, parser="lalr", lexer="basic")
    parse_config = parser.parse_interactive().parser_state.parse_conf
    actions = {
        state: {str(symbol): encode_action(action) for symbol, (_, action) in row.items()}
        for state, row in parse_config.states.items()
    }
    patterns = {str(terminal.name): terminal.pattern for terminal in parser.terminals}
    literal_kinds = {pattern.value: kind for kind, pattern in patterns.items() if pattern.type == "str"}
    regexes = {kind: pattern.value for kind, pattern in patterns.items() if pattern.type != "str"}
    return ParseTables(actions, parse_config.start_state, parse_config.end_state, literal_kinds, regexes)


def _write_atomically(data: bytes, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        temporary_path.write_bytes(data)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
