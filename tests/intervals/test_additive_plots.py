"""The report of an additive model."""

import numpy as np
import pytest

import pohlang

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")


def generate_frame(row_count):
    generator = np.random.default_rng(0)
    a, b = generator.normal(size=(2, row_count))
    grades = generator.integers(3, size=row_count)
    y = a + b + a * b + grades + 0.3 * generator.normal(size=row_count)
    return {
        "a": np.where(generator.random(row_count) < 0.1, np.nan, a),
        "b": b,
        "grade": np.array(["low", "mid", "top"])[grades],
        "city": generator.choice(["<b>Oslo</b>", "$Rome$"], row_count),
        "day": np.datetime64("2020-01-01") + generator.integers(900, size=row_count),
        "constant": np.ones(row_count),
        "code": [f"c{index}" for index in range(row_count)],
        "y": y,
        "kind": np.where(y > 1, "yes", "no"),
    }


@pytest.mark.parametrize(("fit", "unit"), [("y", "to value,"), ("kind as class", "to the log-odds of value[yes],")])
def test_report_plots_curves_surfaces_and_calibration(fit, unit, tmp_path):
    model = pohlang.parse(
        f'order grade: "low" < "mid" < "top"\nfit value to {fit}\n'
        "predict value = additive(a, b, grade, city, day, constant, code)"
    )
    model.compile(generate_frame(200)).solve().report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for expected in (unit, "strongest surfaces", "Calibration on", "a (empty: ", ">mid<", ">202", "&lt;b&gt;Oslo"):
        assert expected in page
    assert "<b>Oslo" not in page


def test_evaluation_report_plots_calibration_and_the_baseline(tmp_path):
    model = pohlang.parse("fit value to kind as class\npredict value = linear(b)\nevaluate value by brier folds 2")
    model.evaluate(generate_frame(100)).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Calibration on the held-out folds" in page and "(baseline)" in page
