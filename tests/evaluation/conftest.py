import warnings

import pytest

from pohlang import PohWarning


@pytest.fixture(autouse=True)
def fail_on_runtime_warnings():
    """Tests read `PohWarning`s from the results. A numpy or scipy warning would reach the user, so it fails."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", PohWarning)
        yield
