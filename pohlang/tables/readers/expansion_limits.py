"""Limits on the decompressed size of a file, so that a small file cannot exhaust time or memory."""

from pohlang.errors import LimitError

# Below these sizes any compression ratio is accepted. Above them, real tables stay far under the ratios.
MIN_LIMITED_BYTES, MAX_BYTES_PER_BYTE = 16 << 20, 200
MIN_LIMITED_ROWS, MAX_ROWS_PER_BYTE = 1 << 20, 10


def check_expansion(file_size: int, hint: str, byte_count: int = 0, row_count: int = 0) -> None:
    """Raise LimitError if `byte_count` or `row_count` is out of proportion to `file_size`, in bytes."""
    limits = (
        (byte_count, max(MIN_LIMITED_BYTES, MAX_BYTES_PER_BYTE * file_size), "bytes"),
        (row_count, max(MIN_LIMITED_ROWS, MAX_ROWS_PER_BYTE * file_size), "rows"),
    )
    for count, limit, unit in limits:
        if count > limit:
            message = f"it expands to more than {limit:,} {unit}, the limit for a file of {file_size:,} bytes"
            raise LimitError(message, hint=hint)
