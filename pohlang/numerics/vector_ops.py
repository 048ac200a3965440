"""Parallel vector operations. Unlike those of BLAS, their sums do not depend on the thread count."""

from itertools import product

import numpy as np

from pohlang.numerics.types import Floats
from pohlang.runtime.jit import fastmath_kernel, kernel
from pohlang.runtime.parallel import parallel_map, split_into_slices

_CHUNK_SIZE = 1 << 18


def dot(left: Floats, right: Floats) -> float:
    left, right = left.ravel(), right.ravel()
    if len(left) <= _CHUNK_SIZE:
        return _dot(left, right)
    return sum(parallel_map(lambda chunk: _dot(left[chunk], right[chunk]), split_into_slices(len(left), _CHUNK_SIZE)))


def axpby_dot(
    target: Floats, target_scale: float, vector_scale: float, vector: Floats, dot_with: Floats | None = None
) -> float:
    """Overwrite the contiguous `target` with `target_scale * target + vector_scale * vector`.

    Return the dot product of the result with `dot_with`, which defaults to `vector`.
    """
    target, vector = target.reshape(-1), vector.ravel()
    dot_operand = vector if dot_with is None else dot_with.ravel()
    chunks = split_into_slices(len(target), _CHUNK_SIZE)
    return sum(
        parallel_map(
            lambda chunk: _axpby_dot(target[chunk], target_scale, vector_scale, vector[chunk], dot_operand[chunk]),
            chunks,
        )
    )


def multiply_add(left: Floats, right: Floats, addend: Floats | None = None) -> Floats:
    """Return `left * right + addend` for 2-D arrays, overwriting `addend` if it is given."""
    result = np.empty(right.shape, right.dtype) if addend is None else addend

    def process_chunk(chunk: tuple[int, slice]) -> None:
        _multiply_add(left[chunk], right[chunk], result[chunk], addend is not None)

    parallel_map(process_chunk, product(range(len(right)), split_into_slices(right.shape[1], _CHUNK_SIZE)))
    return result


@kernel
def _multiply_add(left: Floats, right: Floats, result: Floats, accumulate: bool) -> None:
    for k in range(len(result)):
        result[k] = left[k] * right[k] + (result[k] if accumulate else 0.0)


@fastmath_kernel
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@fastmath_kernel
def _axpby_dot(target: Floats, target_scale: float, vector_scale: float, vector: Floats, dot_with: Floats) -> float:
    total = 0.0
    for k in range(len(target)):
        updated = target_scale * target[k] + vector_scale * vector[k]
        target[k] = updated
        total += updated * dot_with[k]
    return total
