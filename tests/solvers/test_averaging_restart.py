from types import SimpleNamespace

import numpy as np
import pytest

from pohlang.solvers.admm.averaging_restart import IterateAverager

ANGLES = np.arange(25) * np.pi / 12
ALPHA = 1.5


@pytest.mark.parametrize(
    ("iterates", "expected"),
    [(np.column_stack((3 + np.cos(ANGLES), np.sin(ANGLES))), (3, 0)), (np.outer(ANGLES, (1, 0)), (2 * np.pi, 0))],
    ids=["circle", "line"],
)
def test_only_circling_iterates_restart_from_their_average(iterates, expected):
    split = SimpleNamespace(prox_input=iterates[0].copy(), rho=4.0, get_penalty_weights=lambda: 1.0)
    averager = IterateAverager([split])
    for iterate in iterates[1:]:
        squared_residual = split.rho * np.sum(((iterate - split.prox_input) / ALPHA) ** 2)
        split.prox_input[:] = iterate
        averager.add_iterate(squared_residual)
    averager.move_to_average(ALPHA)
    assert split.prox_input == pytest.approx(expected)
