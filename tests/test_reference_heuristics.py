"""Random models against the dense reference, with the solver's thresholds at zero.

Small models then take the code paths of large and slowly converging ones. POH_SEEDS=START:STOP selects other seeds.
"""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from pohlang.api.solution import Solution
from pohlang.ir import laplacian_sell
from pohlang.results.driver import solve_model
from pohlang.solvers.settings import Heuristic, SolverSettings
from tests.reference.description import And, Compare, Family, Fit, GraphAtom, Model, Rule, Smooth, Target
from tests.reference.generate import generate_model
from tests.reference.objective import ReferenceProblem
from tests.test_reference_agreement import check_solver, compile_model

pytestmark = [
    pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning"),
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]

SEEDS = range(*map(int, os.environ.get("POH_SEEDS", "0:60").split(":")))
TOLERANCE = 1e-6  # also under absolute loss, whose default is looser than the comparison allows
ZERO_THRESHOLDS = SolverSettings(
    decomposition_min_rows=0,
    subproblem_min_rows=1,
    aggregation_min_rows=0,
    bound_propagation_min_rows=0,
    order_projection_min_rows=0,
    fusion_min_memberships=0,
    linearization_min_memberships=0,
    linearization_max_pair_weight=np.inf,
    linearization_max_total_weight=0.4,
    clique_hessian_min_rows=0,
    clique_hessian_min_memberships_per_row=0,
    clique_hessian_min_pairs_per_row=0,
    simd_min_blocks=0,
    partial_polishing_min_memberships=0,
    isotonic_polishing_min_memberships=0,
    extra_accuracy_max_variables=0,
    slow_convergence_iteration=0,
    dual_refinement_iteration=0,
    averaging_restart_iteration=0,
)
# Without these, ADMM can need more iterations than it is allowed on a badly scaled model.
RHO_ADAPTATION = {Heuristic.ADAPTIVE_RHO, Heuristic.PER_BLOCK_RHO, Heuristic.STALL_RECOVERY}


@pytest.fixture(autouse=True)
def use_sell_storage(monkeypatch):
    """Mixed precision requires the SELL format, which a graph otherwise adopts only when it is large."""
    monkeypatch.setattr(laplacian_sell, "_MIN_NNZ", 0)


@cache
def solve_reference(model_factory, *arguments):
    model = model_factory(*arguments)
    problems = [ReferenceProblem(model, target) for target in model.targets]
    return model, problems, [problem.solve() for problem in problems]


def check_against_reference(reference, settings):
    """Assert that ADMM under `settings` matches the reference, and return its activation counts."""
    model, problems, optima = reference
    program, activations = compile_model(model), Counter()

    def solve_with_settings(solver):
        solved = solve_model(program.context, solver, TOLERANCE, settings=settings)
        for target in solved.targets.values():
            activations.update(target.result.activations)
        return Solution(program.context, solved.targets, solved.seconds, program.parsed, program.threads)

    check_solver(model, SimpleNamespace(solve=solve_with_settings), "blocks", problems, optima)
    return activations


@pytest.mark.parametrize("seed", SEEDS)
def test_all_heuristics_match_the_reference(seed):
    check_against_reference(solve_reference(generate_model, seed, 24), ZERO_THRESHOLDS)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_subset_of_heuristics_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    disabled = frozenset(heuristic for heuristic in Heuristic if rng.random() < 0.4) - RHO_ADAPTATION
    print("disabled:", sorted(disabled))
    activations = check_against_reference(
        solve_reference(generate_model, seed, 24), replace(ZERO_THRESHOLDS, disabled=disabled)
    )
    assert not disabled & set(activations)


def build_rules(bodies, head=">", **options):
    return tuple(Rule(f"rule{index}", body, head, **options) for index, body in enumerate(bodies))


def build_model_for(heuristic):
    """Return a model with the structure that `heuristic` requires, which few random models have."""
    rng = np.random.default_rng(0)
    columns = dict(zip("xaby", rng.normal(size=(4, 64)).round(3).tolist(), strict=True))
    columns["grade"] = rng.integers(4, size=64).tolist()
    in_hyperedges = [And((GraphAtom("near"), Compare(column, ">"))) for column in "ab"]
    rules = {
        Heuristic.DECOMPOSITION: build_rules([And((Compare("grade", "="), Compare("a", ">")))]),
        Heuristic.VARIABLE_AGGREGATION: build_rules([Compare("grade", ">=")], ">=", hard=True),
        Heuristic.ORDER_PROJECTION: build_rules([Compare("grade", ">")], hard=True, margin=0.1),
        Heuristic.LINEARIZATION: build_rules([And((Compare("a", ">"), Compare("b", ">")))]),
        Heuristic.CLIQUE_HESSIAN: build_rules([Compare("a", ">")], squared=True),
        Heuristic.PARTIAL_POLISHING: build_rules([Compare("a", ">"), Compare("b", ">")], weight=0.3, margin=0.1),
    }.get(heuristic, build_rules(in_hyperedges, weight=2))
    smooths = (Smooth(("near",)),) if rules[0].body in in_hyperedges else ()
    target = Target("score", "number", (Fit("y"),), smooths=smooths, rules=rules)
    table = {"id": [f"r{row}" for row in range(64)], **columns}
    return Model(table, (target,), edges={"near": (Family("nearest", ("x", "b"), 5),)})


@pytest.mark.parametrize(
    "heuristic",
    [
        Heuristic.DECOMPOSITION,
        Heuristic.VARIABLE_AGGREGATION,
        Heuristic.ORDER_PROJECTION,
        Heuristic.TERM_FUSION,
        Heuristic.LINEARIZATION,
        Heuristic.CLIQUE_HESSIAN,
        Heuristic.SIMD_BATCHING,
        Heuristic.MIXED_PRECISION,
        Heuristic.PARTIAL_POLISHING,
        Heuristic.ISOTONIC_POLISHING,
    ],
)
def test_size_gated_heuristic_activates_and_matches_the_reference(heuristic):
    settings = replace(ZERO_THRESHOLDS, disabled=frozenset({Heuristic.ISOTONIC_POLISHING} - {heuristic}))
    assert check_against_reference(solve_reference(build_model_for, heuristic), settings)[heuristic]
