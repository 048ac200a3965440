"""Kendall's tau of the model that `poh init --fit` writes, against the hand-written additive model of each table.

`poh init` sees only the training labels, in their original unit. The hand-written model has the directions and the
label transform of `accuracy_tables.py`. Both have the same columns and are scored on the same unlabelled rows.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_tables import DEVELOPMENT, REPORTED, Task
from scipy.stats import kendalltau

import pohlang
from pohlang.cli.model_template import generate_model
from pohlang.tables import ReadOptions, read_table

MAX_ROW_COUNT = 1_500
TABLES = {"development": DEVELOPMENT, "reported": REPORTED}


def build_reference_model(task: Task) -> str:
    lines = [
        f"fit score to {task.label}{' as log' * task.logarithm}",
        f"predict score = additive({', '.join(task.signs)})",
    ]
    for keyword, direction in (("increasing", 1), ("decreasing", -1)):
        if columns := [column for column, sign in task.signs.items() if sign == direction]:
            lines.append(f"shape score {keyword} {', '.join(columns)}")
    return "\n".join(['table "table.csv"', *lines])


def score_split(
    task: Task, features: pd.DataFrame, labels: np.ndarray, label_count: int, seed: int
) -> dict[str, float]:
    positions = np.random.default_rng([seed, label_count]).permutation(len(labels))
    is_test = positions >= min(label_count, len(labels) * 2 // 3)
    with tempfile.TemporaryDirectory() as directory:
        table_path, model_path = Path(directory, "table.csv"), Path(directory, "model.poh")
        features.assign(**{task.label: np.where(is_test, np.nan, labels)}).to_csv(table_path, index=False)
        generated = generate_model(read_table(table_path, ReadOptions()), table_path.name, task.label)[0]
        scores = {}
        for name, text in (("init", generated), ("hand-written", build_reference_model(task))):
            model_path.write_text(text)
            (predictions,) = pohlang.load(model_path).compile().solve().values.values()
            scores[name] = np.nan_to_num(kendalltau(predictions[is_test], labels[is_test]).statistic)
    return scores | {"difference": scores["init"] - scores["hand-written"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", choices=TABLES)
    parser.add_argument("--labels", nargs="+", type=int, default=[40, 300, 1_000], help="at most 2/3 of a table's rows")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    records = []
    for task in TABLES[arguments.tables]:
        features, labels = task.load_rows(MAX_ROW_COUNT)
        labels = np.exp(labels) if task.logarithm else labels
        records += [
            {"table": task.name, "labels": label_count, **score_split(task, features, labels, label_count, seed)}
            for label_count in arguments.labels
            for seed in range(arguments.splits)
        ]
    results = pd.DataFrame(records)
    print(results.pivot_table("difference", "table", "labels").round(3))
    print(results.groupby("labels").mean(numeric_only=True).round(4))


if __name__ == "__main__":
    main()
