"""primal_dual.py DIRECTORY OUTPUT BALANCE ITERATIONS: a diagonally preconditioned Condat-Vu loop in SciPy."""

import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from near_problem import NearProblem


def generate_iterates(workload: NearProblem, balance: float) -> Iterator[np.ndarray]:
    """Yield the iterates. The fit uses its prox, and the smoothing shares the rules' two sparse products."""
    row_count, differences = len(workload.labels), workload.build_difference_matrix()
    adjoint = differences.T
    smooth, upper, lower = (
        2 * row_count * workload.smoothing_weights,
        row_count * workload.upper_weights,
        -row_count * workload.lower_weights,
    )
    dual_steps = balance * smooth
    degrees = np.bincount(workload.first, smooth, row_count) + np.bincount(workload.second, smooth, row_count)
    steps = 1 / ((2 * balance + 1) * degrees)
    values, duals = workload.labels.copy(), np.zeros(len(smooth))
    pair_differences, buffer = differences @ values, np.empty(len(smooth))
    while True:
        np.multiply(smooth, pair_differences, out=buffer)
        buffer += duals
        values = (values - steps * (adjoint @ buffer - 2 * workload.labels)) / (1 + 2 * steps)
        new_differences = differences @ values
        np.subtract(new_differences, pair_differences, out=pair_differences)
        pair_differences += new_differences
        pair_differences *= dual_steps
        duals += pair_differences
        np.minimum(duals, upper, out=duals)
        np.maximum(duals, lower, out=duals)
        pair_differences = new_differences
        yield values


if __name__ == "__main__":
    problem = NearProblem.read(Path(sys.argv[1]))
    start_time = time.perf_counter()
    result = next(islice(generate_iterates(problem, float(sys.argv[3])), int(sys.argv[4]) - 1, None))
    problem.write_result(result, Path(sys.argv[2]), start_time)
