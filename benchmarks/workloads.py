"""The two standard workloads, `near` and `groups`, for any number of rows."""

from pathlib import Path

import numpy as np
import pandas as pd

_HEADER = 'table "rows.csv" id id\nfit score to label\n'
_RULES = "rule first: {0}(i,j) & a>(i,j) -> score>(i,j)\nrule second: {0}(i,j) & b>(i,j) -> score>(i,j)\n"
MODELS = {
    "near": _HEADER + "edges near = nearest 10 by x1, x2, x3, x4\nsmooth score over near\n" + _RULES.format("near"),
    "groups": _HEADER + _RULES.format("city="),
    "two_columns": _HEADER + "a>(i,j) & b>(i,j) -> score>(i,j)\n",
    "margin": _HEADER + "a>(i,j) -> score>(i,j) margin 0.25\n",
}


def generate_standard_workload(row_count: int, root: Path, seed: int = 0) -> Path:
    """Return a directory with the models and `rows.csv`: two noisy signals and a noisy label of a latent value."""
    directory = root / f"standard-{row_count}-{seed}"
    if directory.exists():
        return directory
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["x1", "x2", "x3", "x4"])
    truth = np.sin(table.x1) + table.x2 / 2 + rng.normal(0, 0.5, row_count)
    for name, noise in {"a": 0.5, "b": 0.8, "label": 0.6}.items():
        table[name] = truth + rng.normal(0, noise, row_count)
    table["truth"] = truth
    table.insert(0, "city", np.char.add("c", rng.integers(20, size=row_count).astype(str)))
    table.insert(0, "id", np.char.add("r", np.arange(row_count).astype(str)))
    directory.mkdir(parents=True)
    table.to_csv(directory / "rows.csv", index=False, float_format="%.6f")
    for name, text in MODELS.items():
        (directory / f"{name}.poh").write_text(text)
    return directory
