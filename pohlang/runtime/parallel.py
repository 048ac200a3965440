"""Run serial kernels in parallel threads.

Chunk boundaries depend only on the input size, so results are identical for every thread count.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import count, pairwise
from threading import Thread
from typing import TYPE_CHECKING

from pohlang.runtime.blas import limit_thread_blas

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_background_thread: ContextVar[Thread | None] = ContextVar("lent", default=None)


def get_thread_count() -> int:
    """Return the number of threads that the current context may use; by default, one per available core."""
    background_thread = _background_thread.get()
    return max(
        (_thread_limit.get() or os.process_cpu_count() or 1) - bool(background_thread and background_thread.is_alive()),
        1,
    )


@contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    token = _thread_limit.set(thread_count or _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


@contextmanager
def run_in_background(function: Callable[[], object]) -> Iterator[None]:
    """Run `function` on one of the context's threads. If there is only one, `function` is not called."""
    thread = Thread(target=function, name="pohlang", daemon=True) if get_thread_count() > 1 else None
    if thread:
        thread.start()
    token = _background_thread.set(thread)
    try:
        yield
    finally:
        _background_thread.reset(token)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool, cached by `process_id` because its threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=64, thread_name_prefix="pohlang")


def parallel_map[Piece, Result](function: Callable[[Piece], Result], items: Iterable[Piece]) -> list[Result]:
    """Compute `[function(item) for item in items]` in parallel. Nested calls run serially."""
    queue = list(items)
    extra_thread_count = min(get_thread_count(), len(queue)) - 1
    if extra_thread_count < 1:
        return [function(item) for item in queue]
    results: dict[int, Result] = {}
    next_index = count()
    failed = False

    def process_queue() -> None:
        nonlocal failed
        with limit_threads(1), limit_thread_blas():
            try:
                while not failed and (index := next(next_index)) < len(queue):
                    results[index] = function(queue[index])
            except BaseException:
                failed = True  # Ctrl-C or an error: the other threads take no further item
                raise

    futures = [
        _get_thread_pool(os.getpid()).submit(copy_context().run, process_queue) for _ in range(extra_thread_count)
    ]
    process_queue()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(queue))]


def split_into_ranges(length: int, max_chunk_size: int) -> list[tuple[int, int]]:
    """Split `range(length)` into near-equal (start, stop) chunks of at most `max_chunk_size` items."""
    chunk_count = max(1, -(-length // max_chunk_size))
    return list(pairwise(length * chunk_index // chunk_count for chunk_index in range(chunk_count + 1)))


def split_into_slices(length: int, max_chunk_size: int) -> list[slice]:
    return [slice(*bounds) for bounds in split_into_ranges(length, max_chunk_size)]
