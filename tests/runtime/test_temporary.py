import subprocess
import sys

import pytest

from pohlang.tables import atomic_path

WRITER = """
import sys
from pohlang.tables import atomic_path
with atomic_path("first.csv") as path:
    path.write_text("partial")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs directory locks")
def test_temporary_directory_is_removed_only_after_its_owner_is_killed(tmp_path):
    def write_output():
        with atomic_path(tmp_path / "second.csv") as path:
            path.write_text("complete")
        return sorted(entry.name for entry in tmp_path.iterdir())

    (tmp_path / ".poh-settings").mkdir()
    command = [sys.executable, "-c", WRITER]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert len(write_output()) == 3
        writer.kill()
        writer.wait()
    assert write_output() == [".poh-settings", "second.csv"]
