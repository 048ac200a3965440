"""An LRU cache of compiled structures, shared across folds and weight settings."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any

_MAX_ENTRY_COUNT = 64


class CompilationCache:
    """Valid for one set of source tables. Concurrent requests for one key build its value once."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Lock, list[Any]]] = OrderedDict()
        self._lock = Lock()

    def get_or_build[Built](self, key: Hashable, build: Callable[[], Built]) -> Built:
        with self._lock:
            build_lock, slot = self._entries.setdefault(key, (Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > _MAX_ENTRY_COUNT:
                self._entries.popitem(last=False)
        with build_lock:
            if not slot:
                slot.append(build())
        return slot[0]

    def __reduce__(self) -> tuple[type[CompilationCache], tuple[()]]:
        return CompilationCache, ()  # another process starts with an empty cache
