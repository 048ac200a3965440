"""Run an evaluation's solves in parallel."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import count
from threading import Event, Lock
from typing import Protocol

from pohlang.runtime.parallel import get_thread_count, limit_threads, parallel_map
from pohlang.runtime.progress import (
    ProgressCallback,
    ProgressListener,
    get_progress_listener,
    track_progress,
    use_progress_listener,
)
from pohlang.solvers.presolve.decomposition import MapFunction


class Executor(Protocol):
    is_local: bool  # whether jobs share this process's caches

    def run_jobs[Context, Job, Result](
        self, title: str, function: Callable[[Context, Job], Result], context: Context, jobs: Sequence[Job]
    ) -> list[Result]:
        """Return `[function(context, job) for job in jobs]`, and report progress under `title`."""


@contextmanager
def open_executor(cluster_address: str | None) -> Iterator[Executor]:
    if cluster_address is None:
        yield ThreadExecutor()
        return
    from pohlang.evaluation.dask_executor import connect_to_cluster

    with connect_to_cluster(cluster_address) as executor:
        yield executor


@contextmanager
def open_mapper(cluster_address: str | None) -> Iterator[MapFunction | None]:
    """Yield a `map` for a problem's independent components. Without a cluster, the solver uses its own threads."""
    with open_executor(cluster_address) as executor:
        yield getattr(executor, "map", None)


class _CancellationListener(ProgressListener):
    """Discards a job's progress reports, and raises `CancelledError` from them once `cancellation` is set."""

    def __init__(self) -> None:
        self.cancellation, self._parent = Event(), get_progress_listener()

    @contextmanager
    def track_progress(self, title: str) -> Iterator[ProgressCallback]:
        self._raise_if_cancelled(0.0)
        yield self._raise_if_cancelled

    def _raise_if_cancelled(self, progress: float) -> None:
        if self.cancellation.is_set():
            raise CancelledError

    def on_compile(self) -> None:
        self._parent.on_compile()


class ThreadExecutor:
    """Kernels release the GIL, and threads share the compiled structures."""

    is_local = True

    def run_jobs[Context, Job, Result](
        self, title: str, function: Callable[[Context, Job], Result], context: Context, jobs: Sequence[Job]
    ) -> list[Result]:
        if len(jobs) == 1:
            with track_progress(title):
                return [function(context, jobs[0])]
        listener, progress_lock, completed_counter = _CancellationListener(), Lock(), count(1)
        threads_per_job = max(get_thread_count() // len(jobs), 1)
        errors: list[BaseException] = []

        def run_job(job: Job) -> Result:
            try:
                with use_progress_listener(listener), limit_threads(threads_per_job):
                    result = function(context, job)
            except BaseException as error:
                errors.append(error)
                listener.cancellation.set()
                raise
            with progress_lock:
                if not listener.cancellation.is_set():
                    report_progress(next(completed_counter) / len(jobs))
            return result

        with track_progress(title) as report_progress:
            try:
                return parallel_map(run_job, jobs)
            except CancelledError:
                raise errors[0] from None  # the error that cancelled the other jobs
            finally:
                listener.cancellation.set()
