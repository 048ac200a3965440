import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pohlang.tables import arrow_utils, factorize


@pytest.fixture
def kernel_results(monkeypatch):
    """Lower the thresholds so that the kernels run, and record the result of each call."""
    monkeypatch.setattr(arrow_utils, "_JIT_FACTORIZE_THRESHOLD", 1)
    monkeypatch.setattr(arrow_utils, "_SAMPLE_SIZE", 2)
    results, factorize_strings = [], factorize.factorize_strings
    monkeypatch.setattr(
        factorize, "factorize_strings", lambda *texts: results.append(factorize_strings(*texts)) or results[-1]
    )
    return results


def generate_ids(seed, count):
    numbers = np.random.default_rng(seed).integers(count // 2, size=count)
    return pa.array(["", *(("r", "é", "a long prefix that they share ", "\0")[k % 4] + str(k) for k in numbers), ""])


@pytest.mark.parametrize("count", [300, 120_000])
def test_codes_match_arrow_dictionary_encode(count, kernel_results):
    texts = generate_ids(0, count)[1:]
    uniques, codes = arrow_utils.factorize(pa.chunked_array([texts[:100], texts[100:]]))
    expected = pc.dictionary_encode(texts)
    assert kernel_results[0] and uniques.equals(expected.dictionary) and codes.tolist() == expected.indices.to_pylist()


def test_find_indices_returns_the_first_occurrence(kernel_results):
    texts, candidates = generate_ids(1, 900), generate_ids(2, 600)
    expected = pc.index_in(texts, candidates).fill_null(-1).to_pylist()
    assert arrow_utils.find_indices(texts, candidates).tolist() == expected and kernel_results[0] and -1 in expected


@pytest.mark.parametrize("texts", [["ab", "cd", "ef", "gh"], ["a", "ab", "abc", "abcd"]])
def test_colliding_hashes_do_not_merge_texts(texts, kernel_results, monkeypatch):
    monkeypatch.setattr(factorize, "_hash_strings", lambda bounds, data: np.zeros(len(bounds) - 1, np.uint64))
    uniques, codes = arrow_utils.factorize(pa.array(texts))
    assert kernel_results == [None] and uniques.to_pylist() == texts and codes.tolist() == [0, 1, 2, 3]
