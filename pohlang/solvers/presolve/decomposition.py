"""Split a large problem into independent subproblems, and reorder the rows of each for cache locality."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.ir.laplacian import LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import BlockTerm
from pohlang.ir.problem import Problem
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import Term
from pohlang.ir.union_find import label_components
from pohlang.numerics.sorting import argsort_int32, invert_permutation
from pohlang.numerics.types import Floats
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.progress import ProgressCallback
from pohlang.solvers.admm.loop import solve_admm
from pohlang.solvers.admm.warm_start import WarmStart
from pohlang.solvers.dual_newton import can_solve_by_dual_newton, solve_dual_newton
from pohlang.solvers.feasibility.infeasibility import InfeasibilityCertificate, InfeasibleProblem, map_path_rows
from pohlang.solvers.presolve.extreme_labels import isolate_extreme_labels
from pohlang.solvers.presolve.variable_aggregation import aggregate_variables
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import Heuristic, SolverSettings

# Like the builtin `map`, but it may run the calls on other machines.
type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
# Returns the value cached under a key, and calls the function to build it on a miss.
type CacheLookup = Callable[[Hashable, Callable[[], Any]], Any]

_MAX_SUBPROBLEMS = 64


@dataclass(frozen=True, eq=False)
class _DecomposedWarmStart:
    structure_key: tuple[object, ...]
    subsets: tuple[RowSubset, ...]  # empty if the problem was neither split nor reordered
    warm_starts: tuple[WarmStart, ...]


class _SubproblemTask(NamedTuple):
    problem: Problem
    settings: SolverSettings
    warm_start: WarmStart | None


def _get_structure_key(term: Term) -> object:
    """Return a key for the rows that `term` couples, which does not depend on its weights or labels."""
    if isinstance(term, SqrtLaplacianPenalty):
        return SqrtLaplacianPenalty, term.penalty.graph
    if isinstance(term, GroupSumConstraint):
        return term.groups.tobytes()
    return (
        term.blocks if isinstance(term, BlockTerm) else term.graph if isinstance(term, LaplacianPenalty) else type(term)
    )


def _partition_rows(problem: Problem, settings: SolverSettings) -> tuple[RowSubset, ...]:
    """Return the rows of each subproblem, or an empty tuple to solve `problem` unchanged."""
    row_count = problem.row_count
    if row_count < settings.decomposition_min_rows:
        return ()
    order, boundaries = problem.row_permutation if settings.is_enabled(Heuristic.REORDERING) else None, [0, row_count]
    if problem.features is None and settings.is_enabled(Heuristic.DECOMPOSITION):
        component_ids = label_components(
            row_count, filter(None, (term.get_coupled_rows() for term in problem.terms)), row_count // 2
        )
        sizes = np.bincount(component_ids)
        if sizes.max() <= row_count // 2:  # otherwise the threads are better used within the largest component
            order = np.arange(row_count) if order is None else order
            order = order[argsort_int32(component_ids[order])]
            ends, step = np.cumsum(sizes), max(settings.subproblem_min_rows, row_count // _MAX_SUBPROBLEMS)
            inner_boundaries = ends[np.searchsorted(ends, np.arange(step, row_count, step))]
            boundaries = np.unique([*boundaries, *inner_boundaries]).tolist()
    if order is None:
        return ()
    positions = invert_permutation(order)
    return tuple(RowSubset(order[start:stop], positions, start) for start, stop in pairwise(boundaries))


def _solve_subproblem(
    task: _SubproblemTask, report_progress: ProgressCallback = lambda _: None
) -> SolverResult | InfeasibilityCertificate:
    """Return a certificate of infeasibility instead of raising it, so that the caller can map its rows."""
    problem, settings, warm_start = task
    nonempty = replace(problem, terms=tuple(term for term in problem.terms if not term.is_empty))
    aggregation = aggregate_variables(nonempty, settings)
    try:
        result = solve_dual_newton(nonempty, settings) if can_solve_by_dual_newton(nonempty, settings) else None
        result = result or solve_admm(
            aggregation.reduced_problem if aggregation else nonempty, settings, warm_start, report_progress
        )
    except InfeasibleProblem as error:
        return error.certificate
    result = aggregation.postsolve(result) if aggregation else result
    duals_by_term = dict(zip(nonempty.proximal_terms, result.duals, strict=True))
    duals = tuple(duals_by_term.get(term, np.zeros(problem.row_count)) for term in problem.proximal_terms)
    return replace(result, duals=duals)


def solve_decomposed(
    problem: Problem,
    settings: SolverSettings,
    previous_result: SolverResult | None,
    report_progress: ProgressCallback,
    map_function: MapFunction | None,
    return_warm_start: bool,
    cache_lookup: CacheLookup | None,
) -> SolverResult:
    key = (problem.shape, *(_get_structure_key(term) for term in problem.terms if not isinstance(term, SquaredLoss)))
    previous: _DecomposedWarmStart | None = previous_result.warm_start if previous_result else None
    warm_starts: Sequence[WarmStart | None]
    if previous and previous.structure_key == key:
        subsets, warm_starts = previous.subsets, previous.warm_starts
    else:
        cache_lookup = cache_lookup or (lambda _, build: build())
        subsets = isolate_extreme_labels(problem)  # depends on the labels, so it is not cached
        subsets = subsets or cache_lookup(("decomposition", key), lambda: _partition_rows(problem, settings))
        warm_starts = [None] * max(len(subsets), 1)
    # If every subproblem reaches 99% of the tolerance, the whole problem reaches the tolerance.
    subproblem_settings = replace(settings, tolerance=0.99 * settings.tolerance)

    def build_task(index: int) -> _SubproblemTask:
        if not subsets:
            return _SubproblemTask(problem, settings, warm_starts[index])
        return _SubproblemTask(problem.restrict_to_rows(subsets[index]), subproblem_settings, warm_starts[index])

    def drop_unused_state(result: SolverResult | InfeasibilityCertificate) -> SolverResult | InfeasibilityCertificate:
        return (
            result
            if return_warm_start or isinstance(result, InfeasibilityCertificate)
            else replace(result, warm_start=None)
        )

    def solve_locally(index: int) -> SolverResult | InfeasibilityCertificate:
        result = drop_unused_state(_solve_subproblem(build_task(index)))
        report_progress((index + 1) / len(warm_starts))
        return result

    indices = range(len(warm_starts))
    if len(indices) == 1:
        responses = [drop_unused_state(_solve_subproblem(build_task(0), report_progress))]
    elif map_function:
        responses = [drop_unused_state(result) for result in map_function(_solve_subproblem, map(build_task, indices))]
    else:
        responses = parallel_map(solve_locally, indices)
    results: list[SolverResult] = []
    for index, response in enumerate(responses):
        if isinstance(response, InfeasibilityCertificate):
            raise InfeasibleProblem(response.map_rows(subsets[index].rows) if subsets else response)
        results.append(response)
    combined = _combine_results(problem, subsets, results) if subsets else results[0]
    if subsets:
        is_reordered = problem.row_permutation is not None and settings.is_enabled(Heuristic.REORDERING)
        split_count = (len(subsets) - 1) * settings.is_enabled(Heuristic.DECOMPOSITION)
        activations = Counter({Heuristic.DECOMPOSITION: split_count, Heuristic.REORDERING: int(is_reordered)})
        # The whole problem can be within the tolerance although one subproblem is not.
        gap = (combined.objective - (combined.lower_bound or 0.0)) / max(
            combined.objective, problem.gap_denominator_floor
        )
        converged = combined.converged or gap <= settings.tolerance
        combined = replace(combined, converged=converged, activations=combined.activations + activations)
    state = _DecomposedWarmStart(key, subsets, tuple(result.warm_start for result in results))
    return replace(combined, warm_start=state if return_warm_start else None)


def _combine_results(problem: Problem, subsets: Sequence[RowSubset], results: Sequence[SolverResult]) -> SolverResult:
    rows = np.concatenate([subset.rows for subset in subsets])

    def restore_row_order(arrays: Iterable[Floats]) -> Floats:
        concatenated = np.concatenate(list(arrays), axis=-1)
        restored = np.empty(concatenated.shape)
        restored[..., rows] = concatenated
        return restored

    arrays_by_field = zip(*((result.values, *result.duals) for result in results), strict=True)
    values, *duals = parallel_map(restore_row_order, arrays_by_field)
    variables = values
    if problem.feature_count:  # then there is only one subproblem
        variables = results[0].variables.copy()
        if problem.has_row_offsets:
            variables[:, problem.feature_count + rows] = results[0].variables[:, problem.feature_count :]
    slowest = max(results, key=lambda result: result.iteration_count)
    cycles = (map_path_rows(result.tying_cycle, subset.rows) for result, subset in zip(results, subsets, strict=True))
    return replace(
        slowest,
        variables=variables,
        values=values,
        objective=sum(result.objective for result in results),
        lower_bound=sum(result.lower_bound or 0.0 for result in results),
        duals=tuple(duals),
        converged=all(result.converged for result in results),
        tying_cycle=next(filter(None, cycles), ()),
        cycle_row_count=sum(result.cycle_row_count for result in results),
        activations=sum((result.activations for result in results), Counter()),
    )
