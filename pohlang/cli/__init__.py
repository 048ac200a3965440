"""The `poh` command. Each code path imports only what it needs, since start-up dominates a small model's time."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress


def _keep_freed_memory() -> None:
    """Stop glibc from returning large arrays to the kernel, which would zero new pages for the next one."""
    import ctypes

    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            set_option(option, value)


def main() -> None:
    """Run the command as the whole process. `session.run_command` does the same without process-wide changes."""
    # Imports create many objects and little garbage, so the default collection threshold wastes time.
    gc.set_threshold(500_000)
    _keep_freed_memory()
    from pohlang.runtime.blas import limit_process_blas

    limit_process_blas()  # must precede the numpy import; pohlang's thread pool provides the parallelism
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # `poh init t.csv > m.poh` must spell the columns in any locale
    from pohlang.cli.session import run_command

    status = run_command(sys.argv[1:], own_process=True)
    # Interpreter finalization with numba loaded takes 0.1 s. Run only the externally visible steps.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(status)
