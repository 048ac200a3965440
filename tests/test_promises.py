"""Random models keep their hard rules and bounds in the files that `poh solve` and `poh predict` write.

Every check lists all pairs of rows, and reads only the input file, the output file and the JSON summary.
"""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pytest

import pohlang
from pohlang.cli.session import run_command

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

ROW_COUNT, NEW_ROW_COUNT = 40, 120
ROUNDING = 1e-9  # allowed only where a margin, a slope or a sum needs arithmetic
FITS = {
    "number": "fit t to y",
    "absolute": "fit t to y loss absolute",
    "log": "fit t to y as log",
    "two classes": "fit t to flag as class",
    "three classes": "fit t to level as class loss squared",
    "tags": "fit t to marks as tags",
}
OUTPUT_NAMES = {"two classes": ["yes"], "three classes": ["high", "mid"], "tags": ["p", "q"]}
PREDICTORS = {
    "free": "",
    "smooth": "edges near = nearest 4 by a, noise\nsmooth t over near",
    "linear": "predict t = linear(a, noise) + free",
    "latent": 'pairs r = "ratings.csv" (id, item of items) value stars\nfactor r by mf rank 2 penalty 1\n'
    "predict t = latent(r) + free",
    "additive": "predict t = additive(a, b, noise) + free",
}


def subtract_pairwise(values):
    return np.subtract.outer(np.asarray(values, float), np.asarray(values, float))


# Each body implies that i's `a` is at least j's, so that no two rules can contradict each other.
BODIES = {
    "a>(i,j)": lambda rows: subtract_pairwise(rows.a) > 0,
    "g=(i,j) & a>(i,j)": lambda rows: (subtract_pairwise(rows.g) == 0) & (subtract_pairwise(rows.a) > 0),
    "a>(i,j) & b>=(i,j)": lambda rows: (subtract_pairwise(rows.a) > 0) & (subtract_pairwise(rows.b) >= 0),
    "a>(i,j) by 2": lambda rows: subtract_pairwise(rows.a) > 2,
    "a(i) > 4 & a(j) < 3": lambda rows: np.outer(rows.a > 4, rows.a < 3),
}
SLOPE_BODIES = ("a>(i,j)", "g=(i,j) & a>(i,j)")


@dataclass(frozen=True)
class RuleCase:
    body: str
    output_name: str | None
    sign: int
    margin: float
    slope: float
    is_hard: bool

    def format_statement(self):
        target = f't["{self.output_name}"]' if self.output_name else "t"
        gap = f"margin {self.margin}" if self.margin else f"slope {self.slope}" if self.slope else ""
        strength = "hard" if self.is_hard else "weight 0.05"
        return f"{self.body} -> {target}{'>=' if self.sign > 0 else '<='}(i,j) {gap} {strength}"

    def count_pairs(self, rows, written, kind):
        """Return the summary's counts by brute force. A row without a written value is in no pair."""
        values = written[f"t[{self.output_name}]" if self.output_name else "t"].to_numpy(float)
        differences = self.sign * subtract_pairwise(np.log(values) if kind == "log" else values)
        is_pair = BODIES[self.body](rows) & ~np.isnan(differences)
        required = (self.margin + self.slope * subtract_pairwise(rows.a))[is_pair]
        differences = differences[is_pair]
        is_broken = differences < required - ROUNDING * bool(self.margin or self.slope)
        is_tied = (differences == 0) & ~is_broken
        masks = {
            "pairs": is_pair,
            "held": ~is_broken & ~is_tied,
            "tied": is_tied,
            "broken": is_broken,
            "reversed": differences < 0,
            "short": is_broken & (differences >= 0),
        }
        return {name: int(mask.sum()) for name, mask in masks.items()}


