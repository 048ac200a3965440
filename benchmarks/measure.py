"""Run a command on a fixed number of cores, and measure it. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

POH = [str(Path(sys.executable).with_name("poh"))]
# A minimal parent process measures the command, because a child's peak memory starts at its parent's.
_MEASUREMENT_SCRIPT = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - began} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    seconds: float  # wall-clock time from start to exit
    megabytes: float  # peak resident
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def run_measured(
    command: Sequence[object], core_count: int = 1, repeat_count: int = 1, timeout: float = 3_600, first_core: int = 0
) -> Measurement:
    """Return the fastest of `repeat_count` runs on `core_count` cores, discarding one that compiled kernels."""
    allowed_cores = sorted(os.sched_getaffinity(0))[first_core : first_core + core_count]
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(core_count))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    measurements: list[Measurement] = []
    remaining_retries = 1
    while len(measurements) < repeat_count:
        with tempfile.NamedTemporaryFile("r") as result_file:
            measured_command = [sys.executable, "-S", "-c", _MEASUREMENT_SCRIPT, result_file.name, *map(str, command)]
            process = subprocess.run(
                ["timeout", str(timeout), *measured_command],
                capture_output=True,
                text=True,
                env=environment,
                preexec_fn=lambda: os.sched_setaffinity(0, allowed_cores),
            )
            if process.returncode:
                raise CommandFailed(
                    f"over {timeout:g} s" if process.returncode == 124 else (process.stderr or process.stdout).strip()
                )
            seconds, kilobytes = result_file.read().split()
        if remaining_retries and "Compiling the numerical kernels" in process.stderr:
            remaining_retries -= 1
            continue
        measurements.append(Measurement(float(seconds), int(kilobytes) / 1024, process.stdout))
    return min(measurements, key=lambda measurement: measurement.seconds)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *names: str) -> None:
    print(f"\n### {title}\n")
    print_row(*names)
    print("|" + "---|" * len(names))
