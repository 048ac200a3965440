import os
import subprocess
import sys
import threading

import pytest

from pohlang.runtime import blas
from pohlang.runtime.parallel import limit_threads, parallel_map

SCRIPT = """
import os
import numpy
from threadpoolctl import threadpool_info, threadpool_limits
from pohlang.runtime.blas import single_threaded_blas

def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

threadpool_limits(2)
environment = dict(os.environ)
with single_threaded_blas():
    import scipy.linalg
    assert get_thread_counts() == {1}, get_thread_counts()
assert get_thread_counts() == {2}, get_thread_counts()
assert dict(os.environ) == environment
"""


@pytest.mark.parametrize("variable", ["1", "2"])
def test_limit_covers_a_library_loaded_during_the_call(variable):
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | {"OPENBLAS_NUM_THREADS": variable}, check=True)


class ThreadLocalLibrary(threading.local):
    """Behaves as threadpoolctl's controller for MKL does."""

    internal_api = filepath = "mkl"
    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_thread_local_limit_reaches_worker_threads(monkeypatch):
    library, barrier = ThreadLocalLibrary(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(blas, "_list_libraries", lambda: [library])
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def get_thread_count(_):
        barrier.wait()
        return library.num_threads

    with blas.single_threaded_blas(), limit_threads(2):
        assert parallel_map(get_thread_count, range(2)) == [1, 1]
    assert library.num_threads == 4
