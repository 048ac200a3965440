from pathlib import Path

import pytest

PRICES = "item,price,size\na,19.6,1\nb,20.2,2\nc,20.4,3\nd,100,4\n"


@pytest.fixture
def write_model():
    Path("t.csv").write_text(PRICES)
    return lambda statements: Path("m.poh").write_text(f'table "t.csv" id item\nfit list to price\n{statements}\n')


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("round list to 1 offset 0.99", ["19.99", "19.99", "19.99", "99.99"]),
        ("round list to (0.1 * 3)", ["19.5", "20.1", "20.4", "99.9"]),
        ("round list to 10\nsize>(i,j) -> list>(i,j) hard margin 1", ["10", "20", "30", "100"]),
        ("round list to 10\nbound list at least 1.1 * price", ["30", "30", "30", "110"]),
        ("round list to 5\nbound sum(list) between 170 and 170", ["20", "25", "25", "100"]),
    ],
)
def test_written_cells(poh, write_model, statements, expected):
    write_model(statements)
    assert [row["list"] for row in poh("solve", "m.poh").rows] == expected


def test_summary_describes_the_rounded_values(poh, write_model):
    write_model("round list to 10\nsize>(i,j) -> list>(i,j) weight 0\nbound sum(list) at most 1000")
    Path("t.csv").write_text(PRICES.replace("100", "10"))
    summary = poh("solve", "m.poh", "--json").json
    assert summary["rules"][0]["tied"] == 3
    assert summary["bounds"][0]["groups"][0]["value"] == 70
    rounding = summary["targets"]["list"]["rounding"]
    assert (rounding["mean_distance"], rounding["max_distance"]) == pytest.approx((0.25, 0.4))
    variance = sum((price - 17.55) ** 2 for price in (19.6, 20.2, 20.4, 10)) / 4
    assert rounding["objective"] - rounding["unrounded_objective"] == pytest.approx(0.09 / variance)
    assert "at most 0.4 from the unrounded optimum" in poh("solve", "m.poh").err


@pytest.mark.parametrize(
    ("statements", "status", "message"),
    [
        ("round list to 10\nbound list between 21 and 29", 3, "no value fits a, which must be between 21 and 29"),
        ("round list to 10\nbound list between 0 and 25\nsize>(i,j) -> list>(i,j) hard margin 1", 3, "at least 30"),
        ("round list to 10\nbound list at least price\nbound sum(list) at most 170", 3, "change its limit to 180"),
        ("round list to 10\nbound sum(list) between 161 and 169", 3, "no values satisfy the bound on line 4"),
        (
            "round list to 10\nsize>(i,j) -> list>(i,j) hard margin 1\nsize>(i,j) -> list=(i,j) hard margin 9",
            3,
            "cycle",
        ),
        ("round list to 10\nbound sum(list) between 161 and 169", 3, "change its limit to 160;"),
        ("round list to 0", 1, "must be above 0"),
        ("round list to 1e-20", 1, "too small"),
        ("round price to 1", 1, "no target called `price`"),
        ("round list to 1\nround list to 2", 1, "already declared"),
        ("fit kind to size as class\nround kind to 1", 1, "cannot be rounded"),
    ],
)
def test_error_writes_nothing(poh, write_model, statements, status, message):
    write_model(statements)
    result = poh("solve", "m.poh", "-o", "out.csv")
    assert (result.status, message in result.err) == (status, True), result.err
    assert not Path("out.csv").exists()


def test_new_row_without_a_grid_value_is_infeasible(poh, write_model):
    write_model("round list to 10\nbound list between price - 1 and price + 1")
    poh("solve", "m.poh", "--save", "m.pohfit")
    Path("new.csv").write_text("item,price,size\nx,35,1\ny,40.5,1\n")
    result = poh("predict", "m.pohfit", "new.csv")
    assert result.status == 3
    assert result.out.splitlines() == ["item,list,list_infeasible", "x,,true", "y,40,false"]
    assert "no value there is a multiple of 10" in result.err


@pytest.mark.parametrize("predictor", ["linear(size)", "linear(size) + free", "additive(size)"])
def test_predictors(poh, write_model, predictor):
    write_model(f"round list to 5\npredict list = {predictor}\nevaluate list by mae folds 2")
    values = poh("solve", "m.poh", "--save", "m.pohfit", "--report", "r.html", "--details").numbers("list")
    assert all(value % 5 == 0 for value in values + poh("predict", "m.pohfit", "t.csv").numbers("list"))
    assert "rounded to steps of 5" in Path("r.html").read_text()
    assert poh("evaluate", "m.poh").status == poh("explain", "m.poh", "a").status == 0
