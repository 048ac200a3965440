"""A single fast pass over a CSV file's bytes, which decides whether Arrow's reader can parse it directly."""

import re
from typing import NamedTuple

import numpy as np

from pohlang.tables.readers.byte_source import ByteSource, check_clean_utf8


class CsvPrescan(NamedTuple):
    line_count: int  # excluding trailing empty lines
    has_quotes: bool
    has_spaced_quotes: bool  # a space before an opening quote, which Arrow would take for text
    may_have_non_data_rows: bool  # totals or a repeated header
    last_line: str  # including its trailing line breaks


def prescan_csv(byte_source: ByteSource, start: int, separator: str, header_line: str) -> CsvPrescan:
    """Scan from the byte offset `start`. Raise `UnicodeError` if a block fails `check_clean_utf8`."""
    header = header_line.removeprefix("\ufeff").encode()
    cell_end = rb'[sS]?:?"? *(?:[\r\n]|' + re.escape(separator.encode()) + b")"

    def scan_block(block: bytes) -> CsvPrescan:
        check_clean_utf8(block)
        has_totals = any(_contains(block, word) and re.search(word + cell_end, block) for word in (b"otal", b"OTAL"))
        end = len(block)
        while end and block[end - 1] in b"\r\n":  # `rstrip` would copy the block
            end -= 1
        previous_newline = block.rfind(b"\n", 0, end)
        return CsvPrescan(
            line_count=int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))),
            has_quotes=b'"' in block,
            has_spaced_quotes=_contains(block, f'{separator} "'.encode()),
            may_have_non_data_rows=has_totals or _contains(block, header),
            last_line=block[max(previous_newline, block.rfind(b"\r", previous_newline + 1, end)) + 1 :].decode(),
        )

    blocks = byte_source.map_blocks(scan_block, start) or [scan_block(b"")]
    line_counts, has_quotes, has_spaced_quotes, may_have_non_data_rows, last_lines = zip(*blocks, strict=True)
    return CsvPrescan(
        sum(line_counts) + 1 - last_lines[-1].count("\n"),
        any(has_quotes),
        any(has_spaced_quotes),
        any(may_have_non_data_rows),
        last_lines[-1],
    )


def _contains(block: bytes, text: bytes) -> bool:
    # A single-byte search is many times faster, and usually excludes a match.
    return all(byte in block for byte in text[:8]) and text in block
