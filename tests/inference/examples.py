"""Small generated tables, and a model of each main kind on them."""

from pathlib import Path

import numpy as np

import pohlang

VERSION_1_DIRECTORY = Path(__file__).parent.parent / "serialization" / "version_1"

_TABLE = 'table "people.csv" id person\norder grade: "low" < "mid" < "high"\n'
_RATED = 'pairs rated = "rated.csv" (person, film of films) value stars\n'
_KNOWS = 'pairs knows = "knows.csv" (person, friend)\n'

MODELS = {
    "free": _TABLE + _KNOWS + """
param pull = 1
let effort = log(hours)
edges near = nearest 4 by age, effort, town
edges local = same town + within 0.5 by age per grade
fit wage to pay as log
smooth wage over near kernel normalized
smooth wage over local, knows weight 0.05
near(i,j) & effort>(i,j) -> wage>(i,j) weight pull margin 0.01
rule seniority: town=(i,j) & grade>(i,j) -> wage>=(i,j) hard
bound wage at most 60 where age < 40
""",
    "linear": _TABLE + """
fit wage to pay
predict wage = linear(age, hours, town, grade, joined)
fit job to role as class
predict job = linear(age, hours) + free
age>(i,j) -> job["lead"]>(i,j) weight 0.3 squared
fit able to skills as tags
predict able = linear(age, town)
""",
    "networks": _TABLE + _KNOWS + """
fit wage to pay
predict wage = mlp(age, hours) hidden 4
fit job to role as class
predict job = gcn(age, town) over knows hidden 4
""",
    "latent": _TABLE + _RATED + _KNOWS + """
factor rated by lfl rank 2 penalty 1 side age, rated.evening
factor knows by socdim rank 2
fit job to role as class
predict job = latent(rated)
fit wage to pay
predict wage = linear(latent(knows), hours) + free
edges alike = nearest 3 by latent(knows) + members of rated
smooth wage over alike
""",
    "squares": _TABLE + _RATED + _KNOWS + """
factor rated by mf rank 2 penalty 1 side town
factor knows by smf rank 2 penalty 0.1
fit wage to pay
predict wage = linear(latent(rated), latent(knows))
""",
    "pairs": _RATED + "factor rated by lfl rank 2 penalty 1 side rated.evening\n",
}  # fmt: skip


def generate_people(row_count, prefix, seed):
    rng = np.random.default_rng(seed)
    age, hours, grade = (
        rng.integers(20, 60, row_count),
        rng.integers(10, 45, row_count),
        rng.integers(3, size=row_count),
    )
    return {
        "person": [f"{prefix}{row}" for row in range(row_count)],
        "age": age.tolist(),
        "hours": hours.tolist(),
        "town": rng.choice(["Lyon", "Oslo", "Pune"], row_count).tolist(),
        "grade": [("low", "mid", "high")[level] for level in grade],
        "joined": [f"2024-03-{day:02}" for day in rng.integers(1, 29, row_count)],
        "pay": np.round(age / 2 + hours / 2 + 5 * grade + rng.normal(0, 3, row_count), 1).tolist(),
        "role": np.where(
            age + rng.normal(0, 5, row_count) > 45, "lead", np.where(hours > 25, "staff", "temp")
        ).tolist(),
        "skills": ["|".join(["law"] * int(years > 35) + ["art"] * int(rng.random() < 0.4)) or "-" for years in age],
    }


def generate_listings(table, friends, seed):
    """Six films and three friends for each person. People over 40 prefer the even-numbered films."""
    rng, ids = np.random.default_rng(seed), table["person"]
    films = np.concatenate([rng.choice(10, 6, replace=False) for _ in ids])
    is_liked = (np.repeat(table["age"], 6) > 40) == (films % 2 == 0)
    rated = {
        "person": np.repeat(ids, 6).tolist(),
        "film": [f"f{film}" for film in films],
        "stars": (1 + is_liked + rng.integers(2, size=len(films))).tolist(),
        "evening": rng.integers(2, size=len(films)).tolist(),
    }
    chosen_friends = [
        friend for person in ids for friend in rng.permutation([f for f in friends if f != person])[:3].tolist()
    ]
    listers = np.repeat(ids, 3).tolist()
    knows = {"person": listers[::2] + chosen_friends[1::2], "friend": chosen_friends[::2] + listers[1::2]}
    return {"rated": rated, "knows": knows}


TRAINING, QUERY = generate_people(40, "old", 0), generate_people(5, "new", 1)
TRAINING_LISTINGS, QUERY_LISTINGS = (
    generate_listings(TRAINING, TRAINING["person"], 2),
    generate_listings(QUERY, TRAINING["person"], 3),
)


def select_listings(text, data):
    return {name: frame for name, frame in data.items() if f"pairs {name} " in text}


def solve_model(text, table=TRAINING, **options):
    frame = table if "table " in text or "pairs " not in text else None
    return pohlang.parse(text).compile(frame, data=select_listings(text, TRAINING_LISTINGS), **options).solve()


def assert_tables_close(actual, expected, tolerance):
    """Both tables are dicts of columns."""
    assert list(actual) == list(expected)
    for name, cells in expected.items():
        if not any(isinstance(cell, float) for cell in cells):
            assert actual[name] == cells, name
        else:
            np.testing.assert_allclose(np.array(actual[name], float), np.array(cells, float), tolerance, tolerance)


def drop_columns(table, *names):
    return {name: cells for name, cells in table.items() if name not in names}


def select_rows(table, rows):
    return {name: [cells[row] for row in rows] for name, cells in table.items()}
