"""`poh sensitivity`, against independent cold solves."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import pohlang
from pohlang.cli.session import run_command

ROW_COUNT = 40
INDEX_MODEL = """
param first = 1
param second = 0.05
fit t to 0
rule by_a: a>(i,j) -> t>(i,j) weight first margin 1
rule by_b: b>(i,j) -> t>(i,j) weight second margin 1
"""


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 2)), columns=["a", "b"])


def test_intervals_match_cold_solves(table):
    model, quantiles = pohlang.parse(INDEX_MODEL), np.linspace(-1, 1, 15)[1::2]

    def compute_ranks(first=1.0, second=0.5):
        values = model.compile(table, params={"first": first, "second": second}).solve().values["t"]
        return rankdata(-values, method="min")

    draws = [compute_ranks(2.0**first, 0.5 * 2.0**second) for first in quantiles for second in quantiles]
    expected_lower, expected_upper = np.quantile(draws, [0.05, 0.95], axis=0, method="nearest")
    result = model.sensitivity(table, params={"second": 0.5}).table
    np.testing.assert_array_equal(result["t_rank"], compute_ranks())
    assert (expected_upper - expected_lower).mean() > 4
    assert abs(result["t_rank_lower90"].to_numpy() - expected_lower).mean() < 0.7
    assert abs(result["t_rank_upper90"].to_numpy() - expected_upper).mean() < 0.7


def test_result_does_not_depend_on_the_thread_count(table):
    first, second = (pohlang.parse(INDEX_MODEL).sensitivity(table, draws=60, threads=count) for count in (1, 3))
    assert first.table.equals(second.table)
    assert first.summary()["targets"] == second.summary()["targets"]


def test_most_influential_weight_is_named(table):
    text = "fit t to a\nrule weak: a>(i,j) -> t<(i,j) weight 0.001\nrule strong: b>(i,j) -> t>(i,j) weight 0.5\n"
    assert pohlang.parse(text).sensitivity(table, draws=25).summary()["targets"]["t"]["most_influential"] == "strong"


def test_several_fits_are_varied(table):
    summary = pohlang.parse("fit t to a weight 2\nfit t to b\n").sensitivity(table, draws=25).summary()
    assert summary["weights"] == {"fit t to a": 2, "fit t to b": 1}
    assert summary["targets"]["t"]["max_width"] > 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (INDEX_MODEL, {"factor": 0.5}, "factor must be"),
        (INDEX_MODEL, {"factor": float("nan")}, "factor must be"),
        (INDEX_MODEL, {"draws": 1}, "draws must be"),
        ("fit t to a\n", {}, "depend on no weight"),
    ],
)
def test_invalid_request_is_an_error(text, options, message, table):
    with pytest.raises(pohlang.PohError, match=message):
        pohlang.parse(text).sensitivity(table, **options)


def test_command_writes_the_table_the_summary_and_the_report(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table.assign(name=[f"<b>{row}" for row in range(ROW_COUNT)]).to_csv("rows.csv", index=False)
    (tmp_path / "index.poh").write_text('table "rows.csv" id name\n' + INDEX_MODEL)
    arguments = ["sensitivity", "index.poh", "--draws", "10", "-o", "ranks.csv", "--report", "ranks.html", "--json"]
    assert run_command(arguments) == 0
    assert json.loads(capsys.readouterr().out)["draws"] == 10
    ranks, page = pd.read_csv("ranks.csv"), (tmp_path / "ranks.html").read_text()
    assert list(ranks) == ["name", "t_rank", "t_rank_lower90", "t_rank_upper90"]
    assert ranks["t_rank"].between(ranks["t_rank_lower90"], ranks["t_rank_upper90"]).all()
    assert "&lt;b&gt;39" in page
    assert "<b>39" not in page
