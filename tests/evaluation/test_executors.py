from threading import Event

import pytest

from pohlang.evaluation.executors import ThreadExecutor
from pohlang.runtime.parallel import limit_threads
from pohlang.runtime.progress import track_progress


def test_a_running_job_stops_when_another_fails():
    started, stopped = Event(), Event()

    def run_job(context, job):
        if job == "fails":
            assert started.wait(30)
            raise ZeroDivisionError
        try:
            with track_progress("endless") as report_progress:
                started.set()
                for _ in range(6_000):
                    report_progress(0.0)
                    stopped.wait(0.01)
        finally:
            stopped.set()

    with limit_threads(2), pytest.raises(ZeroDivisionError):
        ThreadExecutor().run_jobs("Working", run_job, None, ["endless", "fails"])
    assert stopped.wait(30)
