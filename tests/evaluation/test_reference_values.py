"""The university models against optima found by Clarabel on dense matrices."""

import pytest

import pohlang
from tests.conftest import ROOT

REFERENCE = {
    "simple_graph": (36.84245, 0.0740, 0.8704, 0.9700),
    "hypergraph": (2594.856, 0.0667, 0.8759, 0.9741),
    "poh_all": (3260.860, 0.0679, 0.881, 0.9766),
    "best": (0.1465367, 0.0523, 0.901, 0.981),
}


@pytest.fixture
def universities(shared_data):
    return shared_data / "universities" / "universities.csv"


def load_university_model(name):
    return pohlang.load(ROOT / "models" / "universities" / f"{name}.poh")


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize("name", REFERENCE)
def test_objectives(name, solver, universities):
    assert load_university_model(name).compile(universities).solve(solver).objective == pytest.approx(
        REFERENCE[name][0], rel=1e-5
    )


@pytest.mark.parametrize("name", REFERENCE)
def test_scores(name, universities):
    scores = load_university_model(name).evaluate(universities).metrics["rank"]
    assert [scores[metric].mean for metric in ("mae", "tau", "rho")] == pytest.approx(REFERENCE[name][1:], abs=6e-4)


def test_our_best_reaches_the_papers_under_nested_tuning(universities):
    scores = load_university_model("best").tune(universities).metrics["rank"]
    assert scores["mae"].mean <= 0.053 and scores["tau"].mean >= 0.898 and scores["rho"].mean >= 0.980


def test_cora_reaches_label_propagation(shared_data):
    model, directory = pohlang.load(ROOT / "models" / "cora" / "smooth.poh"), shared_data / "cora"
    result = model.evaluate(directory / "papers.csv", data={"cites": directory / "citations.csv"})
    assert result.metrics["subject"]["error"].mean <= 1 - 0.874
