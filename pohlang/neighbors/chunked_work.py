"""Parallel processing of chunks with progress reporting."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from pohlang.neighbors.hypergraph import MAX_ENTRIES
from pohlang.runtime.blas import single_threaded_blas
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.progress import track_progress


def parallel_map_with_progress[Chunk, Result](
    title: str, function: Callable[[Chunk], Result], chunks: Sequence[Chunk]
) -> list[Result]:
    finished_counter = count(1)
    with track_progress(title) as report_progress, single_threaded_blas():

        def run_and_report(chunk: Chunk) -> Result:
            result = function(chunk)
            report_progress(next(finished_counter) / len(chunks))
            return result

        return parallel_map(run_and_report, chunks)


def count_entries_up_to_limit(count_chunk: Callable[[int], int], chunk_count: int) -> float:
    """Return the sum of `count_chunk` over all chunks or, beyond `MAX_ENTRIES`, an estimate of it.

    Chunks are shuffled, so those counted so far are an unbiased sample. To fail fast, counting stops at the limit,
    or as soon as a large sample extrapolates to far beyond it.
    """
    chunk_order = np.random.default_rng(0).permutation(chunk_count).tolist()
    total = done_count = 0
    with track_progress("Counting") as report_progress, single_threaded_blas():
        while done_count < chunk_count and total <= MAX_ENTRIES:
            batch = chunk_order[done_count : done_count + 2 + done_count // 4]
            total += sum(parallel_map(count_chunk, batch))
            done_count += len(batch)
            report_progress(done_count / chunk_count)
            if done_count >= 16 and total > MAX_ENTRIES / 20 and total * chunk_count / done_count > 10 * MAX_ENTRIES:
                break
    return total * chunk_count / max(done_count, 1)
