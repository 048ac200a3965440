"""Fusing rules on the same hyperedges must preserve the optimum and each rule's duals."""

import numpy as np
import pytest

from pohlang.solvers.admm.term_fusion import _build_fused_term, _match_blocks, fuse_terms
from pohlang.solvers.settings import Heuristic, SolverSettings
from tests.solvers.support import assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

PREAMBLE = "fit s to label\nedges e = nearest 6 by x, y\nsmooth s over e\n"
A, B, ROUNDED = (f"e(i,j) & {column}>(i,j) -> s>(i,j)" for column in ("a", "b", "rounded"))
CASES = {  # the rules, and the expected term count after fusion
    "two": ([A, B + " weight 0.3"], 1),
    "opposed": ([A, A.replace("s>", "s<") + " weight 0.5"], 1),
    "three, some blocks tied": ([ROUNDED, A + " weight 2", B], 1),
    "some blocks unmatched": ([A, "x(i) > -1 & x(j) > -1 & " + B], 1),
    "large blocks": (["city=(i,j) & a>(i,j) -> s>(i,j)", "city=(i,j) & b>(i,j) -> s>(i,j) balanced"], 1),
    "other sets between": ([A, "city=(i,j) & a>(i,j) -> s>(i,j)", B], 2),
    "slope": ([A, B + " slope 0.1"], 2),
    "hard": ([A, B.replace("s>", "s>=") + " hard"], 2),
}


def compile_rules(rules, row_count=200):
    rng = np.random.default_rng(3)
    x, y, a, b, noise = rng.normal(size=(5, row_count))
    city = rng.geometric(0.4, row_count).clip(1, 4)
    table = {"x": x, "y": y, "a": a, "b": b, "rounded": b.round(2), "label": x + a + noise, "city": city}
    return compile_problem(PREAMBLE + "\n".join(rules), table)


@pytest.mark.parametrize("simd_min_blocks", [1, 10**9])
@pytest.mark.parametrize("name", CASES)
def test_fusion_preserves_the_optimum_and_each_rules_duals(name, simd_min_blocks):
    rules, expected_count = CASES[name]
    problem, settings = compile_rules(rules), SolverSettings(fusion_min_memberships=0)
    assert len(fuse_terms(problem.proximal_terms, problem.row_count, settings)) == expected_count
    result = solve_with_settings(problem, tolerance=1e-9, fusion_min_memberships=0, simd_min_blocks=simd_min_blocks)
    assert result.activations[Heuristic.TERM_FUSION] == (expected_count < len(rules))
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective)

    # A rule's subgradient defines a minorant of its cost that is exact at the optimum.
    perturbed = np.random.default_rng(0).normal(size=(20, problem.row_count)) * 0.01 + result.values
    for term, duals in zip(problem.proximal_terms, result.duals, strict=True):
        if not (term.is_hard or term.can_leave_label_range):
            assert duals @ result.values[0] == pytest.approx(term.compute_cost(result.values), abs=1e-6)
            assert all(duals @ values <= term.compute_cost(values[None]) + 1e-12 for values in [*perturbed, duals])


def test_hash_collisions_are_not_fused():
    problem = compile_rules([A, B])
    base, other = problem.proximal_terms
    matches = _match_blocks(base, [other], 0)
    assert (matches[other] >= 0).all() and (matches[other][-30:] > 0).all()
    matches[other][-30:] = 0
    assert len(_build_fused_term(base, matches, problem.row_count).blocks) == len(base.blocks) + 30
