"""by_cvxpy.py DIRECTORY OUTPUT SOLVER TOLERANCE: the `near` workload in vectorized cvxpy."""

import sys
import time
from pathlib import Path

import cvxpy as cp
from near_problem import NearProblem
from scipy import sparse

if __name__ == "__main__":
    workload, solver, tolerance = NearProblem.read(Path(sys.argv[1])), sys.argv[3], float(sys.argv[4])
    start_time = time.perf_counter()
    row_count, differences = len(workload.labels), workload.build_difference_matrix()
    laplacian = differences.T @ sparse.diags_array(row_count * workload.smoothing_weights) @ differences
    values = cp.Variable(row_count)
    # max(0, -d) = max(0, d) - d, so one hinge a pair is enough.
    rules = (
        row_count * (workload.upper_weights + workload.lower_weights) @ cp.pos(differences @ values)
        - row_count * (workload.lower_weights @ differences) @ values
    )
    smooth = cp.quad_form(values, (laplacian + laplacian.T) / 2, assume_PSD=True)
    tolerance_names = ("tol_gap_abs", "tol_gap_rel", "tol_feas") if solver == "CLARABEL" else ("eps_abs", "eps_rel")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(values - workload.labels) + smooth + rules))
    problem.solve(solver, **dict.fromkeys(tolerance_names, tolerance))
    workload.write_result(values.value, Path(sys.argv[2]), start_time)
