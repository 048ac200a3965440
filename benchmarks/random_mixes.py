"""Solve seeded random mixes of statements at two sizes, on one thread, and print how their CPU time grows.

Each time covers compiling and solving the model, from a frame. The mix first runs on a small table, and the time that
numba takes to compile or load a kernel is excluded. A timeout or an error counts as growth above the limit. The large
run's timeout is extended to the limit's multiple of the small run, so that it never decides a mix that would pass.
"""

import argparse
import signal
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

from measure import print_header, print_row
from mix_generator import generate_model, generate_table
from numba.core import event

import pohlang

MAX_GROWTH = 15
WARM_UP_ROW_COUNT = 300


@dataclass(frozen=True)
class MixMeasurement:
    cpu_seconds: float = 0.0
    iteration_count: int = 0
    solver: str = ""
    error: str = ""


class CpuTimer(event.Listener):
    """Measures CPU time outside numba's compiler, and ends the process with SIGPROF after `timeout` seconds of it."""

    def __init__(self, timeout: float) -> None:
        self.seconds, self._timeout, self._lock_depth, self._start_time = 0.0, timeout, 0, 0.0

    def start(self) -> None:
        self._start_time = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, max(self._timeout - self.seconds, 1e-3))

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.seconds += time.process_time() - self._start_time

    def on_start(self, _: event.Event) -> None:
        self._lock_depth += 1
        if self._lock_depth == 1:
            self.stop()

    def on_end(self, _: event.Event) -> None:
        self._lock_depth -= 1
        if self._lock_depth == 0:
            self.start()


def measure_mix(seed: int, row_count: int, timeout: float) -> MixMeasurement:
    table, model, timer = generate_table(row_count, seed), pohlang.parse(generate_model(seed)), CpuTimer(timeout)
    with warnings.catch_warnings(action="ignore"), event.install_listener("numba:compiler_lock", timer):
        timer.start()
        try:
            solution = model.compile(table, threads=1).solve()
        except Exception as error:
            return MixMeasurement(error=f"{type(error).__name__}: {str(error).partition('\n')[0][:160]}")
        finally:
            timer.stop()
    result = solution.targets["v"].result
    return MixMeasurement(timer.seconds, result.iteration_count, result.solver)


class MixRunner:
    """Runs mixes in one worker process, which keeps its kernels loaded and is replaced after a timeout."""

    def __init__(self) -> None:
        self._executor = ProcessPoolExecutor(1)

    def run_mix(self, seed: int, row_count: int, timeout: float) -> MixMeasurement:
        try:
            return self._executor.submit(measure_mix, seed, row_count, timeout).result()
        except BrokenProcessPool:
            self._executor = ProcessPoolExecutor(1)
            return MixMeasurement(error=f"over {timeout:.0f} s, or out of memory")


def print_growth_table(seeds: range, row_counts: list[int], timeout: float) -> None:
    sizes = (f"{row_count:,} rows" for row_count in row_counts)
    print_header("CPU seconds (iterations)", "seed", *sizes, "growth", "solver")
    runner, failed_seeds = MixRunner(), []
    for seed in seeds:
        runner.run_mix(seed, WARM_UP_ROW_COUNT, timeout)
        small = runner.run_mix(seed, row_counts[0], timeout)
        large_timeout = max(timeout, MAX_GROWTH * small.cpu_seconds)
        large = MixMeasurement(error="not run") if small.error else runner.run_mix(seed, row_counts[1], large_timeout)
        growth = None if large.error else large.cpu_seconds / small.cpu_seconds
        if growth is None or growth > MAX_GROWTH:
            failed_seeds.append(seed)
        cells = (run.error or f"{run.cpu_seconds:.2f} ({run.iteration_count:,})" for run in (small, large))
        print_row(seed, *cells, "" if growth is None else f"{growth:.1f}", large.solver or small.solver)
    print(f"\n{len(seeds) - len(failed_seeds)} of {len(seeds)} mixes grew at most {MAX_GROWTH}x.")
    if failed_seeds:
        print("The others have the seeds", ", ".join(map(str, failed_seeds)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 100], metavar=("START", "STOP"))
    parser.add_argument("--shard", type=int, nargs=2, default=[0, 1], metavar=("INDEX", "COUNT"))
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 100_000], metavar=("SMALL", "LARGE"))
    parser.add_argument("--timeout", type=float, default=60, help="CPU seconds for one run")
    parser.add_argument("--show", type=int, nargs="+", metavar="SEED", help="print the models of these seeds, and exit")
    arguments = parser.parse_args()
    if arguments.show:
        print("\n".join(f"# seed {seed}\n{generate_model(seed)}" for seed in arguments.show), end="")
        sys.exit()
    shard_index, shard_count = arguments.shard
    print_growth_table(range(*arguments.seeds)[shard_index::shard_count], arguments.rows, arguments.timeout)
