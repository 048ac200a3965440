"""What a solution or a prediction hands over."""

import numpy as np
import pytest

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

FRAME = {"x": [1.0, 2, 3, 4], "y": [10.0, 30, 40, 50], "z": [5.0, 6, 7, 8], "few": [1.0, None, 3, 4]}
HARD = "fit t to y\nx>(i,j) -> t>=(i,j) hard\n"


def solve_text(text, frame=FRAME):
    return pohlang.parse(text).compile(frame).solve()


def test_changing_the_values_changes_nothing_else(tmp_path):
    solution = solve_text(HARD)
    solution.values["t"] /= 100
    assert solution.table["t"].to_pylist() == FRAME["y"]
    solution.save(tmp_path / "f.pohfit")
    prediction = pohlang.load_fit(tmp_path / "f.pohfit").predict({"x": [2.5], "y": [0.0]})
    prediction.values["t"] /= 100
    assert prediction.table["t"].to_pylist() == [30]


@pytest.mark.parametrize("order", [1, -1])
def test_a_derived_column_is_renamed_if_a_target_has_its_name(order, tmp_path):
    table = solve_text("\n".join(["fit t to few", "fit t_unreached to z"][::order])).table.to_pydict()
    assert table["t_unreached"] == FRAME["z"] and table["t_unreached_"] == [False, True, False, False]
    solve_text("\n".join([HARD, "fit t_low to z"][::order])).save(tmp_path / "f.pohfit")
    prediction = pohlang.load_fit(tmp_path / "f.pohfit").predict({"x": [2.5], "y": [35.0], "z": [9.0]})
    assert prediction.values["t_low"] == [9] == prediction.table["t_low"].to_pylist()
    assert prediction.table["t_low_"].to_pylist() == [30]


def test_each_smooth_has_its_own_shares_of_a_view_that_two_use():
    frame = dict(zip("pqry", np.random.default_rng(0).normal(size=(4, 60)), strict=True))
    edges = "".join(f"edges {name} = nearest 3 by {column}\n" for name, column in zip("abc", "pqr", strict=True))
    solution = solve_text(f"{edges}fit t to y\nsmooth t over a, b weight 0.1\nsmooth t over a, c weight 0.1", frame)
    shares = solution.summary()["targets"]["t"]["shares"]
    assert shares["a"] + shares["b"] == pytest.approx(1) == shares["a on line 6"] + shares["c"]


def test_the_lazy_names_can_be_completed():
    assert {"load", "parse", "PohError"} <= set(dir(pohlang))
