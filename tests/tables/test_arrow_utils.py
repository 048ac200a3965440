"""Conversions through Arrow's buffers."""

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pohlang.tables import arrow_utils

fast_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@fast_settings
@given(st.lists(st.none() | st.integers(-9, 9)), st.integers(0, 11))
def test_sliced_chunks_convert_as_pyarrow_converts_them(values, split_index):
    array = pa.array(values, pa.float64())
    chunks = pa.chunked_array([array[split_index:], array[:split_index]])
    np.testing.assert_array_equal(arrow_utils.to_floats(chunks), chunks.to_numpy())
    assert arrow_utils.to_bools(chunks.is_null()).tolist() == chunks.is_null().to_pylist()


@fast_settings
@given(st.lists(st.none() | st.text()))
def test_strings_convert_as_pyarrow_converts_them(texts):
    assert arrow_utils.from_strings(texts) == pa.array(texts, pa.string())


@fast_settings
@given(st.lists(st.text("ab", min_size=1, max_size=20), min_size=1, unique=True), st.integers(0, 99))
def test_duplicates_are_never_reported_as_unique(texts, duplicate_index):
    assert not arrow_utils.is_provably_unique(pa.array(["skipped", *texts, texts[duplicate_index % len(texts)]])[1:])


def test_typical_ids_are_provably_unique():
    for template in ("{}", "r{}", "customer-{:08}", "{}@example.com"):
        assert arrow_utils.is_provably_unique(pa.array([template.format(number) for number in range(20_000)]))
