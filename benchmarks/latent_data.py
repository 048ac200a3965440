"""Generated ratings and graphs of any size, as Parquet files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COMMUNITY_COUNT = 20


def _sample_skewed(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Return `count` draws from `range(size)` with log-normal weights."""
    return np.searchsorted(_sample_cumulative_weights(rng, size), rng.random(count)).astype(np.int32)


def _sample_cumulative_weights(rng: np.random.Generator, size: int) -> np.ndarray:
    totals = np.cumsum(rng.lognormal(0, 1, size))
    return totals / totals[-1]


def generate_ratings(directory: Path, count: int) -> Path:
    """Write rank-8 ratings from 1 to 5: on average 100 per user and 1,000 per item."""
    path = directory / f"ratings_{count}.parquet"
    if not path.exists():
        rng, user_count, item_count = np.random.default_rng(0), count // 100, count // 1_000
        user, item = _sample_skewed(rng, user_count, count), _sample_skewed(rng, item_count, count)
        preferences = (
            rng.normal(3.3, 0.7, count) + rng.normal(0, 0.4, user_count)[user] + rng.normal(0, 0.4, item_count)[item]
        )
        for _ in range(8):
            preferences += 0.25 * rng.normal(size=user_count)[user] * rng.normal(size=item_count)[item]
        stars = np.clip(np.rint(preferences), 1, 5).astype(np.int8)
        pq.write_table(pa.table({"user": user, "item": item, "stars": stars}), path)
    return path


def generate_graph(directory: Path, row_count: int) -> tuple[Path, Path]:
    """Write rows and links. A row has ten links on average, 80% of them within its community.

    One row in 20 is labeled, with the parity of its community's index.
    """
    paths = directory / f"rows_{row_count}.parquet", directory / f"links_{row_count}.parquet"
    if not paths[1].exists():
        rng, count = np.random.default_rng(0), 5 * row_count
        source, target = _sample_skewed(rng, row_count, count), rng.integers(row_count, size=count)
        is_within_community = rng.random(count) < 0.8
        target = np.where(is_within_community, target - target % COMMUNITY_COUNT + source % COMMUNITY_COUNT, target)
        row_ids = rng.permutation(row_count)  # so that neither a row's id nor its position reveals its community
        parity = np.argsort(row_ids) % COMMUNITY_COUNT % 2
        labels = pa.array(parity, mask=rng.random(row_count) > 0.05)
        pq.write_table(pa.table({"id": np.arange(row_count), "label": labels, "parity": parity}), paths[0])
        pq.write_table(pa.table({"source": row_ids[source], "target": row_ids[target]}), paths[1])
    return paths
