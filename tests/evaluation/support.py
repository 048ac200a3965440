import numpy as np

import pohlang


def make_frame(row_count=120, seed=0, fold_count=4):
    """Return a frame whose label depends on x1, x2 and the city, as a number, a class and tags."""
    rng = np.random.default_rng(seed)
    x1, x2, noise = rng.normal(size=(3, row_count))
    city = rng.integers(6, size=row_count)
    y = np.exp(0.3 * (x1 + x2 / 2 + city / 3 + noise / 2))
    return {
        "id": [f"r{row}" for row in range(row_count)],
        "x1": x1,
        "x2": x2,
        "area": rng.uniform(1, 2, row_count),
        "city": [f"c{code}" for code in city],
        "fold": np.arange(row_count) % fold_count + 1,
        **make_labels(y),
    }


def make_labels(y):
    return {
        "y": y,
        "kind": np.array(["low", "mid", "top"])[np.digitize(y, [1.1, 1.5])].tolist(),
        "marks": np.array(["-", "a", "a|b", "b"])[np.digitize(y, [1.0, 1.3, 1.6])].tolist(),
    }


def make_ratings(frame, seed=0, item_count=15):
    """Each row rates about half of the items, by its x1."""
    rng = np.random.default_rng(seed)
    rows, columns = np.nonzero(rng.random((len(frame["id"]), item_count)) < 0.5)
    preference = frame["x1"][rows] * rng.normal(size=item_count)[columns] + rng.normal(0, 0.3, len(rows))
    return {
        "id": [frame["id"][row] for row in rows],
        "item": [f"i{get_prediction_column}" for get_prediction_column in columns],
        "stars": 1.0 + np.digitize(preference, [-0.5, 0.5]),
        "fold": rng.integers(1, 4, len(rows)),
    }


def evaluate_model(text, frame=None, **options):
    return pohlang.parse(text).evaluate(frame, **options)


def tune_model(text, frame=None, **options):
    return pohlang.parse(text).tune(frame, **options)


def get_prediction_column(result, name, subject="t"):
    return np.array(result.predictions[subject][name].to_pylist())


def summarize_without_timings(result):
    return {key: value for key, value in result.summary().items() if key != "seconds"}
