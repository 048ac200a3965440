"""Run jobs on a Dask cluster."""

import asyncio
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from pohlang.errors import LimitError, UsageError
from pohlang.runtime.blas import single_threaded_blas
from pohlang.runtime.parallel import limit_threads
from pohlang.runtime.progress import ProgressCallback, track_progress

CONNECT_TIMEOUT_SECONDS = 3.0
NO_WORKERS_TIMEOUT_SECONDS = 30.0  # long enough for a worker to start, or to be restarted


@contextmanager
def connect_to_cluster(address: str) -> Iterator[DaskExecutor]:
    try:
        from distributed import Client
    except ImportError:
        hint = 'install pohlang with its extra `cluster`: run pip install ".[cluster]" in its directory'
        raise UsageError("a cluster needs Dask", hint=hint) from None
    hint = "give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786"
    if not isinstance(address, str) or not address.strip():  # Dask would start a cluster of its own
        raise UsageError(f"{address!r} is not the address of a Dask scheduler", hint=hint)
    try:
        with ThreadPoolExecutor(1) as probe_pool:  # a notebook's own thread already runs an event loop
            probe_pool.submit(asyncio.run, _probe_scheduler(address)).result()
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError, TypeError:
        raise UsageError(f"no Dask scheduler answers at {address}", hint=hint) from None
    try:
        yield DaskExecutor(client, address)
    finally:
        client.close()


async def _probe_scheduler(address: str) -> None:
    """A client's own timeout does not cover its handshake, so it would hang on a port that is open but silent."""
    from distributed import Security
    from distributed.comm import connect

    async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
        await (await connect(address, **Security().get_connection_args("client"))).close()


def _run_on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    with limit_threads(1), single_threaded_blas():  # a worker has a thread for each of its cores, and gives each a job
        return function(*arguments)


def _unpickle_and_run(function: Callable[[Any], Any], payload: bytes) -> Any:
    return _run_on_worker(function, pickle.loads(payload))


class DaskExecutor:
    """Inputs travel as tasks and not as scattered data, so the scheduler can redo a lost worker's tasks."""

    is_local = False

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def run_jobs(self, title: str, function: Callable[[Any, Any], Any], context: Any, jobs: Sequence[Any]) -> list[Any]:
        # A worker keeps one copy of `context`, and so compiles each structure once for all its jobs.
        context_future = self._submit_task(pickle.loads, pickle.dumps(context, pickle.HIGHEST_PROTOCOL))
        with track_progress(title) as report_progress:
            return self._gather_results(
                [self._submit_task(_run_on_worker, _BoundJob(function, job), context_future) for job in jobs],
                report_progress,
            )

    def map(self, function: Callable[[Any], Any], inputs: Iterable[Any]) -> list[Any]:
        payloads = (pickle.dumps(item, pickle.HIGHEST_PROTOCOL) for item in inputs)
        return self._gather_results(
            [self._submit_task(_unpickle_and_run, function, payload) for payload in payloads], lambda progress: None
        )

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings(), self._translate_errors():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, pure=False)

    def _gather_results(self, futures: Sequence[Any], report_progress: ProgressCallback) -> list[Any]:
        results = []
        with self._translate_errors():
            for future in futures:
                self._wait_for_result(future)
                results.append(future.result())
                report_progress(len(results) / len(futures))
        return results

    def _wait_for_result(self, future: Any) -> None:
        """Raise `UsageError` after `NO_WORKERS_TIMEOUT_SECONDS` without workers. Dask has no such timeout."""
        last_worker_time = monotonic()
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=0.5)
            if self._client.nthreads():
                last_worker_time = monotonic()
            elif monotonic() - last_worker_time > NO_WORKERS_TIMEOUT_SECONDS:
                message = f"the Dask scheduler at {self._address} has no workers"
                raise UsageError(message, hint=f"start one with: dask worker {self._address}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            message = f"the workers at {self._address} repeatedly terminate during this job"
            raise LimitError(message, hint="they may need more memory: see `dask worker --memory-limit`") from None
        except ImportError as error:
            message = f"the cluster at {self._address} cannot run this: {error}"
            raise UsageError(message, hint="install the same pohlang, with the same extras, on all of it") from None
        except OSError, CancelledError:
            raise UsageError(f"the Dask scheduler at {self._address} has gone", hint="start it again") from None


class _BoundJob:
    """Dask looks inside tuples and dataclasses for tasks of its own, but not inside this wrapper."""

    def __init__(self, function: Callable[[Any, Any], Any], job: Any) -> None:
        self._function, self._job = function, job

    def __call__(self, context: Any) -> Any:
        return self._function(context, self._job)
