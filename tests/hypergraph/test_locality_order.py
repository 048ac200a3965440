import numpy as np
import pytest

import pohlang
from pohlang.neighbors import brute_force, hypergraph


@pytest.mark.filterwarnings("ignore::pohlang.PohWarning")
def test_hyperedges_in_locality_order_give_the_same_optimum(monkeypatch):
    x, y, a, noise = np.random.default_rng(0).normal(size=(4, 600))
    table = {"x": x, "y": y, "a": a, "label": x + a + noise}
    model = pohlang.parse(
        "fit s to label\nedges e = nearest 5 by x, y\nsmooth s over e\ne(i,j) & a>(i,j) -> s>(i,j) margin 0.1"
    )
    expected = model.compile(table).solve(tol=1e-9)
    monkeypatch.setattr(hypergraph, "REORDER_ROW_THRESHOLD", 10)
    monkeypatch.setattr(brute_force, "MAX_BRUTE_FORCE_POINTS", 0)
    actual = model.compile(table).solve(tol=1e-9)
    assert actual.objective == pytest.approx(expected.objective, rel=2e-9)
    assert actual.rules[0].pairs == expected.rules[0].pairs
