"""Stable argsorts and permutations."""

import numpy as np

from pohlang.numerics.types import Floats, Ints


def argsort_int32(keys: Ints) -> Ints:
    """Stably argsort 32-bit `keys`. Sorting packed (key, index) pairs is several times faster than argsort."""
    packed = np.left_shift(keys, 32, dtype=np.int64)
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def argsort_float(values: Floats) -> Ints:
    """Stably argsort `values` by packing indices into their low mantissa bits. NaN sorts to either end."""
    packed, index_mask = np.add(values, 0.0, dtype=float).view(np.int64), (1 << len(values).bit_length()) - 1
    # makes the integer order of negative floats match their value order
    packed ^= (packed >> 63) & np.iinfo(np.int64).max
    packed &= ~index_mask
    packed |= np.arange(len(values), dtype=np.uint32)
    packed.sort()
    packed &= index_mask
    approximately_sorted = values[packed]
    return (
        packed[np.argsort(approximately_sorted, kind="stable")]
        if (approximately_sorted[1:] < approximately_sorted[:-1]).any()
        else packed
    )


def invert_permutation(permutation: Ints) -> Ints:

    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation), dtype=np.int32)
    return inverse
