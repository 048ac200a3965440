import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rows():
    """200 rows, of which 150 are labelled. Each label depends non-monotonically on `a` and `b`."""
    rng, row_count = np.random.default_rng(0), 200
    table = pd.DataFrame(
        {
            "a": rng.normal(size=row_count),
            "b": rng.uniform(0, 5, row_count),
            "c": rng.lognormal(size=row_count),
            "city": rng.choice(["Lyon", "Oslo", "Rome"], row_count),
        }
    )
    signal = np.sin(2 * table.a) + 0.5 * table.a * table.b - np.log(table.c) + (table.city == "Oslo")
    table["y"] = signal + 0.3 * rng.normal(size=row_count)
    table["price"] = np.exp(table.y / 4)
    table["outcome"] = np.where(signal + rng.normal(size=row_count) > 0.5, "bad", "good")
    table["level"] = np.array(["low", "mid", "high"])[np.digitize(table.y, [-0.5, 1])]
    table["marks"] = np.char.add(np.where(table.y > 0, "p", "r"), np.where(table.b > 2 + table.a, "|q", ""))
    table.loc[150:, ["y", "price", "outcome", "level", "marks"]] = None
    table.loc[::19, "b"] = np.nan
    return table
