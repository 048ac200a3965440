"""Conformance tests for every term: its cost, cvxpy form, and prox or gradient must describe one function."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import lambertw

from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.ir.laplacian import LaplacianGraph, LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.losses import LogisticLoss, SquaredLoss
from pohlang.ir.order import OrderConstraint, PairwiseHingeLoss
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.separable import AbsoluteLoss, BoxConstraint
from pohlang.ir.squared_order import PairwiseSquaredHingeLoss
from pohlang.ir.term import ProximalTerm
from pohlang.relations import Blocks
from pohlang.solvers.admm.deduplication import HyperedgeDeduplicator
from pohlang.solvers.settings import DEFAULT_SETTINGS, SolverSettings
from pohlang.solvers.split_variables.factory import create_split_variables

ROW_COUNT = 40


def generate_blocks(
    rng, sizes, row_count=ROW_COUNT, orders_equal_levels=False, has_shifts=False, has_equal_levels=True
):
    indptr = np.concatenate(([0], np.cumsum(sizes)))
    members = np.concatenate([rng.choice(row_count, size, replace=False) for size in sizes]).astype(np.int32)
    level_increments = [np.append(0, rng.random(size - 1) < (0.6 if has_equal_levels else 1)) for size in sizes]
    levels = np.concatenate([np.cumsum(increments) for increments in level_increments]).astype(np.int32)
    shifts = rng.normal(0, 0.3, len(members)) if has_shifts else None
    return Blocks(indptr, members, levels, rng.uniform(0.01, 0.1, len(sizes)), shifts, orders_equal_levels)


def generate_graph(rng, is_adjacency):
    if is_adjacency:
        matrix = np.triu(rng.random((ROW_COUNT, ROW_COUNT)) * (rng.random((ROW_COUNT, ROW_COUNT)) < 0.2), 1)
        matrix += matrix.T
        owners, members = np.nonzero(matrix)
        indptr = np.searchsorted(owners, np.arange(ROW_COUNT + 1))
        return LaplacianGraph(indptr, members.astype(np.int32), matrix[owners, members], matrix.sum(axis=1), True)
    blocks = generate_blocks(rng, [5, 9, 2, 20])
    sizes = np.diff(blocks.indptr)
    degrees = np.bincount(blocks.rows, np.repeat(blocks.weights * (sizes - 1), sizes), ROW_COUNT)
    return LaplacianGraph(blocks.indptr, blocks.rows, blocks.weights, degrees, False)


def iter_smooth_terms():
    rng = np.random.default_rng(0)
    weights, one_hot = np.tile(rng.random(ROW_COUNT), (3, 1)), np.eye(3)[rng.integers(3, size=ROW_COUNT)].T
    yield SquaredLoss(name="squares", weights=weights, labels=rng.normal(size=(3, ROW_COUNT)))
    yield LogisticLoss(name="softmax", weights=weights, labels=one_hot, is_multiclass=True)
    yield LogisticLoss(name="sigmoid", weights=weights, labels=one_hot, is_multiclass=False)
    yield LaplacianPenalty(name="hyperedges", graph=generate_graph(rng, False), weight=0.7)
    scaled = {"scales": rng.uniform(0.5, 2, ROW_COUNT), "offsets": np.ones((3, 1))}
    links = LaplacianPenalty(name="links", graph=generate_graph(rng, True), weight=0.7, **scaled)
    yield links
    yield SqrtLaplacianPenalty(name="view", penalty=links, weight=2.0)
    for orders_equal_levels in (False, True):
        blocks = generate_blocks(rng, [3, 35, 8], orders_equal_levels=orders_equal_levels, has_shifts=True)
        yield PairwiseSquaredHingeLoss(
            name=f"squared mutual={orders_equal_levels}", blocks=blocks, weight=1.5, shift_scale=2.0, output_index=1
        )


def iter_proximal_terms():
    rng = np.random.default_rng(1)
    yield AbsoluteLoss(name="absolute", weights=rng.random(ROW_COUNT).round(1), labels=rng.normal(size=ROW_COUNT))
    yield BoxConstraint(
        name="box",
        lower_bounds=np.where(rng.random(ROW_COUNT) < 0.5, -0.3, -np.inf),
        upper_bounds=np.full(ROW_COUNT, 0.6),
    )
    groups = rng.integers(-1, 3, ROW_COUNT)
    yield GroupSumConstraint(name="at most", groups=groups, bounds=np.array([-3.0, 40, 0]), sign=1)
    yield GroupSumConstraint(name="at least", groups=groups, bounds=np.array([-30.0, 4, 0]), sign=-1)
    yield GroupSumConstraint(name="exponentials", groups=groups, bounds=np.array([9.0, 400, 3]), sign=1, log_scale=0.8)
    for term_class in (PairwiseHingeLoss, OrderConstraint):
        for orders_equal_levels in (False, True):
            for size in (7, ROW_COUNT):
                blocks = generate_blocks(rng, [size], orders_equal_levels=orders_equal_levels, has_shifts=True)
                yield term_class(
                    name=f"{term_class.__name__} mutual={orders_equal_levels} {size}", blocks=blocks, shift_scale=2.0
                )


def initialize_split_variables(values, term, rho, settings=DEFAULT_SETTINGS):
    split_variables = create_split_variables(term, len(values), settings)
    split_variables.rho = rho
    split_variables.reset_to(values)
    return split_variables


def parametrize_terms(terms):
    return pytest.mark.parametrize("term", list(terms), ids=lambda term: term.name)


@parametrize_terms(iter_smooth_terms())
def test_smooth_terms(term):
    rng = np.random.default_rng(2)
    values, direction = rng.normal(size=(2, 3, ROW_COUNT))
    expansion, step = term.compute_derivatives(values), 1e-6
    forward, backward = (
        term.compute_derivatives(values + step * direction),
        term.compute_derivatives(values - step * direction),
    )
    assert np.sum(expansion.gradient * direction) == pytest.approx(
        (forward.value - backward.value) / (2 * step), rel=1e-6
    )
    if not isinstance(term, SqrtLaplacianPenalty):  # whose Hessian is that of a majorizer
        product = (
            expansion.apply_hessian(direction) if expansion.apply_hessian else expansion.hessian_diagonal * direction
        )
        assert product == pytest.approx((forward.gradient - backward.gradient) / (2 * step), abs=1e-6)
    variable = cp.Variable(values.shape)
    cost, constraints = term.to_cvxpy(variable)
    optimum = cp.Problem(cp.Minimize(cost), [*constraints, variable == values]).solve(cp.CLARABEL)
    assert term.compute_cost(values) == pytest.approx(optimum, rel=1e-6)


@parametrize_terms(iter_proximal_terms())
def test_proximal_terms(term):
    values, rho = np.random.default_rng(3).normal(size=ROW_COUNT), 1.3
    split_variables = initialize_split_variables(values, term, rho)
    prox_output = values - split_variables.compute_duals() / rho  # each row has at most one split variable, of weight 1
    variable = cp.Variable((1, ROW_COUNT))
    cost, constraints = term.to_cvxpy(variable)
    cp.Problem(cp.Minimize(cost + rho / 2 * cp.sum_squares(variable[0] - values)), constraints).solve(cp.CLARABEL)
    assert prox_output == pytest.approx(variable.value[0], abs=2e-4)
    assert term.compute_cost(prox_output[None]) == pytest.approx(getattr(cost, "value", cost), abs=1e-4)
    assert split_variables.compute_duals() @ prox_output - split_variables.compute_conjugate() == pytest.approx(
        term.compute_cost(prox_output[None]), abs=1e-9
    )
    [(first, second, offsets)] = split_variables.find_active_equalities(0.0)
    assert prox_output[first] == pytest.approx(np.append(prox_output, 0)[second] + offsets, abs=1e-12)


@pytest.mark.parametrize("std", [0.01, 1, 8])
@pytest.mark.parametrize("bound_fraction", [1e-9, 0.3, 0.99, 1 - 1e-9])
def test_exponential_sum_projection_converges_from_any_distance(std, bound_fraction):
    point = np.random.default_rng(6).normal(3, std, 300)
    limit = bound_fraction * np.exp(point).sum()

    def project(log_multiplier):
        return point - lambertw(np.exp(log_multiplier + point)).real

    expected = project(
        brentq(lambda log_multiplier: np.exp(project(log_multiplier)).sum() - limit, -90, 90, xtol=1e-13)
    )
    term = GroupSumConstraint(
        name="total", groups=np.repeat([0, 2], 300), bounds=np.array([limit, 1, 1e30]), sign=1, log_scale=1.0
    )
    actual = term.apply_prox(np.tile(point, 2), np.arange(600), 1.0)
    assert actual == pytest.approx(np.append(expected, point), abs=1e-11)


@parametrize_terms([*iter_smooth_terms(), *iter_proximal_terms()])
def test_terms_are_invariant_to_row_permutation(term):
    rng = np.random.default_rng(4)
    rows, values = rng.permutation(ROW_COUNT), rng.normal(size=(3, ROW_COUNT))
    permuted_term = term.restrict_to_rows(RowSubset(rows, np.argsort(rows).astype(np.int32), 0))
    assert permuted_term.compute_cost(values.take(rows, 1)) == pytest.approx(term.compute_cost(values))
    if isinstance(term, ProximalTerm):
        old, new = (
            initialize_split_variables(values[0], term, 1.0),
            initialize_split_variables(values[0, rows], permuted_term, 1.0),
        )
        assert new.compute_duals() == pytest.approx(old.compute_duals()[rows])


@pytest.mark.parametrize("term_class", [PairwiseHingeLoss, OrderConstraint])
@pytest.mark.parametrize("has_equal_levels", [False, True])
def test_simd_prox_matches_scalar_prox(term_class, has_equal_levels):
    rng = np.random.default_rng(5)
    term = term_class(
        name="rule",
        blocks=generate_blocks(rng, rng.integers(2, 36, 300), 500, has_shifts=True, has_equal_levels=has_equal_levels),
    )
    values, results = rng.normal(size=500).round(1), []
    for batching_threshold in (1, 10**9):
        split_variables = initialize_split_variables(
            values, term, 0.3, SolverSettings(simd_min_blocks=batching_threshold)
        )
        assert split_variables.is_batched == (batching_threshold == 1)
        results.append(
            [split_variables.update_z_and_u(values * factor, 1.7) for factor in (1, -1, 2)]
            + list(split_variables.x_update_rhs)
        )
    assert results[0] == pytest.approx(results[1], abs=1e-10)


def test_count_sketch_preserves_norms_of_sparse_changes():
    rng = np.random.default_rng(8)
    split_variables = create_split_variables(
        PairwiseHingeLoss(name="rule", blocks=generate_blocks(rng, [50] * 2_000, 100)), 100
    )
    split_variables.z[:] = split_variables.prox_input[:] = rng.normal(size=100_000) + 1
    split_variables.prox_input[[17, 40_001, 99_998]] += 3
    expected = [
        np.sum(split_variables.get_penalty_weights() * vector**2)
        for vector in (split_variables.prox_input - split_variables.z, split_variables.z)
    ]
    assert (split_variables.compute_sketch() ** 2).sum(axis=1) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("has_equal_levels", [False, True])
@pytest.mark.parametrize("orders_equal_levels", [False, True])
def test_linear_coefficients_give_the_cost_for_a_fixed_order(orders_equal_levels, has_equal_levels):
    rng = np.random.default_rng(9)
    term = PairwiseHingeLoss(
        name="rule",
        blocks=generate_blocks(
            rng, [2, 7, 35, 24], orders_equal_levels=orders_equal_levels, has_equal_levels=has_equal_levels
        ),
        weight=1.5,
    )
    ranks = rng.permutation(ROW_COUNT)
    coefficients = term.compute_linear_coefficients(ranks.astype(float))
    for _ in range(5):
        values = np.sort(rng.normal(size=ROW_COUNT).round(1))[ranks]
        assert coefficients @ values == pytest.approx(term.compute_cost(values[None]))


@pytest.mark.parametrize("size", [3, 16, 17, 128, 129, 300])
@pytest.mark.parametrize(("orders_equal_levels", "level_count"), [(False, 2), (False, 9), (True, 1), (True, 4)])
def test_subgradient_gives_a_tight_minorant_of_the_pairwise_cost(size, orders_equal_levels, level_count):
    rng = np.random.default_rng(size)
    member_levels = np.unique(np.sort(rng.integers(level_count, size=size)), return_inverse=True)[1].astype(np.int32)
    shifts, values = rng.integers(3, size=(2, size)).astype(float)  # so that many keys tie
    blocks = Blocks(
        np.array([0, size]),
        np.arange(size, dtype=np.int32),
        member_levels,
        np.array([0.5]),
        shifts,
        orders_equal_levels,
    )
    is_pair = member_levels[:, None] + orders_equal_levels > member_levels

    def compute_pairwise_cost(values):
        return ((values - shifts) - (values - shifts)[:, None]).clip(0)[is_pair].sum()

    subgradient, cost = PairwiseHingeLoss(name="rule", blocks=blocks, weight=2.0).compute_subgradient(values)
    assert cost == pytest.approx(compute_pairwise_cost(values))
    for step in (*np.eye(size)[:40] / 9, *np.eye(size)[-40:] / -9, *rng.normal(size=(10, size))):
        assert cost + subgradient @ step <= compute_pairwise_cost(values + step) + 1e-9


@pytest.mark.parametrize(
    "term",
    [term for term in iter_proximal_terms() if not isinstance(term, GroupSumConstraint)],
    ids=lambda term: term.name,
)
def test_per_component_rho_change_preserves_duals_and_z(term):
    rng = np.random.default_rng(10)
    values = rng.normal(size=ROW_COUNT)
    split_variables = initialize_split_variables(values, term, 0.3)
    split_variables.measure_iterate_change()
    duals, conjugate, previous_z = (
        split_variables.compute_duals(),
        split_variables.compute_conjugate(),
        split_variables.z.copy(),
    )
    split_variables.set_rho_factors(np.exp(rng.normal(0, 2, len(split_variables.rho_factors))))
    x_update_rhs = split_variables.x_update_rhs
    assert split_variables.measure_iterate_change() == pytest.approx(0, abs=1e-12)
    split_variables.update_z_and_u(values, 0.0)  # takes the proximal step from the same point
    assert split_variables.z == pytest.approx(previous_z)
    assert split_variables.compute_duals() == pytest.approx(duals)
    assert split_variables.compute_conjugate() == pytest.approx(conjugate)
    assert split_variables.x_update_rhs == pytest.approx(x_update_rhs)


@pytest.mark.parametrize("length", [0.0, 1e-3, 30.0])
def test_sqrt_laplacian_minorant_is_a_lower_bound(length):
    rng, [view] = (
        np.random.default_rng(11),
        [term for term in iter_smooth_terms() if isinstance(term, SqrtLaplacianPenalty)],
    )
    values, step = rng.normal(size=(2, 3, ROW_COUNT))
    subgradient, constant = view.compute_affine_minorant(values, length * step)
    expansion_point = values + length * step
    assert np.sum(subgradient * expansion_point) + constant == pytest.approx(
        view.compute_cost(expansion_point), rel=1e-3
    )
    for other in (expansion_point, *(expansion_point + rng.normal(0, 0.1, (20, 3, ROW_COUNT)))):
        assert np.sum(subgradient * other) + constant <= view.compute_cost(other) + 1e-12


def test_merging_duplicate_hyperedges_preserves_the_laplacian():
    rng = np.random.default_rng(7)
    graph, other, values = generate_graph(rng, False), generate_graph(rng, False), rng.normal(size=ROW_COUNT)
    shuffled = np.concatenate([rng.permutation(edge) for edge in np.split(graph.indices, graph.indptr[1:-1])])
    graphs, factors = [graph, replace(graph, indices=shuffled), other], [0.5, 2.0, 3.0]
    merged = HyperedgeDeduplicator(graphs).merge_graphs(graphs, factors)
    assert len(merged) == 2
    expected = sum(
        factor * component_graph.apply_laplacian(values)
        for factor, component_graph in zip(factors, graphs, strict=True)
    )
    assert sum(component_graph.apply_laplacian(values) for component_graph in merged) == pytest.approx(expected)
    assert sum(component_graph.degrees for component_graph in merged) == pytest.approx(
        2.5 * graph.degrees + 3 * other.degrees
    )


@pytest.mark.parametrize("distribution", ["normal", "ties", "powers", "outlier"])
def test_large_blocks_sort_any_distribution(distribution):
    rng, size = np.random.default_rng(6), 100_000
    values = {
        "normal": rng.normal(size=size),
        "ties": rng.integers(3, size=size).astype(float),
        "powers": 2.0 ** rng.integers(-300, 0, size),
        "outlier": np.append(rng.random(size - 1), -1e9),
    }[distribution]
    members = np.arange(size, dtype=np.int32)
    term = PairwiseHingeLoss(name="rule", blocks=Blocks(np.array([0, size]), members, members, np.ones(1)))
    assert term.compute_cost(values[None]) == pytest.approx(members @ (np.sort(values) - values), rel=1e-9)
