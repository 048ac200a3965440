"""Inputs that are known to trouble tools of this kind, each with its right result."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

LINKED = 'pairs p = "p.csv" (one, other) value w\nfit s to y\nsmooth s over p'
RATED = 'pairs p = "p.csv" (who, film of films) value stars\nfactor p by mf rank 1 penalty 1'


def test_rows_that_no_label_reaches_take_the_mean_and_are_marked(solve):
    # Two labelled parts, one without labels, a hyperedge of one, and an isolated last row
    table = "name,g,y\na,1,10\nb,1,\nc,2,30\nd,2,\ne,3,\nf,3,\ng,4,\nh,,\n"
    result = solve("fit s to y\nedges e = same g\nsmooth s over e", table)
    assert result.numbers("s") == pytest.approx([10, 10, 30, 30, 20, 20, 20, 20], abs=1e-3)
    assert [row["s_unreached"] for row in result.rows] == ["false"] * 4 + ["true"] * 4
    assert "no label reaches 4 of the 8 rows" in result.err


@pytest.mark.parametrize("options", ["kernel", "kernel normalized"])
def test_a_kernel_that_underflows(solve, options):
    table = "name,x,y\n" + "".join(f"r{k},{k},{k % 2}\n" for k in range(8)) + "far,1e9,5\nfurther,1e12,\n"
    values = solve(f"fit s to y\nedges e = nearest 3 by x raw\nsmooth s over e {options}", table).numbers("s")
    assert values[-2:] == pytest.approx([5, 1], abs=1e-3)  # its own label, and the labels' mean
    assert all(0 < value < 1.5 for value in values[:-2])


def test_identical_rows_under_nearest():
    frame, model = {"x": np.ones(300), "y": np.arange(300.0)}, "fit s to y\nedges e = nearest 4 by x\nsmooth s over e"
    first, second = (pohlang.parse(model).compile(frame) for _ in range(2))
    incidence = first.incidence("e").toarray()
    assert incidence.diagonal().all() and (incidence.sum(axis=0) == 4).all()
    assert np.flatnonzero(incidence[:, 200]).tolist() == [0, 1, 2, 200]
    assert np.array_equal(first.solve().values["s"], second.solve().values["s"])


def test_a_negative_link_weight_names_its_line(solve):
    result = solve(LINKED, "name,y\na,1\nb,2\nc,3\n", p="one,other,w\na,b,1\nb,c,-2\n")
    assert result.status == 1 and result.err.startswith("p.csv:3:") and "negative" in result.err


def test_empty_cells_equal_nothing(solve):
    result = solve("fit s to y\ng=(i,j) -> s=(i,j) hard", "name,g,y\na,,1\nb,,3\nc,x,5\nd,x,7\n")
    assert result.numbers("s") == pytest.approx([1, 3, 6, 6])


def test_a_rule_that_matches_no_pair_warns_and_the_rest_solves(solve):
    result = solve("fit s to y\nname=(i,j) & x>(i,j) -> s<(i,j)\nx>(i,j) -> s>=(i,j) hard", "name,x,y\na,1,4\nb,2,2\n")
    assert result.numbers("s") == pytest.approx([3, 3])
    assert "warning: rule1: the rule matches no pair" in result.err and "`name=(i,j)`" in result.err


def test_a_repeated_id_names_both_lines(solve):
    result = solve("fit s to y", "name,y\na,1\nb,2\nc,3\nb,4\n")
    assert result.status == 1 and result.err.startswith("t.csv:5:") and "line 3" in result.err


@pytest.mark.parametrize("spelling", ["7.0", "007"])
def test_an_id_spelt_otherwise_names_its_near_match(solve, spelling):
    result = solve(LINKED, "name,y\n7,1\n8,2\n", p=f"one,other,w\n8,{spelling},1\n")
    assert result.status == 1 and f'"{spelling}"' in result.err and '"7"' in result.err


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e12, 0), (1e3, 1e12)])
def test_tiny_and_huge_labels_rank_alike(factor, offset):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 60))
    model = pohlang.parse(
        "fit s to y\nedges e = nearest 4 by x\nsmooth s over e weight 0.2\nx>(i,j) -> s>(i,j) weight 0.3"
    )
    baseline, scaled = (
        model.compile({"x": x, "y": entry}).solve().values["s"] for entry in (x + y, (x + y) * factor + offset)
    )
    assert np.array_equal(np.unique(baseline, return_inverse=True)[1], np.unique(scaled, return_inverse=True)[1])
    assert (scaled - offset) / factor == pytest.approx(baseline, abs=1e-5)


def test_a_solver_result_that_breaks_a_hard_rule_is_rejected(solve, monkeypatch):
    from pohlang.ir.order import OrderConstraint

    monkeypatch.setattr(OrderConstraint, "to_cvxpy", lambda term, values: (0.0, []))  # it will call the labels optimal
    model, table = "fit s to y\nx>(i,j) -> s>=(i,j) hard", "name,x,y\na,1,9\nb,2,1\nc,3,2\n"
    result = solve(model, table, "--solver", "cvxpy", "-o", "o.csv")
    assert result.status == 3 and not os.path.exists("o.csv")


def test_an_unseen_id_in_a_pair_to_predict(solve):
    ratings = "who,film,stars\na,f,1\na,g,2\nb,f,4\nb,g,5\na,new film,\nc,f,\nc,new film,\n"
    stars = solve(RATED, "name\na\nb\nc\n", "--pairs", "p", p=ratings).numbers("stars")
    assert len(stars) == 3 and all(1 <= entry <= 5 for entry in stars)
    assert stars[0] <= stars[2] == pytest.approx(3, abs=0.1)


def test_a_pair_listed_twice_stays_in_one_fold():
    who, film = np.divmod(np.arange(300), 15)
    noise = np.random.default_rng(0).normal(size=300)
    ratings = {"who": np.tile(who, 2), "film": np.tile(film, 2), "stars": np.tile(noise, 2)}
    model = pohlang.parse(RATED.replace("rank 1 penalty 1", "rank 10 penalty 0.01") + "\nevaluate p by rmse")
    evaluation = model.evaluate(data={"p": ratings})
    assert evaluation.training["p"]["rmse"].mean < 0.5 and evaluation.metrics["p"]["rmse"].mean > 0.9


def test_training_that_diverges(solve, monkeypatch):
    pytest.importorskip("torch")
    from pohlang.solvers import adam

    monkeypatch.setitem(adam._ADAM_OPTIONS, "lr", 1e30)
    table = "name,x,y\n" + "".join(f"r{k},{k},{k % 3}\n" for k in range(8))
    result = solve("fit s to y\npredict s = mlp(x)", table, "-o", "o.csv", "--json")
    assert result.status == 3 and "diverged" in result.json["errors"][0]["message"] and not os.path.exists("o.csv")


def test_a_solver_that_ends_on_nan(solve, monkeypatch):
    from pohlang.results import driver as solving

    real = solving.solve_problem
    nan = np.full((1, 2), np.nan)
    monkeypatch.setattr(
        solving, "solve_problem", lambda *supplied, **named: replace(real(*supplied, **named), values=nan)
    )
    assert solve("fit s to y", "name,y\na,1\nb,2\n", "-o", "o.csv").status == 3 and not os.path.exists("o.csv")


@pytest.mark.parametrize(
    "line", ["fit s y", "y>(i,j) s>(i,j)", "y>(i,j -> s>(i,j)", "edges e = nearest by y", "fit s to"]
)
def test_a_syntax_error_is_in_the_users_words(solve, line):
    result = solve(line, "name,y\na,1\n")
    assert result.status == 1 and "^" in result.err and "hint: " in result.err
    assert not re.search(
        r"\b(NAME|NUMBER|STRING|[LR]PAR|COMMA|MORETHAN|Token)\b|\$END|__ANON", result.err.split("\n")[0]
    )


def test_ten_billion_pairs_are_counted_and_not_listed(solve):
    rows = 150_000
    table = "name,x\n" + "".join(f"{k},{k}\n" for k in range(rows))
    (rule,) = solve("fit s to x\nx>(i,j) -> s>(i,j)", table, "--json", command="compile").json["rules"]
    assert rule["pairs"] == rows * (rows - 1) // 2 > 10**10
    assert rule["listed"] == 0 and rule["bytes"] < 1e8


def test_one_thread_and_two_give_the_same_file(solve, poh):
    rng = np.random.default_rng(0)
    cells = enumerate(rng.normal(size=(45_000, 3)).round(4).tolist())
    table = "name,x,z,y\n" + "".join(f"{k},{x},{z},{x + y}\n" for k, (x, z, y) in cells)
    model = "fit s to y\nedges e = nearest 5 by x, z\nsmooth s over e\ne(i,j) & x>(i,j) -> s>(i,j)"
    assert solve(model, table, "--threads", 1, "-o", "one.csv").status == 0
    assert poh("solve", "m.poh", "--threads", 2, "-o", "two.csv").status == 0
    assert Path("one.csv").read_bytes() == Path("two.csv").read_bytes()
