"""Progress bars, shown on a terminal for tasks that last longer than `_DISPLAY_DELAY`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from threading import Event, RLock, Thread
from time import monotonic
from typing import Any

from pohlang.cli.interrupts import default_interrupt_handler
from pohlang.report.text_renderer import escape_controls
from pohlang.runtime.progress import ProgressCallback, ProgressListener

_DISPLAY_DELAY = 0.5  # seconds
_FRAME_INTERVAL = 0.1
_MAX_BAR_COUNT = 4


@dataclass(eq=False)
class _ProgressTask:
    title: str
    start_time: float = field(default_factory=monotonic)
    fraction_done: float | None = None

    def advance(self, fraction_done: float) -> None:
        self.fraction_done = fraction_done


class ProgressBars(ProgressListener):
    """Tasks only record their progress. A separate thread renders it, so short runs never import rich."""

    def __init__(self, print_message: Callable[[str], None], is_interactive: bool) -> None:
        self._print_message, self._compilation_announced = print_message, False
        self._tasks: list[_ProgressTask] = []
        self._lock, self._closed = RLock(), Event()
        self._display: Any = None
        self._render_thread = (
            Thread(target=self._run_render_loop, name="progress", daemon=True) if is_interactive else None
        )

    def on_compile(self) -> None:
        with self._lock:
            if not self._compilation_announced:
                self._compilation_announced = True
                self._print_message("Compiling the numerical kernels that this model uses. Later runs skip this.")

    def on_native_call(self) -> AbstractContextManager[None]:
        return default_interrupt_handler()

    @contextmanager
    def track_progress(self, title: str) -> Iterator[ProgressCallback]:
        task = _ProgressTask(title)
        with self._lock:
            self._tasks.append(task)
            if self._render_thread and not self._render_thread.ident:
                self._render_thread.start()
        try:
            yield task.advance
        finally:
            with self._lock:
                self._tasks.remove(task)
                if not self._tasks:
                    self._clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hide the bars while something else is printed."""
        with self._lock:
            self._clear()
            yield

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._clear()

    def _clear(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None

    def _run_render_loop(self) -> None:
        while not self._closed.wait(_FRAME_INTERVAL):
            if slow_tasks := [task for task in self._tasks.copy() if monotonic() - task.start_time > _DISPLAY_DELAY]:
                self._render_bars(slow_tasks[:_MAX_BAR_COUNT])

    def _render_bars(self, tasks: list[_ProgressTask]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bars = Table.grid(padding=(0, 2))
        for task in tasks:
            bar = ProgressBar(
                total=None if task.fraction_done is None else 1.0, completed=task.fraction_done or 0.0, width=30
            )
            percentage = "" if task.fraction_done is None else f"{task.fraction_done:4.0%}"
            bars.add_row(Text(escape_controls(task.title)), bar, percentage, f"{monotonic() - task.start_time:.0f} s")
        with self._lock:
            if self._closed.is_set() or not self._tasks:
                return
            if not self._display:
                live_options: dict[str, Any] = {
                    "redirect_stdout": False,
                    "redirect_stderr": False,
                    "auto_refresh": False,
                }
                self._display = Live(console=Console(file=sys.stderr), transient=True, **live_options)
                self._display.start()
                self._display.console.show_cursor()  # a killed process could not restore a hidden cursor
            self._display.update(bars, refresh=True)
