"""Our accuracy beside the paper's and the peers', as Markdown tables.

Every figure of ours comes through the public API, and no setting is chosen on the rows that it is scored on.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import accuracy_papers
import workloads
from measure import print_header, print_row

import pohlang

WEIGHTS = "0.1, 0.3, 1, 3, 10"


def tuning_cost(rows: int) -> None:
    """Both rules' weights on a 5 × 5 grid, scored against the hidden truth, so that each setting is one solve."""
    names = "workload", "cold solve, s", "tune, s", "cold solves", "rounds, cold", "rounds, tune"
    print_header(f"Tuning 25 weight settings on {rows:,} rows, on one thread, from the file", *names)
    with tempfile.TemporaryDirectory() as directory:
        small, full = (
            workloads.generate_standard_workload(size, Path(directory)) / "rows.csv" for size in (1_000, rows)
        )
        for name in ("near", "groups"):
            *lines, first, second = workloads.MODELS[name].splitlines()
            lines += [f"{first} weight u", f"{second} weight v", "evaluate score against truth by tau"]
            model = pohlang.parse("\n".join(lines + [f"param {param} = 1 tune {WEIGHTS}" for param in "uv"]))
            model.tune(small, threads=1)  # loads the libraries and the kernels
            start_time = time.process_time()
            solution = model.compile(full, threads=1).solve()
            cold = time.process_time() - start_time
            tuning = model.tune(full, threads=1)
            spent = time.process_time() - start_time - cold
            iteration_counts = solution.targets["score"].result.iteration_count
            print_row(name, f"{cold:.2f}", f"{spent:.2f}", f"{spent / cold:.1f}", iteration_counts, tuning.rounds)


def main() -> None:
    sections = {
        "universities": lambda: accuracy_papers.universities(arguments.data / "universities"),
        "videos": lambda: accuracy_papers.videos(arguments.data / "videos"),
        "cora": lambda: accuracy_papers.cora(arguments.data / "cora"),
        "tuning": lambda: tuning_cost(arguments.rows),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)}; default: all")
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=beside, help="holds universities/, videos/ and cora/")
    parser.add_argument("--rows", type=int, default=100_000, help="in `tuning`")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no section is called {', '.join(unknown)}")
    warnings.simplefilter("ignore", pohlang.PohWarning)
    for name in arguments.sections or sections:
        if name == "tuning" or (arguments.data / name).is_dir():
            sections[name]()
        else:
            print(f"\n{name}: skipped, because there is no directory {arguments.data / name}")


if __name__ == "__main__":
    main()
