"""Temporary directories that a later process removes if their owner was killed."""

import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zlib import crc32

_NAME_PATTERN = re.compile(r"\.poh-[0-9a-f]{8}-[0-9a-f]{16}")
_STALE_SECONDS = 24 * 60 * 60  # where a lock cannot show whether the owner is running


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """A new directory in `parent`, which is locked until it is removed. Stale ones in `parent` are removed first."""
    prefix = f".poh-{crc32(platform.node().encode()):08x}-"  # a lock may be invisible to other hosts
    _remove_stale_directories(parent, prefix)
    directory = parent / f"{prefix}{os.urandom(8).hex()}"
    # On Windows, mode 0o700 sets an owner-only ACL, which a file keeps when it is moved out.
    directory.mkdir(0o777 if sys.platform == "win32" else 0o700)
    with ExitStack() as stack:
        try:
            with suppress(OSError):  # the file system has no locks
                stack.enter_context(_lock_directory(directory, wait=True))
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path, wait: bool = False) -> Iterator[None]:
    """Raises OSError if the lock is held or unsupported. The system releases it when the process ends."""
    if sys.platform == "win32":
        raise OSError("directories cannot be locked")
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_stale_directories(parent: Path, host_prefix: str) -> None:
    with suppress(OSError):
        for name in filter(_NAME_PATTERN.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                if _is_stale(parent / name, host_prefix):
                    shutil.rmtree(parent / name)


def _is_stale(directory: Path, host_prefix: str) -> bool:
    age_seconds = time.time() - directory.lstat().st_mtime
    try:
        with _lock_directory(directory):
            # The owner locks a directory just after creating it, and before writing in it.
            if directory.name.startswith(host_prefix) and (age_seconds > 60 or any(directory.iterdir())):
                return True
    except BlockingIOError:
        return False
    except OSError:
        pass
    return age_seconds > _STALE_SECONDS
