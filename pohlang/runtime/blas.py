"""Limit BLAS to one thread. pohlang parallelizes its own work, so results do not depend on the thread count."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

# Each library reads its variable once, when it is loaded.
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_lock = Lock()
_active_limit = ExitStack()
_call_count = 0  # calls in progress: the first sets the limit, and the last restores the user's settings
_thread_local_libraries: list[Any] = []  # MKL and OpenMP builds, whose limit holds only for the thread that sets it


def limit_process_blas() -> None:
    """Limit BLAS for the rest of the process, without importing threadpoolctl. Call it before numpy is imported."""
    global _call_count
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    _call_count += 1


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _call_count
    with _lock:
        if not _call_count:
            _active_limit.enter_context(_limit_libraries())
        _call_count += 1
    try:
        with limit_thread_blas():
            yield
    finally:
        with _lock:
            _call_count -= 1
            if not _call_count:
                _active_limit.close()


@contextmanager
def limit_thread_blas() -> Iterator[None]:
    """Extend a `single_threaded_blas` that is in progress to the calling thread."""
    thread_counts = [(library, library.num_threads) for library in _thread_local_libraries]
    for library, _ in thread_counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in thread_counts:
            library.set_num_threads(count)


def _list_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_thread_local(library: Any) -> bool:
    return bool(library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp")


def _set_thread_counts(thread_counts: Iterable[tuple[Any, int]]) -> None:
    from threadpoolctl import OpenBLASController

    for library, count in thread_counts:
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()  # or threadpoolctl would ignore later changes by other threads


@contextmanager
def _limit_libraries() -> Iterator[None]:
    """Limit the loaded libraries, and through the environment any that load meanwhile, as SciPy's does."""
    import numpy  # noqa: F401  # its library gives the thread count for those that load later

    libraries = _list_libraries()
    module_count = len(sys.modules)
    _thread_local_libraries[:] = filter(_is_thread_local, libraries)
    thread_counts = {library.filepath: library.num_threads for library in libraries}
    _set_thread_counts((library, 1) for library in libraries if not _is_thread_local(library))
    variables = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    try:
        yield
    finally:
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        default_count = max(thread_counts.values(), default=os.process_cpu_count() or 1)
        _thread_local_libraries.clear()
        if len(sys.modules) != module_count:  # a library loads with an import, and listing them takes milliseconds
            libraries = _list_libraries()
        _set_thread_counts(
            (library, thread_counts.get(library.filepath, default_count))
            for library in libraries
            if not (_is_thread_local(library) and library.filepath in thread_counts)
        )
