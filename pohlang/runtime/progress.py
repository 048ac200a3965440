"""Progress reporting. Stages report progress, and the caller's listener decides whether to display it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

type ProgressCallback = Callable[[float], None]


class ProgressListener:
    """The default listener, which ignores all events. The command line subclasses it."""

    @contextmanager
    def track_progress(self, title: str) -> Iterator[ProgressCallback]:
        yield lambda fraction: None

    def on_compile(self) -> None:
        """Handle the compilation of a kernel, which happens once after installation."""

    def on_native_call(self) -> AbstractContextManager[None]:
        """Return a context for a native call that may hold the GIL, and so block Ctrl-C."""
        return nullcontext()


_current_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


def get_progress_listener() -> ProgressListener:
    return _current_listener.get() or ProgressListener()


@contextmanager
def use_progress_listener(listener: ProgressListener | None) -> Iterator[None]:
    token = _current_listener.set(listener)
    try:
        yield
    finally:
        _current_listener.reset(token)


@contextmanager
def track_progress(title: str) -> Iterator[ProgressCallback]:
    """Start a task named `title`, and yield a callback that takes the completed fraction, from 0 to 1."""
    with get_progress_listener().track_progress(title) as report_progress:
        yield report_progress