def draw_rows(rng, row_count, id_prefix):
    a, b = rng.integers(8, size=(2, row_count))
    signal = 0.2 * a + rng.normal(size=row_count)
    rows = pd.DataFrame(
        {
            "id": [f"{id_prefix}{index}" for index in range(row_count)],
            "a": a,
            "b": np.where(rng.random(row_count) < 0.1, np.nan, b),
            "g": rng.integers(3, size=row_count),
            "noise": rng.normal(size=row_count),
            "floor": rng.uniform(1, 7, row_count).round(2),
            "y": (10 * np.exp(0.3 * signal)).round(2),
            "flag": np.where(signal > 0.7, "yes", "no"),
            "level": np.array(["low", "mid", "high"])[np.digitize(signal, np.quantile(signal, [0.4, 0.7]))],
            "marks": rng.choice(["-", "p", "q", "p|q"], row_count),
        }
    )
    rows.loc[rng.random(row_count) < 0.25, ["y", "flag", "level", "marks"]] = None
    return rows


def draw_ratings(rng, ids):
    ratings = pd.DataFrame(product(ids, "uvwxyz"), columns=["id", "item"])
    return ratings.assign(stars=rng.integers(1, 6, len(ratings)))


def draw_rules(rng, kind):
    """Return two hard rules and a soft one. The margins are small enough for the bounds and for probabilities."""
    rules, hard_sign = [], int(rng.choice([1, -1]))
    for is_hard in (True, True, False):
        body, gap_kind = str(rng.choice(list(BODIES))), rng.choice(["none", "none", "margin", "slope"])
        output_name = str(rng.choice(OUTPUT_NAMES[kind])) if kind in OUTPUT_NAMES else None
        margin, slope = 0.02 * (gap_kind == "margin"), 0.01 * (gap_kind == "slope" and body in SLOPE_BODIES)
        rules.append(RuleCase(body, output_name, hard_sign if is_hard else -hard_sign, margin, slope, is_hard))
    return rules


def check_row_bounds(rows, written):
    values = written["t"]
    assert not (values < rows.floor).any() and not (values[rows.g == 1] > 13).any()


def check_probabilities(written, kind):
    probabilities = written.filter(regex=r"^t\[\w+\]$").dropna()
    assert ((probabilities >= 0) & (probabilities <= 1)).all(axis=None)
    if kind != "tags":
        assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("kind", FITS)
