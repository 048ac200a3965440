"""A damaged, unwritable or unrecognised cache costs a compilation, and nothing else."""

import errno
import os
import subprocess
import sys

import pytest
from numba.core.caching import FunctionCache, IndexDataCacheFile

from pohlang.runtime import jit
from pohlang.runtime.progress import ProgressListener, use_progress_listener


def triple(number):
    return 3 * number


class CompilationCounter(ProgressListener):
    count = 0

    def on_compile(self):
        self.count += 1


def count_compilations(argument=5):
    with use_progress_listener(counter := CompilationCounter()):
        assert jit.kernel(triple)(argument) == 3 * argument
    return counter.count


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return tmp_path


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "partly zeroed": lambda data: data[: len(data) // 4] + bytes(64) + data[len(data) // 4 + 64 :],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_is_replaced(cache_directory, suffix, damage):
    assert count_compilations() == 1
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_file_of_another_signature_is_not_loaded(cache_directory):
    assert [count_compilations(5), count_compilations(0.5)] == [1, 1]
    integer_path, float_path = sorted(cache_directory.rglob("*.nbc"))
    float_path.write_bytes(integer_path.read_bytes())
    assert count_compilations(0.5) == 1


def test_full_disk(monkeypatch):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
    assert [count_compilations(), count_compilations()] == [1, 1]


@pytest.mark.parametrize("name", ["_index_key", "_impl_class"])
def test_changed_private_attribute(monkeypatch, name):
    monkeypatch.setattr(FunctionCache, name, None)
    assert count_compilations() == 1


def test_disabled_jit_is_a_usage_error(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,3\n2,1\n3,2\n")
    (tmp_path / "m.poh").write_text('table "t.csv"\nfit v to y\nrule r: x>(i,j) -> v>(i,j)\n')
    command = [sys.executable, "-m", "pohlang", "solve", "m.poh"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 2 and "unset NUMBA_DISABLE_JIT" in result.stderr
