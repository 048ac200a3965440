"""Conversions between Arrow, numpy and lists through their buffers, and string operations on Arrow arrays.

pyarrow's own conversions (`pa.array`, `to_numpy`, any Python scalar given to a compute function) import
pandas if it is installed, which takes longer than reading most files.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.parallel import get_thread_count, parallel_map, split_into_slices

_CHUNK_CELL_COUNT = 1 << 16  # cells per task, sized to fit in the CPU cache
_SAMPLE_SIZE = 1 << 14
_JIT_FACTORIZE_THRESHOLD = 1_500_000  # strings; below this, importing numba costs more than it saves


@contextmanager
def limit_thread_pool() -> Iterator[bool]:
    """Limit Arrow's thread pool to the configured thread count, and yield the value for `use_threads`."""
    previous_count, max_threads = pa.cpu_count(), get_thread_count()
    if max_threads == 1 or previous_count <= max_threads:
        yield max_threads > 1
        return
    pa.set_cpu_count(max_threads)
    try:
        yield True
    finally:
        pa.set_cpu_count(previous_count)


def map_chunks(function: Callable[[pa.ChunkedArray], pa.ChunkedArray], cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply the elementwise `function` to chunks of `cells` in parallel."""
    results = parallel_map(lambda part: function(cells[part]), split_into_slices(len(cells), _CHUNK_CELL_COUNT))
    return pa.chunked_array([chunk for part in results for chunk in part.chunks], results[0].type)


def combine_chunks(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(cells, pa.Array):
        return cells
    if cells.num_chunks == 1:
        return cells.chunk(0)
    return pa.concat_arrays(cells.chunks) if cells.num_chunks else pa.nulls(0, cells.type)


def _to_numpy(cells: pa.Array | pa.ChunkedArray, dtype: type, null_value: float) -> np.ndarray:
    values: np.ndarray = np.empty(len(cells), dtype)
    arrow_type, start = pa.from_numpy_dtype(dtype), 0
    for chunk in cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]:
        if len(chunk):
            destination = values[start : start + len(chunk)]
            data = chunk if chunk.type == arrow_type else chunk.cast(arrow_type, safe=False)
            destination[:] = np.frombuffer(data.buffers()[1], dtype, len(data), data.offset * values.itemsize)
            if chunk.null_count:
                destination[to_bools(chunk.is_null())] = null_value
            start += len(chunk)
    return values


def to_floats(cells: pa.Array | pa.ChunkedArray) -> Floats:
    """Convert numbers or plain numeric strings to float64, with NaN for null."""
    return _to_numpy(cells, np.float64, np.nan)


def to_ints(cells: pa.Array | pa.ChunkedArray) -> Ints:
    """Convert `cells` to int32, with -1 for null."""
    return _to_numpy(cells, np.int32, -1)


def to_bools(cells: pa.Array | pa.ChunkedArray) -> Bools:
    """Convert `cells` to booleans, with False for null."""
    return _to_numpy(cells, np.uint8, 0).view(np.bool_)


def _pack_bitmap(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: np.ndarray, filled: Bools | None = None) -> pa.Array:
    """Convert numeric or boolean `values` to Arrow, with null where `filled` is False."""
    data = _pack_bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if filled is None else _pack_bitmap(filled)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_strings(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    filled = np.array([text is not None for text in texts], np.bool_)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [_pack_bitmap(filled), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def make_scalar(text: str | None) -> pa.Scalar:
    return from_strings([text])[0]


def take(cells: pa.Array | pa.ChunkedArray, rows: Ints | None) -> pa.Array | pa.ChunkedArray:
    """Return `cells` at the indices `rows`, or all cells if `rows` is None. The index -1 gives null."""
    return cells if rows is None else cells.take(from_numpy(rows, rows >= 0))


def match_regex(texts: pa.Array | pa.ChunkedArray, pattern: str) -> Bools:
    return to_bools(pc.match_substring_regex(texts, pattern))


def is_in(texts: pa.Array | pa.ChunkedArray, choices: Sequence[str]) -> Bools:
    return to_bools(pc.is_in(texts, from_strings(choices)))


def set_null(texts: pa.Array | pa.ChunkedArray, mask: Bools) -> pa.Array | pa.ChunkedArray:
    return pc.if_else(from_numpy(mask), make_scalar(None), texts) if mask.any() else texts


def _factorize_high_cardinality(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints, Ints] | None:
    """Return contiguous `texts` and its first indices and codes, or None unless about 100,000 are unique."""
    if (
        len(texts) < _JIT_FACTORIZE_THRESHOLD
        or texts.type != pa.string()
        or texts.null_count
        or texts.nbytes >= 1 << 31
    ):
        return None
    texts = combine_chunks(texts)
    if (
        len(take(texts, np.random.default_rng(0).integers(len(texts), size=_SAMPLE_SIZE)).unique())
        < 0.95 * _SAMPLE_SIZE
    ):
        return None
    from pohlang.tables.factorize import factorize_strings

    offsets, data = get_string_buffers(texts)
    factorized = factorize_strings(offsets, np.frombuffer(data, np.uint8))
    return factorized and (texts, *factorized)


def factorize(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """Return the unique `texts` in order of first appearance, and each cell's index into them (-1 for null)."""
    if factorized := _factorize_high_cardinality(texts):
        texts, first_indices, codes = factorized
        return take(texts, first_indices), codes
    encoded = pc.dictionary_encode(texts)
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    if not chunks:
        return pa.nulls(0, texts.type), np.empty(0, np.int32)
    # The chunks share one dictionary.
    return chunks[-1].dictionary, to_ints(pa.chunked_array([chunk.indices for chunk in chunks]))


def find_indices(texts: pa.Array, candidates: pa.Array) -> Ints:
    """Return the index of the first occurrence of each of `texts` in `candidates`, or -1."""
    if factorized := _factorize_high_cardinality(pa.chunked_array([candidates, texts])):
        _, first_indices, codes = factorized
        indices = first_indices[codes[len(candidates) :]]
        return np.where(indices < len(candidates), indices, np.int32(-1))
    return to_ints(pc.index_in(texts, candidates))


def get_string_buffers(texts: pa.Array) -> tuple[Ints, bytes]:
    """Return the `len(texts) + 1` byte offsets, starting at 0, and the UTF-8 data of `texts`."""
    if not len(texts):
        return np.zeros(1, np.int32), b""
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, texts.offset * 4)
    return offsets - offsets[0], data[int(offsets[0]) : int(offsets[-1])].to_pybytes()


