"""Time a pay review against cvxpy: a hard order of grades, no cuts, a budget, and a mean gap closed in each group.

    python benchmarks/pay_review.py [--rows 200000] [--skip-peer] [--peer-solver CLARABEL] [--peer-timeout 90]

cvxpy gets its best formulation, with one auxiliary variable between adjacent grades. Both times include building the
problem from arrays in memory, and exclude imports.
"""

import argparse
import resource
from time import perf_counter

import numpy as np

import pohlang

DEPARTMENT_COUNT, GRADE_COUNT = 50, 10
MODEL = """
fit pay to salary
rule grades: department=(i,j) & grade>(i,j) -> pay>=(i,j) hard
bound pay at least salary
bound sum(pay - salary) at most {budget}
bound mean(pay where female = 1) at least mean(pay where female = 0) per department
"""


def generate_staff(row_count, seed=0):
    """Return a table in which women earn about 4% less, and the salaries of adjacent grades overlap."""
    generator = np.random.default_rng(seed)
    department, grade = (generator.integers(count, size=row_count) for count in (DEPARTMENT_COUNT, GRADE_COUNT))
    female = (generator.random(row_count) < 0.45).astype(int)
    salary = 30_000 * 1.15**grade * (1 - 0.04 * female) * generator.lognormal(0, 0.03, row_count)
    return {"department": department, "grade": grade, "female": female, "salary": salary.round()}


def solve_with_pohlang(staff, budget):
    solution = pohlang.parse(MODEL.format(budget=budget)).compile(staff).solve()
    return solution.values["pay"], solution


def solve_with_cvxpy(staff, budget, solver, timeout):
    import cvxpy as cp
    from scipy.sparse import csr_array

    salary, department, grade, female = (staff[name] for name in ("salary", "department", "grade", "female"))
    row_count, scale = len(salary), salary.std()
    raises, thresholds = cp.Variable(row_count, nonneg=True), cp.Variable(DEPARTMENT_COUNT * (GRADE_COUNT - 1))
    pay, upper_thresholds = raises + salary / scale, department * (GRADE_COUNT - 1) + grade
    below, above = np.flatnonzero(grade < GRADE_COUNT - 1), np.flatnonzero(grade > 0)
    cells = 2 * department + female
    coefficients = (2 * female - 1) / np.bincount(cells)[cells]
    constraints = [
        pay[below] <= thresholds[upper_thresholds[below]],
        pay[above] >= thresholds[upper_thresholds[above] - 1],
        cp.sum(raises) <= budget / scale,
        csr_array((coefficients, (department, np.arange(row_count)))) @ pay >= 0,
    ]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(raises)), constraints)
    problem.solve(solver, time_limit=timeout)
    return problem.value / row_count, problem.status


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--budget-share", type=float, default=0.03, help="the budget, as a share of all salaries")
    parser.add_argument("--skip-peer", action="store_true", help="run only pohlang, to measure its memory")
    parser.add_argument("--peer-solver", default="CLARABEL")
    parser.add_argument("--peer-timeout", type=float, default=90, help="in seconds")
    options = parser.parse_args()
    solve_with_pohlang(generate_staff(20_000), 1e12)  # loads the compiled kernels
    staff = generate_staff(options.rows)
    budget = round(options.budget_share * staff["salary"].sum())
    start_time = perf_counter()
    pay, solution = solve_with_pohlang(staff, budget)
    seconds = perf_counter() - start_time
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux reports kibibytes
    print(
        f"pohlang: {seconds:.2f} s, peak {peak_gigabytes:.2f} GB, objective {solution.objective:.9g}, "
        f"gap {solution.gap:.1e}, {solution.targets['pay'].result.iteration_count} iterations, "
        f"{(pay - staff['salary']).sum() / budget:.2%} of the budget used"
    )
    if not options.skip_peer:
        solve_with_cvxpy(generate_staff(5_000), 1e12, options.peer_solver, options.peer_timeout)
        start_time = perf_counter()
        objective, status = solve_with_cvxpy(staff, budget, options.peer_solver, options.peer_timeout)
        peer_seconds = perf_counter() - start_time
        print(f"cvxpy: {peer_seconds:.2f} s, objective {objective:.9g}, {status}; ratio {peer_seconds / seconds:.1f}")


if __name__ == "__main__":
    main()
