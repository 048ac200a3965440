"""Write the generated tables of films.poh. No real person or film is behind them."""

import csv
from pathlib import Path

import numpy as np

VIEWER_COUNT, FILM_COUNT, COLD_START_VIEWER_COUNT = 300, 80, 5


def write_csv(name, header, rows):
    with Path(__file__).with_name(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main():
    rng = np.random.default_rng(0)
    age = rng.integers(16, 80, VIEWER_COUNT)
    viewer_factors, film_factors = rng.normal(size=(VIEWER_COUNT, 3)), rng.normal(size=(FILM_COUNT, 3))
    viewer_factors[:, 0] = 0.6 * viewer_factors[:, 0] + 0.8 * (age - age.mean()) / age.std()
    affinity = (
        0.55 * viewer_factors @ film_factors.T + rng.normal(0, 0.3, (VIEWER_COUNT, 1)) + rng.normal(0, 0.4, FILM_COUNT)
    )
    stars = np.clip(np.rint(3.2 + affinity + rng.normal(0, 0.45, affinity.shape)), 1, 5).astype(int)
    subscriber = np.where(viewer_factors[:, 1] + rng.normal(0, 0.2, VIEWER_COUNT) > 0, "yes", "no")
    subscriber[rng.random(VIEWER_COUNT) > 1 / 3] = ""
    is_listed, is_query = rng.random(stars.shape) < 0.25, rng.random(stars.shape) < 0.01
    is_query[-COLD_START_VIEWER_COUNT:] = True  # cold-start viewers have no known rating
    viewers = [(f"v{i + 1}", age[i], subscriber[i]) for i in range(VIEWER_COUNT)]
    ratings = [(f"v{i + 1}", f"f{j + 1}", "" if is_query[i, j] else stars[i, j]) for i, j in np.argwhere(is_listed)]
    write_csv("generated_viewers.csv", ("viewer", "age", "subscriber"), viewers)
    write_csv("generated_ratings.csv", ("viewer", "film", "stars"), ratings)


if __name__ == "__main__":
    main()