def test_written_files_keep_hard_rules_and_bounds(kind, predictor, seed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng([seed, list(FITS).index(kind), list(PREDICTORS).index(predictor)])
    rows, new_rows, rules = draw_rows(rng, ROW_COUNT, "r"), draw_rows(rng, NEW_ROW_COUNT, "n"), draw_rules(rng, kind)
    is_numeric, budget = kind not in OUTPUT_NAMES, round(11.5 * rows.g.value_counts().max())
    statements = ['table "rows.csv" id id', FITS[kind], PREDICTORS[predictor], *map(RuleCase.format_statement, rules)]
    if is_numeric:
        statements += [
            "bound t at least floor",
            "bound t at most 13 where g = 1",
            f"bound sum(t) at most {budget} per g",
        ]
    (tmp_path / "model.poh").write_text("\n".join(statements))
    rows.to_csv("rows.csv", index=False)
    new_rows.to_csv("new.csv", index=False)
    draw_ratings(rng, rows.id).to_csv("ratings.csv", index=False)
    draw_ratings(rng, new_rows.id).to_csv("new_ratings.csv", index=False)

    status = run_command(["solve", "model.poh", "-o", "out.csv", "--save", "fit.pohfit", "--json"])
    output = capsys.readouterr()
    assert status == 0, output.err
    summary, written = json.loads(output.out), pd.read_csv("out.csv")
    for rule, reported in zip(rules, summary["rules"], strict=True):
        expected = rule.count_pairs(rows, written, kind)
        assert {name: reported[name] for name in expected} == expected
        assert not (rule.is_hard and expected["broken"])
    if is_numeric:
        check_row_bounds(rows, written)
        totals = written["t"].groupby(rows.g).sum().to_numpy()
        assert (totals <= budget * (1 + ROUNDING)).all()
        assert [group["value"] for group in summary["bounds"][2]["groups"]] == pytest.approx(totals)
        at_limit = [
            written["t"] - rows.floor,
            (written["t"] - 13)[rows.g == 1],
            (totals - budget) / rows.groupby("g").size(),
        ]
        assert [bound["binding"] for bound in summary["bounds"]] == [(abs(gap) < 1e-5).sum() for gap in at_limit]
    else:
        check_probabilities(written, kind)

    options = ["--labels", "use" if seed % 2 else "ignore"]
    options += ["--data", "r=new_ratings.csv"] if predictor == "latent" else []
    status = run_command(["predict", "fit.pohfit", "new.csv", "-o", "predicted.csv", *options])
    assert status in (0, 3), capsys.readouterr().err
    predicted = pd.read_csv("predicted.csv")
    is_infeasible = predicted["t"].isna()
    assert (status == 3) == is_infeasible.any() and is_infeasible.mean() < 0.9
    assert status == 0 or predicted["t_infeasible"].eq(True).equals(is_infeasible)
    all_rows, all_written = (pd.concat(parts, ignore_index=True) for parts in ((rows, new_rows), (written, predicted)))
    for rule in rules:
        assert not (rule.is_hard and rule.count_pairs(all_rows, all_written, kind)["broken"])
    if is_numeric:
        check_row_bounds(new_rows, predicted)
    else:
        check_probabilities(predicted, kind)


@pytest.mark.parametrize("step", [1, -1])
def test_prediction_respects_the_larger_of_two_values_with_one_logarithm(step, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    floors = [1e6, np.nextafter(1e6, np.inf)][::step]
    assert np.log(floors[0]) == np.log(floors[1])
    rows = pd.DataFrame({"a": [0, 0, 1, 1], "y": [10, 20, 30, 40], "floor": [1, 1, *floors]})
    rows.to_csv("rows.csv", index=False)
    pd.DataFrame({"a": [2], "floor": [1]}).to_csv("new.csv", index=False)
    model = 'table "rows.csv"\nfit t to y as log\na>(i,j) -> t>=(i,j) hard\nbound t at least floor'
    (tmp_path / "model.poh").write_text(model)
    assert run_command(["solve", "model.poh", "-o", "out.csv", "--save", "fit.pohfit"]) == 0
    assert run_command(["predict", "fit.pohfit", "new.csv", "-o", "predicted.csv"]) == 0
    written, predicted = (pd.read_csv(name).t for name in ("out.csv", "predicted.csv"))
    assert predicted[0] >= written.max() == max(floors)


def test_crossing_margins_do_not_override_a_rule_without_margin(tmp_path, monkeypatch):
    """The new row's limits are 0.1 + 0.2 from both rules and just under 0.5 - 0.2, which cross by a rounding error."""
    monkeypatch.chdir(tmp_path)
    values = [0.1, 0.1 + 0.2, 0.5 - 1e-15]
    pd.DataFrame({"a": [0, None, 2], "b": [None, 0, None], "y": values}).to_csv("rows.csv", index=False)
    pd.DataFrame({"a": [1], "b": [1], "y": [None]}).to_csv("new.csv", index=False)
    rules = "b>(i,j) -> t>=(i,j) hard\na>(i,j) -> t>(i,j) margin 0.2 hard"
    (tmp_path / "model.poh").write_text(f'table "rows.csv"\nfit t to y\n{rules}')
    assert run_command(["solve", "model.poh", "-o", "out.csv", "--save", "fit.pohfit"]) == 0
    assert run_command(["predict", "fit.pohfit", "new.csv", "-o", "predicted.csv"]) == 0
    written, predicted = (pd.read_csv(name).t for name in ("out.csv", "predicted.csv"))
    assert predicted[0] >= written[1]


@pytest.mark.parametrize(("column", "head"), [("level", 't["mid"]>=(i,j)'), ("flag", 't["yes"]>(i,j) margin 0.1')])
def test_check_refuses_a_hard_rule_that_logistic_loss_cannot_keep(column, head):
    model = pohlang.parse(f"fit t to {column} as class loss logistic\na>(i,j) -> {head} hard")
    with pytest.raises(pohlang.ModelError, match="logistic loss"):
        model.check(draw_rows(np.random.default_rng(0), ROW_COUNT, "r"))