def is_ascii(texts: pa.Array) -> bool:
    return get_string_buffers(texts)[1].isascii()


def normalize_unicode(texts: pa.Array) -> pa.Array:
    """Normalize `texts` to NFD, so that composed and decomposed accents compare equal."""
    return texts if is_ascii(texts) else pc.utf8_normalize(texts, "NFD")


def factorize_normalized(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """Like `factorize`, but canonically equivalent strings share a code and keep the first spelling."""
    uniques, codes = factorize(texts)
    if not is_ascii(uniques):
        keys, merged_codes = factorize(normalize_unicode(uniques))
        if len(keys) < len(uniques):
            return take(uniques, np.unique(merged_codes, return_index=True)[1]), gather_by_code(merged_codes, codes, -1)
    return uniques, codes


def is_provably_unique(texts: pa.Array) -> bool:
    """Test `texts` for uniqueness by hashing the first and last 8 bytes. False is inconclusive."""
    keys = np.empty(len(texts), np.uint64)
    masks = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)

    def hash_chunk(chunk_slice: slice) -> None:
        offsets, data = get_string_buffers(texts[chunk_slice])
        # overlapping words, one at each byte offset
        words = np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=1)
        lengths = np.minimum(np.diff(offsets), 8)
        byte_masks = masks.take(lengths)
        prefixes, suffixes = words[offsets[:-1]] & byte_masks, words[offsets[1:] - lengths] & byte_masks
        keys[chunk_slice] = (
            prefixes * np.uint64(0x9E3779B97F4A7C16) + suffixes
        )  # even, so that short texts never collide

    parallel_map(hash_chunk, split_into_slices(len(texts), _CHUNK_CELL_COUNT))
    keys.sort()
    return bool((keys[1:] != keys[:-1]).all())


def gather_by_code(values: np.ndarray, codes: Ints, null_value: float) -> np.ndarray:
    """Return `values[codes]`, with `null_value` for the code -1."""
    return np.append(values, np.array(null_value, values.dtype))[codes]


def make_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build an Arrow table from numpy arrays, Arrow arrays or lists. NaN becomes null."""
    return pa.Table.from_arrays([_to_arrow(values) for values in columns.values()], names=list(columns))


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        values = list(values)
        if all(value is None or isinstance(value, str) for value in values):
            return from_strings(values)
        values = np.array([np.nan if value is None else value for value in values])
    return from_numpy(values, ~np.isnan(values) if values.dtype.kind == "f" else None)
