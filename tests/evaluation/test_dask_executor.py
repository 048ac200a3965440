"""On a real scheduler and workers, all on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import pohlang
from pohlang.evaluation import dask_executor
from tests.evaluation.support import evaluate_model, make_frame, make_ratings, summarize_without_timings, tune_model

distributed = pytest.importorskip("distributed")

LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
MODEL = """param w = 1 tune 0.1, 0.3, 1, 3
fit t to y
edges near = nearest 6 by x1, x2
smooth t over near
near(i,j) & x1>(i,j) -> t>(i,j) weight w
"""


@contextmanager
def start_dask_process(directory, *arguments):
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(directory)}
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_ARGUMENTS]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@contextmanager
def start_scheduler(directory):
    file = directory / "scheduler.json"
    with start_dask_process(directory, "scheduler", "--port", "0", "--scheduler-file", str(file)) as process:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"], process


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    """A client of a scheduler with two workers, and their processes by name."""
    directory = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:
        address, _ = stack.enter_context(start_scheduler(directory))
        options = ["worker", address, "--no-nanny", "--nthreads", "1", "--name"]
        workers = {name: stack.enter_context(start_dask_process(directory, *options, name)) for name in ("one", "two")}
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_evaluations_are_the_same(running_cluster):
    client, frame = running_cluster[0], make_frame()
    before = count_executed_tasks(client)
    remote_result, local_result = (
        evaluate_model(MODEL, frame, cluster=client.scheduler.address),
        evaluate_model(MODEL, frame),
    )
    assert summarize_without_timings(remote_result) == summarize_without_timings(
        local_result
    ) and remote_result.predictions["t"].equals(local_result.predictions["t"])
    assert count_executed_tasks(client) >= before + 5
    text, data = (
        'pairs t = "r.csv" (id, item of items) value stars\nfactor t by mf rank 2 penalty 1',
        {"t": make_ratings(frame)},
    )
    assert summarize_without_timings(
        evaluate_model(text, data=data, cluster=client.scheduler.address)
    ) == summarize_without_timings(evaluate_model(text, data=data))


def test_an_error_on_a_worker_keeps_its_span(running_cluster):
    with pytest.raises(pohlang.DataError, match="with fold 1 hidden, no row has a label") as raised:
        evaluate_model(
            "fit t to y\nevaluate t by mae folds fold",
            make_frame(fold_count=1),
            cluster=running_cluster[0].scheduler.address,
        )
    assert raised.value.span.line == 1


def test_a_large_problem_is_distributed_by_component(running_cluster):
    client, program = (
        running_cluster[0],
        pohlang.parse("fit t to y\ncity=(i,j) & x1>(i,j) -> t>(i,j)").compile(make_frame(70_000)),
    )
    before = count_executed_tasks(client)
    assert np.array_equal(program.solve(cluster=client.scheduler.address).values["t"], program.solve().values["t"])
    assert count_executed_tasks(client) >= before + 2


def test_tuning_survives_a_killed_worker(running_cluster):
    """This kills a worker, so it must run after the other tests that use the workers."""
    (client, workers), frame = running_cluster, make_frame(2_000)

    def is_worker_busy(dask_scheduler):
        (worker,) = (worker for worker in dask_scheduler.workers.values() if worker.name == "one")
        return any("on_worker" in str(task.key) for task in worker.processing)

    with ThreadPoolExecutor(1) as pool:
        remote_result = pool.submit(tune_model, MODEL, frame, cluster=client.scheduler.address)
        wait_until(lambda: client.run_on_scheduler(is_worker_busy))
        workers["one"].kill()
        assert summarize_without_timings(remote_result.result(120)) == summarize_without_timings(
            tune_model(MODEL, frame)
        )
    assert len(client.nthreads()) == 1


def test_a_scheduler_without_workers_and_then_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "NO_WORKERS_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 1.0)
    with start_scheduler(tmp_path) as (address, process):
        with pytest.raises(pohlang.UsageError, match="has no workers"):
            evaluate_model(MODEL, make_frame(), cluster=address)
        with pytest.raises(pohlang.UsageError, match="has gone"), dask_executor.connect_to_cluster(address) as workers:
            process.kill()
            workers.map(abs, [1])


@pytest.mark.parametrize("listening", [False, True])
def test_an_address_where_no_scheduler_answers(listening, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) if listening else socket.socket() as local_socket:
        if not listening:
            local_socket.bind(("127.0.0.1", 0))
        with pytest.raises(pohlang.UsageError, match="no Dask scheduler answers"):
            evaluate_model(MODEL, make_frame(), cluster=f"tcp://127.0.0.1:{local_socket.getsockname()[1]}")


def test_an_empty_address():
    with pytest.raises(pohlang.UsageError, match="not the address"):
        evaluate_model(MODEL, make_frame(), cluster="")


def test_without_dask_the_error_says_what_to_install(running_cluster, monkeypatch):
    address = running_cluster[0].scheduler.address
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(pohlang.UsageError, match=r"\[cluster\]"):
        evaluate_model(MODEL, make_frame(), cluster=address)
