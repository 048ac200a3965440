import pytest

import pohlang


@pytest.fixture
def save_and_load(tmp_path):
    """A function from a solution to its `Fit`, through a file."""

    def round_trip(solution):
        solution.save(tmp_path / "fit.pohfit")
        return pohlang.load_fit(tmp_path / "fit.pohfit")

    return round_trip
