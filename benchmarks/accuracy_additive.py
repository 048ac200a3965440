"""The additive predictor beside its peers on public tables, with the same splits for every method."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_peers import CLASSIFICATION_PEERS, INTERVAL_LEVEL, PEERS, Split
from accuracy_tables import DEVELOPMENT, DEVELOPMENT_CLASSES, REPORTED, REPORTED_CLASSES, ClassTask, Task
from measure import print_header, print_row
from scipy.stats import kendalltau
from threadpoolctl import threadpool_limits

import pohlang

MAX_ROW_COUNT = 6_000
MIN_LABELS_PER_CLASS = 2
TABLES = {
    "development": DEVELOPMENT,
    "reported": REPORTED,
    "all": DEVELOPMENT + REPORTED,
    "development-classes": DEVELOPMENT_CLASSES,
    "reported-classes": REPORTED_CLASSES,
}


def build_model_text(signs: dict[str, int], is_classification: bool) -> str:
    """The same three statements serve every table."""

    def format_columns(*selected_signs: int) -> str:
        return ", ".join(f"`{name}`" for name, sign in signs.items() if sign in selected_signs)

    directions = {"increasing": format_columns(1), "decreasing": format_columns(-1)}
    shapes = " ".join(f"{direction} {columns}" for direction, columns in directions.items() if columns)
    kind, output = (" as class", '["yes"]') if is_classification else ("", "")
    return (
        f"fit score to label{kind}\npredict score = additive({format_columns(-1, 0, 1)})\nshape score{output} {shapes}"
    )


def predict_pohlang(split: Split) -> np.ndarray:
    """Return probabilities, or (prediction, lower, upper) rows. The saved fit has seen the training rows only."""
    labels = np.where(split.labels == 1, "yes", "no") if split.is_classification else split.labels
    model = pohlang.parse(build_model_text(split.signs, split.is_classification))
    with tempfile.TemporaryDirectory() as directory:
        model.compile(split.train.assign(label=labels), threads=1).solve().save(path := Path(directory, "fit.pohfit"))
        fit = pohlang.load_fit(path)
    if split.is_classification:
        return fit.predict(split.test, threads=1).table["score[yes]"].to_numpy()
    table = fit.predict(split.test, interval=INTERVAL_LEVEL, threads=1).table
    return np.stack([table[name].to_numpy() for name in ("score", "score_lower90", "score_upper90")])


def predict_pohlang_from_half(split: Split) -> np.ndarray:
    """Use half of the split's labels, and the same test rows."""
    label_count = (len(split.labels) + 1) // 2
    return predict_pohlang(replace(split, train=split.train[:label_count], labels=split.labels[:label_count]))


METHODS = {"pohlang": predict_pohlang, "pohlang-half": predict_pohlang_from_half, **PEERS}


def make_split(
    task: Task | ClassTask, table: pd.DataFrame, labels: np.ndarray, label_count: int, seed: int
) -> tuple[Split, np.ndarray]:
    """Return a split with at most two thirds of the rows labelled, and its test labels."""
    generator = np.random.default_rng([seed, label_count])
    is_classification = isinstance(task, ClassTask)
    while True:
        train, test = np.split(generator.permutation(len(labels)), [min(label_count, len(labels) * 2 // 3)])
        if not is_classification or MIN_LABELS_PER_CLASS <= labels[train].sum() <= len(train) - MIN_LABELS_PER_CLASS:
            split = Split(table.iloc[train], labels[train], table.iloc[test], task.signs, is_classification)
            return split, labels[test]


def compute_metrics(output: np.ndarray, expected: np.ndarray, is_classification: bool) -> dict[str, float]:
    """RMSE and interval width are in standard deviations of the test labels."""
    predictions, *bounds = np.atleast_2d(output)
    if is_classification:
        likelihoods = np.where(expected == 1, predictions, 1 - predictions)
        bin_errors = np.bincount(np.minimum(predictions * 10, 9).astype(int), predictions - expected)
        return {
            "log loss": -np.log(likelihoods.clip(1e-15)).mean(),
            "brier": np.mean((predictions - expected) ** 2),
            "calibration": abs(bin_errors).sum() / len(expected),
        }
    metrics = {
        "tau": np.nan_to_num(kendalltau(predictions, expected).statistic),
        "rmse": np.sqrt(np.mean((predictions - expected) ** 2)) / expected.std(),
    }
    if bounds:
        metrics["coverage"] = np.mean((bounds[0] <= expected) & (expected <= bounds[1]))
        metrics["width"] = np.mean(bounds[1] - bounds[0]) / expected.std()
    return metrics


def run_method(
    predict: Callable[[Split], np.ndarray], split: Split, cache_path: Path | None
) -> tuple[np.ndarray, float]:
    """Return the method's output and its CPU seconds, from `cache_path` if that file exists."""
    if cache_path and cache_path.exists():
        with np.load(cache_path) as cached:
            return cached["output"], float(cached["seconds"])
    start_time = time.process_time()
    output = predict(split)
    seconds = time.process_time() - start_time
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, output=output, seconds=seconds)
    return output, seconds


def get_split_count(label_count: int) -> int:
    """Small training sets vary more from draw to draw, so they get more splits."""
    return 8 if label_count <= 40 else 4 if label_count <= 100 else 2 if label_count <= 300 else 1


def run_benchmark(
    tasks: Sequence[Task | ClassTask],
    methods: Sequence[str],
    label_counts: Sequence[int],
    split_count: int | None,
    cache_directory: Path | None,
) -> pd.DataFrame:
    records = []
    for task in tasks:
        table, labels = task.load_rows(MAX_ROW_COUNT)
        for label_count in label_counts:
            for seed in range(split_count or get_split_count(label_count)):
                split, expected = make_split(task, table, labels, label_count, seed)
                for method in methods:
                    file_name = f"{task.name}-{label_count}-{seed}-{method}.npz"
                    cache_path = cache_directory / file_name if cache_directory and method in PEERS else None
                    output, seconds = run_method(METHODS[method], split, cache_path)
                    key = {"labels": label_count, "method": method, "table": task.name}
                    metrics = compute_metrics(output, expected, split.is_classification)
                    records.append(key | metrics | {"seconds": seconds})
    return pd.DataFrame(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", choices=TABLES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: all that apply")
    parser.add_argument("--labels", nargs="+", type=int, help="default: 15 40 300 3000, or 100 3000 for classes")
    parser.add_argument("--splits", type=int, help="for each table and label count; default: 8 down to 1")
    parser.add_argument("--cache", type=Path, help="directory that keeps the peers' predictions between runs")
    parser.add_argument("--by-table", action="store_true", help="print each table's means")
    arguments = parser.parse_args()
    is_classification = arguments.tables.endswith("classes")
    methods = arguments.methods or (["pohlang", *CLASSIFICATION_PEERS] if is_classification else list(METHODS))
    label_counts = arguments.labels or ([100, 3_000] if is_classification else [15, 40, 300, 3_000])
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        results = run_benchmark(TABLES[arguments.tables], methods, label_counts, arguments.splits, arguments.cache)
    keys = ["labels", "table", "method"] if arguments.by_table else ["labels", "method"]
    means = results.groupby(keys).mean(numeric_only=True)
    print_header(f"Means over the {arguments.tables} tables", *keys, *means.columns)
    for key, row in means.iterrows():
        print_row(*key, *("" if np.isnan(value) else f"{value:.3f}" for value in row))


if __name__ == "__main__":
    main()
