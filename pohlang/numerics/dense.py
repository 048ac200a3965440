"""Products of tall matrices, chunked so that the results do not depend on the thread count."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pohlang.numerics.types import Floats
from pohlang.runtime.parallel import parallel_map, split_into_slices
from pohlang.runtime.row_prefetch import CACHE_LINE_BYTES

CHUNK_ROW_COUNT = 8192


def get_row_chunks(row_count: int) -> list[slice]:
    return split_into_slices(row_count, CHUNK_ROW_COUNT)


def allocate_aligned(row_count: int, column_count: int, dtype: np.dtype[Any]) -> Floats:
    """Allocate a matrix aligned to a cache line, so that reading one row loads fewer lines."""
    byte_count = row_count * column_count * dtype.itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:byte_count].view(dtype).reshape(row_count, column_count)


def compute_gram(left: Floats, right: Floats) -> Floats:
    """Return leftᵀ·right in float64."""
    return np.sum(
        parallel_map(lambda chunk: left[chunk].T @ right[chunk], get_row_chunks(len(left))), axis=0, dtype=np.float64
    )


def multiply_tall(tall: Floats, small: Floats) -> Floats:
    """Return tall·small in the precision of `tall`."""
    small = small.astype(tall.dtype)
    product = allocate_aligned(len(tall), small.shape[1], tall.dtype)
    parallel_map(lambda chunk: np.matmul(tall[chunk], small, out=product[chunk]), get_row_chunks(len(tall)))
    return product


def add_product(target: Floats, tall: Floats, small: Floats) -> None:
    """Add tall·small to `target` in place."""
    small = small.astype(target.dtype)
    parallel_map(lambda chunk: np.add(target[chunk], tall[chunk] @ small, out=target[chunk]), get_row_chunks(len(tall)))


def compute_column_dots(left: Floats, right: Floats) -> Floats:
    """Return the diagonal of leftᵀ·right in float64."""
    chunk_dots = parallel_map(lambda chunk: np.einsum("ij,ij->j", left[chunk], right[chunk]), get_row_chunks(len(left)))
    return np.sum(chunk_dots, axis=0, dtype=np.float64)


def compute_pseudo_inverse(symmetric: Floats) -> Floats:
    """Return the pseudo-inverse, which tolerates a penalty of 0 with a rank above that of the data."""
    return np.linalg.pinv(symmetric, rcond=1e-12, hermitian=True)


def compute_balancing_transforms(left_gram: Floats, right_gram: Floats) -> tuple[Floats, Floats]:
    """Given UᵀU and VᵀV, return the A and B that minimize ‖UA‖² + ‖VB‖² subject to UA·(VB)ᵀ = UVᵀ.

    Only the penalty distinguishes such factorizations, so descent methods move among them very slowly.
    """
    roots = [
        vectors * np.sqrt(np.maximum(values, 0)) for values, vectors in map(np.linalg.eigh, (left_gram, right_gram))
    ]
    left_vectors, singular_values, right_vectors = np.linalg.svd(roots[0].T @ roots[1])
    scale = np.where(singular_values > max(1e-7 * singular_values[0], 1e-20), singular_values, np.inf) ** -0.5
    return roots[1] @ right_vectors.T * scale, roots[0] @ left_vectors * scale


def flatten_arrays(arrays: Sequence[Floats], dtype: type = np.float32) -> Floats:
    """Concatenate `arrays` into one vector for an optimizer."""
    return np.concatenate([array.ravel() for array in arrays], dtype=dtype)


def unflatten_arrays(vector: Floats, shapes: Sequence[tuple[int, ...]]) -> list[Floats]:
    """Return views of the arrays that `flatten_arrays` concatenated into `vector`."""
    stops = np.cumsum([math.prod(shape) for shape in shapes])
    return [array.reshape(shape) for array, shape in zip(np.split(vector, stops[:-1]), shapes, strict=True)]
