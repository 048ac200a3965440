import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from pohlang.cli.session import run_command

TABLE = """name,city,salary,last_year
a,Paris,10,5
b,Paris,20,4
c,Paris,30,9
d,Rome,15,2
e,Rome,25,7
f,Rome,35,6
"""
MODEL = """table "t.csv" id name
fit score to last_year
rule pay: city=(i,j) & salary>(i,j) -> score>(i,j) weight w
param w = 1 tune 0.1, 1
"""


class CliResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    def numbers(self, name):
        return [float(row[name]) for row in self.rows]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A working directory with a small table t.csv and its model m.poh."""
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)
    Path("m.poh").write_text(MODEL)
    return tmp_path


@pytest.fixture
def poh(capsys):
    """Run the command in this process."""

    def run_poh(*argv):
        capsys.readouterr()
        return CliResult(run_command(list(map(str, argv))), *capsys.readouterr())

    return run_poh


@pytest.fixture
def process():
    """Run the command in a subprocess."""

    def run_poh(*argv, python=(), **options):
        command = [sys.executable, *python, "-m", "pohlang", *argv]
        completed = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        return CliResult(completed.returncode, completed.stdout, completed.stderr)

    return run_poh


@pytest.fixture
def solve(poh):
    """Solve these statements on this table."""

    def run_poh(statements, table, *argv, command="solve", **files):
        Path("t.csv").write_text(table)
        Path("m.poh").write_text(f'table "t.csv" id name\n{statements}\n')
        for name, text in files.items():
            Path(f"{name}.csv").write_text(text)
        return poh(command, "m.poh", *argv)

    return run_poh
