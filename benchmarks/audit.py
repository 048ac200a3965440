"""Time `poh audit` against solving the same rule, and against a self-join in DuckDB.

    python benchmarks/audit.py [--rows 1000000] [--join-rows 200000] [--cores 1]

Each time is that of a whole process that reads the same CSV file. With 45 departments and 10 grades, a million rows
have 10^10 pairs. DuckDB computes what the audit writes: each row's violation count, and the 10,000 largest violations.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import POH, print_header, print_row, run_measured

DEPARTMENT_COUNT, GRADE_COUNT = 45, 10
RULE = "rule seniority: dept=(i,j) & grade>(i,j) -> {}>=(i,j)"
DUCKDB_SCRIPT = """
import sys, duckdb
directory, thread_count = sys.argv[1:]
duckdb.execute(f'''
SET threads = {thread_count};
CREATE TABLE staff AS FROM '{directory}/staff.csv';
CREATE VIEW broken AS SELECT a.person AS upper_row, b.person AS lower_row, b.salary - a.salary AS violation
    FROM staff a JOIN staff b ON a.dept = b.dept AND a.grade > b.grade AND a.salary < b.salary;
COPY (FROM broken ORDER BY violation DESC LIMIT 10000) TO '{directory}/peer_violations.csv';
COPY (SELECT person, count(*) AS violation_count FROM (SELECT unnest([upper_row, lower_row]) AS person FROM broken)
    GROUP BY person ORDER BY person) TO '{directory}/peer_rows.csv';
''')
"""


def write_inputs(directory, row_count):
    generator = np.random.default_rng(0)
    dept, grade = (generator.integers(count, size=row_count) for count in (DEPARTMENT_COUNT, GRADE_COUNT))
    salary = (30_000 * 1.1**grade * generator.lognormal(0, 0.15, row_count)).round()
    table = pa.table({"person": np.arange(row_count), "dept": dept, "grade": grade, "salary": salary})
    pyarrow.csv.write_csv(table, directory / "staff.csv")
    header = 'table "staff.csv" id person\n'
    (directory / "audit.poh").write_text(header + RULE.format("salary"))
    (directory / "soft.poh").write_text(f"{header}fit pay to salary\n{RULE.format('pay')}")
    (directory / "hard.poh").write_text(f"{header}fit pay to salary\n{RULE.format('pay')} hard")


def measure_audit(directory, core_count):
    outputs = ["-o", directory / "violations.csv", "--rows", directory / "rows.csv", "--json"]
    return run_measured([*POH, "audit", directory / "audit.poh", *outputs], core_count, 2)


def read_column(path, name):
    return pyarrow.csv.read_csv(path)[name].to_numpy()


def print_measurement(name, measurement, audit):
    print_row(
        name, f"{measurement.seconds:.2f}", f"{measurement.megabytes:.0f}", f"{measurement.seconds / audit.seconds:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the comparison with solving; 0 skips it")
    parser.add_argument("--join-rows", type=int, default=200_000, help="for the comparison with DuckDB; 0 skips it")
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for row_count, uses_duckdb in ((options.rows, False), (options.join_rows, True)):
            if not row_count:
                continue
            write_inputs(directory, row_count)
            audit = measure_audit(directory, options.cores)
            title = f"{row_count:,} rows, {audit.json['rules'][0]['pairs']:,} pairs, {audit.json['broken']:,} broken"
            print_header(title, "command", "seconds", "MB", "time / audit's")
            print_measurement("poh audit", audit, audit)
            if uses_duckdb:
                command = [sys.executable, "-c", DUCKDB_SCRIPT, directory, options.cores]
                print_measurement("DuckDB", run_measured(command, options.cores), audit)
                for file, column in (("rows.csv", "violation_count"), ("violations.csv", "violation")):
                    cells = read_column(directory / file, column)
                    np.testing.assert_array_equal(cells[cells > 0], read_column(directory / f"peer_{file}", column))
                continue
            for kind in ("soft", "hard"):
                command = [*POH, "solve", directory / f"{kind}.poh", "-o", directory / "pay.csv"]
                print_measurement(f"poh solve, {kind}", run_measured(command, options.cores, 2), audit)


if __name__ == "__main__":
    main()
