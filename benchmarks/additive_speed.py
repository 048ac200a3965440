"""Time the additive predictor beside early-stopped monotone LightGBM and EBM, from CSV file to CSV file.

Each method runs in its own process. The RMSE is recomputed from the file that it writes, on the unlabelled rows.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import POH, print_header, print_row, run_measured
from pyarrow import csv

SIGNS = [1, 1, 1, -1, -1, 0, 0, 0, 0, 0]
MODEL = """table "in.csv"
fit prediction to y
predict prediction = additive(x0, x1, x2, x3, x4, x5, x6, x7, x8, x9)
shape prediction increasing x0, x1, x2 decreasing x3, x4
"""
UNLABELLED_FRACTION = 0.2
MAX_EBM_ROW_COUNT = 20_000


def write_table(path: Path, row_count: int) -> np.ndarray:
    """Write 10 correlated columns and a label with curves, a step and three interactions. Return all labels."""
    generator = np.random.default_rng(0)
    x = 0.9 * generator.normal(size=(10, row_count)) + 0.4 * generator.normal(size=row_count)
    labels = x[0] + np.tanh(2 * x[1]) + 0.5 * (x[2] > 0.5) - np.logaddexp(0, x[3]) - 0.3 * x[4] + np.sin(2 * x[5])
    labels += 0.5 * x[6] * x[7] + 0.5 * np.tanh(x[0]) * np.tanh(x[8]) + 0.5 * np.sin(x[5] + x[6])
    labels += 0.5 * generator.normal(size=row_count)
    x[0] = np.exp(x[0])
    columns = {f"x{index}": values.round(4) for index, values in enumerate(x)}
    is_unlabelled = np.arange(row_count) < UNLABELLED_FRACTION * row_count
    csv.write_csv(pa.table(columns | {"y": pa.array(labels.round(4), mask=is_unlabelled)}), path)
    return labels


def predict_lightgbm(columns: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    import lightgbm

    features, rows = np.column_stack(columns), np.flatnonzero(~np.isnan(labels))
    validation, train = (lightgbm.Dataset(features[part], labels[part]) for part in np.split(rows, [len(rows) // 10]))
    booster = lightgbm.train(
        {"objective": "regression", "monotone_constraints": SIGNS, "verbose": -1},
        train,
        5_000,
        valid_sets=[validation],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    return booster.predict(features)


def predict_ebm(columns: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    from interpret.glassbox import ExplainableBoostingRegressor

    features, is_labelled = np.column_stack(columns), ~np.isnan(labels)
    return ExplainableBoostingRegressor(n_jobs=-1).fit(features[is_labelled], labels[is_labelled]).predict(features)


PEERS = {"lightgbm": predict_lightgbm, "ebm": predict_ebm}


def run_peer(method: str, input_path: str, output_path: str) -> None:
    *columns, labels = (column.to_numpy() for column in csv.read_csv(input_path).columns)
    csv.write_csv(pa.table({"prediction": PEERS[method](columns, labels)}), output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[3_750, 200_000, 1_000_000])
    parser.add_argument("--methods", nargs="+", choices=["pohlang", *PEERS], default=["pohlang", *PEERS])
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        run_peer(*arguments.worker)
        return
    print_header("Additive predictor, file to file", "rows", "method", "seconds", "MB", "RMSE")
    with tempfile.TemporaryDirectory() as directory:
        model_path, input_path, output_path = (Path(directory, name) for name in ("model.poh", "in.csv", "out.csv"))
        model_path.write_text(MODEL)
        for row_count in arguments.rows:
            expected = write_table(input_path, row_count)
            for method in arguments.methods:
                if method == "ebm" and row_count > MAX_EBM_ROW_COUNT:
                    continue
                command = [sys.executable, __file__, "--worker", method, input_path, output_path]
                if method == "pohlang":
                    command = [*POH, "solve", model_path, "-o", output_path]
                usage = run_measured(command, arguments.cores)
                errors = csv.read_csv(output_path)["prediction"].to_numpy() - expected
                rmse = np.sqrt(np.mean(errors[: int(UNLABELLED_FRACTION * row_count)] ** 2))
                print_row(f"{row_count:,}", method, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}", f"{rmse:.4f}")


if __name__ == "__main__":
    main()
