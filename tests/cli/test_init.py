"""`poh init` writes a model that runs as it stands."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pytest

HEADERS = [
    "weight", "fit", "table", "i", "j", "id", "row", "score", "Score", "value", "result", "Median salary", " padded ",
    "yrs.service", "a`b", "f_*", "50%", "2024", 'say "hi"', "x#y", "größe", "价格", "two\nlines", "\x1b[2J", "", "by_x",
    "x", "x", "linear", "latent", "free", "-> y", "sum", "log", "hard", "predicted",
]  # fmt: skip


def write_csv(columns, path="d.csv"):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[name for name, _ in columns], *zip(*(cells for _, cells in columns), strict=True)])


def extract_statements(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def test_shapes_hold_with_the_other_columns_fixed(poh):
    rng = np.random.default_rng(0)
    area, age, noise, distance = rng.normal(size=(4, 400))
    rooms = area + rng.normal(0, 0.5, 400)  # correlates positively with the price, but lowers it at a fixed area
    state, zone, male = rng.integers(3, size=400), rng.integers(3, size=400), rng.integers(2, size=400)
    price = 300 + 20 * area - 6 * rooms - 9 * age + 6 * state + 3 * zone + 9 * male + rng.normal(size=400)
    price += 4 * (distance + 0.7) ** 2
    numbers = {"area": area, "rooms": rooms, "age": age, "noise": noise, "distance": distance, "male": male}
    texts = [("state", np.array(["Poor", "Fair", "Good"])[state]), ("zone", np.array(["c", "a", "b"])[zone])]
    write_csv([("id", range(400)), ("Sale price", price), *numbers.items(), *texts])
    assert poh("init", "d.csv", "-o", "d.poh").err.count("left out") == 0
    assert extract_statements(Path("d.poh").read_text()) == [
        'table "d.csv" id id',
        "fit score to `Sale price`",
        'order state: "Poor" < "Fair" < "Good"',
        "predict score = additive(area, rooms, age, noise, distance, male, state, zone)",
        "shape score increasing area, state",
        "shape score decreasing rooms, age",
        "evaluate score by mae, tau",
    ]
    assert "fit score to area" in poh("init", "d.csv", "--fit", "AREA").out
    assert poh("evaluate", "d.poh", "--json").json["metrics"]["score"]["tau"]["mean"] > 0.9


def test_skewed_labels_are_fitted_as_log_and_long_lists_wrap(poh):
    features = np.random.default_rng(0).normal(size=(30, 100))
    write_csv([("price", np.exp(features[0])), *((f"feature {k}", cells) for k, cells in enumerate(features))])
    assert poh("init", "d.csv", "-o", "d.poh").status == 0
    text = Path("d.poh").read_text()
    assert "to price as log" in text and all(f"`feature {k}`" in text for k in range(30))
    assert max(map(len, text.splitlines())) <= 120 and poh("solve", "d.poh").status == 0


@pytest.mark.parametrize("classes", [("no", "yes"), ("0", "1")])
def test_two_classes_get_a_shape_on_one_probability(poh, classes):
    rng = np.random.default_rng(0)
    debt, noise = rng.normal(size=(2, 300))
    write_csv([("debt", debt), ("churn", np.where(debt + noise > 0, classes[1], classes[0])), ("age", rng.random(300))])
    assert poh("init", "d.csv", "-o", "d.poh").status == 0
    assert f'shape predicted["{classes[1]}"] increasing debt' in extract_statements(Path("d.poh").read_text())
    assert poh("evaluate", "d.poh", "--json").json["metrics"]["predicted"]["error"]["mean"] < 0.33


def test_named_rows_without_a_label_get_an_index(poh):
    rng = np.random.default_rng(0)
    parks, schools, crime = rng.random((3, 40))
    names = [f"town {k}" for k in range(40)]
    write_csv([("town", names), ("parks", parks), ("schools", schools), ("crime", crime), ("region", ["N", "S"] * 20)])
    assert "column `region` is left out" in poh("init", "d.csv", "-o", "d.poh").err
    scores = poh("solve", "d.poh").numbers("score")
    rank_sum = sum(values.argsort().argsort() for values in (parks, schools, -crime))
    assert np.corrcoef(scores, rank_sum)[0, 1] > 0.99 and len(set(np.round(scores, 4))) > 25
    assert "additive(" in poh("init", "d.csv", "--fit", "crime").out
    assert "fit score to 0" in poh("init", "t.csv", "--index").out
    assert poh("init", "t.csv", "--index", "--fit", "salary").status == 2


GAME_FORMATS = {
    "goals": lambda a, b, x, y: {"home_team": a, "away_team": b, "away_goals": y, "home_goals": x},
    "away first": lambda a, b, x, y: {"Away": b, "Home": a, "Away Score": y, "Home Score": x},
    "abbreviated": lambda a, b, x, y: {"HomeTeam": a, "AwayTeam": b, "FTHG": x, "FTAG": y},
    "numbered": lambda a, b, x, y: {"team1": a, "team2": b, "score1": x, "score2": y},
    "opponent": lambda a, b, x, y: {"team": a, "opponent": b, "points": x, "opponent_points": y},
    "side": lambda a, b, x, y: {"m_a": a, "m_b": b, "winner": np.select([x > y, x < y], ["m_a", "m_b"], "tie")},
    "name": lambda a, b, x, y: {"p": a, "q": b, "winner": np.select([x > y, x < y], [a, b], "draw")},
    "chess": lambda a, b, x, y: {"white": a, "black": b, "result": np.select([x > y, x < y], ["1-0", "0-1"], "½-½")},
    "fraction": lambda a, b, x, y: {"first": a, "second": b, "result": (np.sign(x - y) + 1) / 2},
    "away win": lambda a, b, x, y: {"home": a, "away": b, "away_win": (y > x).astype(int)},
    "winner": lambda a, b, x, y: {"loser": np.where(x > y, b, a), "winner": np.where(x > y, a, b)},
}  # fmt: skip


@pytest.mark.parametrize("prefix", ["t", ""])
@pytest.mark.parametrize("format_name", GAME_FORMATS)
def test_match_results_get_a_comparison(poh, format_name, prefix):
    rng = np.random.default_rng(0)
    first = rng.integers(4, size=300)
    second = (first + rng.integers(1, 4, 300)) % 4
    ids = np.array([f"{prefix or 10}{k}" for k in range(4)])
    columns = GAME_FORMATS[format_name](ids[first], ids[second], rng.poisson(1 + first), rng.poisson(1 + second))
    write_csv([*columns.items(), ("attendance", rng.random(300))])
    generated = poh("init", "d.csv", "-o", "d.poh")
    assert generated.status == 0, generated.err
    if format_name == "name" and not prefix:  # neither the names nor the values mark `p` and `q` as competitors
        assert "as comparison" not in Path("d.poh").read_text()
        return
    assert "column `attendance` is left out" in generated.err
    rows = sorted(poh("solve", "d.poh").rows, key=lambda row: float(row["strength"]))
    assert [next(iter(row.values())) for row in rows] == list(ids)


def test_routes_are_not_games(poh):
    cities = np.array(["Oslo", "Rome", "Lima"])
    write_csv([("origin", cities[np.arange(30) % 3]), ("to", cities[np.arange(1, 31) % 3]), ("price", range(5, 35))])
    assert "additive(origin, to)" in poh("init", "d.csv").out


@pytest.mark.parametrize("seed", range(25))
def test_whatever_the_headers_and_cells(poh, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 2, 5, 60, 60])
    trend = np.sort(rng.normal(size=rows))
    makers = [
        lambda: trend + rng.normal(0, 0.3, rows),
        lambda: np.where(rng.random(rows) < 0.3, "", (-trend).round(1).astype(str)),
        lambda: np.array(['a "b"', "c#d", "“e”"])[np.digitize(trend, [-0.5, 0.5])],
        lambda: np.datetime64("2020-01-01") + np.arange(rows),
        lambda: [f"r{k}" for k in range(rows)],
        lambda: ["?", *range(rows - 1)],
        lambda: [7] * rows,
        lambda: [""] * rows,
    ]
    names = rng.choice(HEADERS, rng.integers(1, 8), replace=False)
    write_csv([("amount", makers[seed % 2 * (rows > 5)]()), *((name, rng.choice(makers)()) for name in names)])
    generated = poh("init", "d.csv", "-o", "d.poh")
    assert generated.status == 0, generated.err
    print(Path("d.poh").read_text())
    assert len(poh("solve", "d.poh").rows) == rows


def test_a_table_of_texts_gets_a_class(poh):
    write_csv([("name", list("abcdef")), ("colour", list("rrgggr")), ("kind", ["x", "x", "y", "y", "", ""])])
    assert poh("init", "d.csv", "-o", "d.poh").status == 0
    assert [row["predicted"] for row in poh("solve", "d.poh").rows] == list("xxyyyx")


def test_question_marks_are_labels_to_predict(poh):
    write_csv([("size", [2, 4, 6, 8, 10, 12]), ("price", [10, 20, 30, 40, "?", 60])])
    assert poh("init", "d.csv", "-o", "d.poh").status == 0
    assert poh("solve", "d.poh").numbers("score")[4] == pytest.approx(50, abs=0.1)


def test_the_path_is_relative_to_the_model(poh):
    Path("models").mkdir()
    assert poh("init", "t.csv", "-o", "models/new.poh").status == 0
    assert 'table "../t.csv" id name' in Path("models/new.poh").read_text()
    assert poh("check", "models/new.poh").status == 0


def test_nothing_to_fit(poh):
    write_csv([("note", ["same", "same"])])
    result = poh("init", "d.csv", "-o", "d.poh")
    assert result.status == 1 and "nothing to fit" in result.err and not Path("d.poh").exists()
    assert 'did you mean "salary"' in poh("init", "t.csv", "--fit", "salry").err


def save_workbook(sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save("d.xlsx")


def test_header_under_grouped_headings(poh):
    headings = [
        ["League table"],
        ["School", "Result", None, "Place", None, "Teaching"],
        [None, None, "KIND", "RANK", "REGION", "SCORE"],
        ["school", "overall score", "kind", "local rank", "region", "teaching score"],
    ]
    rows = [[f"s{k}", 90 - 2 * k, "ab"[k % 2], k % 7, "xyz"[k % 3], 80 - k] for k in range(20)]
    save_workbook({"Notes": [["Read this first"]], "Data": headings + rows})
    assert poh("init", "d.xlsx", "-o", "d.poh").status == 0
    assert extract_statements(Path("d.poh").read_text())[:2] == [
        'table "d.xlsx" id school',
        "fit score to `overall score`",
    ]
    assert [row["school"] for row in poh("solve", "d.poh").rows] == [row[0] for row in rows]


def test_two_sheets_need_the_sheet_option(poh):
    rows = [["name", "pay"], ["a", 1], ["b", 2]]
    save_workbook({"2024": rows, "2025": [*rows, ["c", 3]]})
    result = poh("init", "d.xlsx")
    assert result.status == 1 and '--sheet "2024"' in result.err
    assert poh("init", "d.xlsx", "--sheet", "2025", "-o", "d.poh").status == 0
    assert len(poh("solve", "d.poh").rows) == 3


def test_reading_options_are_applied_and_written(poh):
    text = "x:y:z\nname:day:pay\nŁódź:01/02/2020:1.500\nb:03/02/2020:gap\nc:05/02/2020:3.500\n"
    Path("d.csv").write_bytes(text.encode("iso-8859-2"))
    options = {
        "header": 2,
        "encoding": "iso-8859-2",
        "separator": ":",
        "decimal": ",",
        "dates": "dmy",
        "missing": "gap",
    }
    result = poh("init", "d.csv", "-o", "d.poh", *(f"--{name}={value}" for name, value in options.items()))
    assert result.status == 0, result.err
    solution = poh("solve", "d.poh")
    assert solution.rows[0]["name"] == "Łódź"
    assert solution.numbers("score") == pytest.approx([1500, 2500, 3500], rel=0.1)  # the predictor shrinks them


def test_tab_separator_option(poh):
    Path("d.csv").write_text("name\tpay\na\t1\nb\t2\n")
    assert 'separator "\\t"' in poh("init", "d.csv", "--separator", "\\t").out
    assert poh("init", "d.csv", "--separator", "ab").status == 2


def test_stray_cells_in_the_likely_target_stop_init(poh):
    prices = [*range(10, 20), "2o", "3O", "4l"]
    write_csv([("name", [f"p{k}" for k in range(13)]), ("price", prices), ("note", [1, 2] + [""] * 11)])
    result = poh("init", "d.csv")
    assert result.status == 1 and "--missing" in result.err
    assert '"2o" (line 12), "3O" (line 13), "4l" (line 14)' in result.err


def test_excluded_columns_are_reported(poh):
    write_csv([("price", range(10, 16)), ("area", [5, 6, "7o", 8, 9, 10]), ("spare", [""] * 6)])
    result = poh("init", "d.csv", "-o", "d.poh")
    assert result.status == 0
    assert 'column `area` is left out: "7o"' in result.err
    assert "column `spare` is left out: all its cells are empty" in result.err


@pytest.mark.parametrize("labels", [["Oslo", "Rome", "Lima"], ["S", "M"]])
def test_unordered_text_gets_no_order_or_rule(poh, labels):
    codes = np.arange(60) % len(labels)
    write_csv([("group", np.array(labels)[codes]), ("price", 100 * codes + np.arange(60))])
    text = poh("init", "d.csv").out
    assert "order group" not in text and "shape" not in text and "additive(group)" in text
