"""Handles SIGINT while native code is running.

Python's handler waits for a kernel or native solver to return, and some solvers install their own handlers. So
all threads block the signal except one, which only waits for it.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread, current_thread, main_thread

INTERRUPTED_EXIT_STATUS = 130

_watcher_started = Event()


def exit_on_interrupt(clean_up: Callable[[], None]) -> None:
    """Run `clean_up` and exit on SIGINT. Call it before any other thread starts.

    On platforms without signal masks it does nothing, and KeyboardInterrupt applies.
    """
    if not hasattr(signal, "pthread_sigmask") or signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return

    def handle_interrupt(*_: object) -> None:
        try:
            clean_up()
        finally:
            os._exit(INTERRUPTED_EXIT_STATUS)

    def wait_for_interrupt() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGINT})
        signal.pause()
        handle_interrupt()

    signal.signal(signal.SIGINT, handle_interrupt)  # handles a signal that arrives before `pause`
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    Thread(target=wait_for_interrupt, name="interrupts", daemon=True).start()
    _watcher_started.set()


@contextmanager
def default_interrupt_handler() -> Iterator[None]:
    """Let SIGINT terminate the process without clean-up, around code that may hold the GIL for long."""
    if not _watcher_started.is_set() or current_thread() is not main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
