"""diamonds.py TABLE EDGES OUTPUT SOLVER TOLERANCE: the price list in cvxpy, given the Hasse diagram of its grades."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

GRADES = {
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": list("JIHGFED"),
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}


def read_table(path: Path) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the table, its distinct combinations of grades, and each row's combination index."""
    table = pd.read_csv(path)
    ranks = [pd.Categorical(table[name], levels).codes for name, levels in GRADES.items()]
    ranks.insert(0, np.unique(table.carat, return_inverse=True)[1])
    shape = [int(rank.max()) + 1 for rank in ranks]
    codes, combination_indices = np.unique(np.ravel_multi_index(ranks, shape), return_inverse=True)
    return table, np.column_stack(np.unravel_index(codes, shape)).astype(np.int16), combination_indices


def find_hasse_edges(combinations: np.ndarray) -> np.ndarray:
    """Return the (upper, lower) Hasse edges. `combinations` is sorted, so each follows all it dominates."""
    pairs = []
    for upper, grades in enumerate(combinations):
        below = np.flatnonzero((combinations[:upper] <= grades).all(axis=1))
        while len(below):
            pairs.append((upper, below[-1]))
            below = below[(combinations[below] > combinations[below[-1]]).any(axis=1)]
    return np.array(pairs)


if __name__ == "__main__":
    import cvxpy as cp

    table, combinations, combination_indices = read_table(Path(sys.argv[1]))
    (upper, lower), solver = np.load(sys.argv[2]).T, sys.argv[4]
    counts = np.bincount(combination_indices)
    means = np.bincount(combination_indices, np.log(table.price)) / counts
    values = cp.Variable(len(combinations))
    cost = counts @ cp.square(values) - 2 * (counts * (means - means.mean())) @ values
    tolerance_names = ("tol_gap_abs", "tol_gap_rel", "tol_feas") if solver == "CLARABEL" else ("eps_abs", "eps_rel")
    cp.Problem(cp.Minimize(cost), [values[upper] >= values[lower]]).solve(
        solver, **dict.fromkeys(tolerance_names, float(sys.argv[5]))
    )
    prices = np.exp(values.value + means.mean())[combination_indices]
    pd.DataFrame({"stone": table.stone, "list_price": prices}).to_csv(sys.argv[3], index=False)
