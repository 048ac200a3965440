"""Sorting and counting at the set sizes where they switch algorithms."""

import numpy as np
import pytest

from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.segmented_sort import argsort_segments
from pohlang.numerics.sorting import argsort_float
from pohlang.relations.inversion_counting import InversionCounter
from pohlang.relations.leveled_sets import LeveledSets

EDGE_CASE_FLOATS = [
    0.0,
    -0.0,
    5e-324,
    -5e-324,
    np.inf,
    -np.inf,
    1e308,
    -1e308,
    1.0,
    np.nextafter(1, 2),
    np.nextafter(1, 0),
]


@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 5_000])
def test_argsort_float_is_stable(size):
    rng = np.random.default_rng(size)
    nearly_equal = -3 + rng.integers(50, size=size) * 2.0**-50
    for values in (rng.normal(size=size), rng.choice(EDGE_CASE_FLOATS, size), nearly_equal):
        assert np.array_equal(argsort_float(values), np.argsort(values, kind="stable"))


def test_nan_does_not_disturb_the_order_of_the_rest():
    values = np.random.default_rng(0).choice([*EDGE_CASE_FLOATS, np.nan, -np.nan], 500)
    sorted_values = values[argsort_float(values)]
    assert np.array_equal(sorted_values[~np.isnan(sorted_values)], np.sort(values[~np.isnan(values)]))


def test_sets_of_every_size_are_sorted_stably():
    sizes = np.array([3, 70_000, 0, 41, 65_536, 65_537, 200_000, 1])
    keys = np.random.default_rng(1).integers(50_000, size=sizes.sum(), dtype=np.int32)
    expected = np.lexsort((keys, np.repeat(np.arange(len(sizes)), sizes)))
    assert np.array_equal(argsort_segments(sizes_to_indptr(sizes), keys), expected)


@pytest.mark.parametrize("kind", ["strict", "mutual", "sided"])
@pytest.mark.parametrize("level_count", [1, 15, 16, 17, 32, 255, 256, 257, 512, 4_096])
def test_counts_match_enumerated_pairs_at_each_tree_height(kind, level_count):
    rng, size = np.random.default_rng(level_count), level_count + 40
    member_levels = np.sort(np.append(np.arange(level_count), rng.integers(level_count, size=40))).astype(np.int32)
    rows, values = rng.permutation(size).astype(np.int32), rng.integers(30, size=size) / 4
    is_pair = member_levels[:, None] >= member_levels if kind == "mutual" else member_levels[:, None] > member_levels
    is_pair &= (
        np.outer(member_levels % 2 == 1, member_levels % 2 == 0) if kind == "sided" else ~np.eye(size, dtype=bool)
    )
    differences, thresholds = (values[rows, None] - values[rows])[is_pair], [0.0, 5e-324, -1.0, 0.6]
    counts = InversionCounter(values).count_below(
        LeveledSets(np.array([0, size]), rows, member_levels, np.ones(1), kind), thresholds
    )
    assert counts[:, 0].tolist() == [(differences < threshold).sum() for threshold in thresholds]
