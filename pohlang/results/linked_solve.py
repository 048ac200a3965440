"""Solves linked targets as one problem, and divides the result among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pohlang.compile.context import CompilationContext
from pohlang.compile.linking import LinkedTargets, add_conditional_links, link_targets
from pohlang.compile.lower_target import CompiledTarget
from pohlang.errors import InfeasibleError
from pohlang.ir.problem import Problem
from pohlang.ir.term import Term
from pohlang.numerics.types import Floats
from pohlang.results.bound_conflicts import build_conflict_error
from pohlang.results.diagnostics import build_infeasible_error
from pohlang.results.solved_target import SolvedTarget
from pohlang.solvers.feasibility.infeasibility import InfeasibleProblem
from pohlang.solvers.feasibility.repair import FeasibleSet
from pohlang.solvers.result import SolverResult


def solve_linked_targets(
    targets: Sequence[CompiledTarget],
    context: CompilationContext,
    solve: Callable[[Problem, float], SolverResult],
    tolerance: float,
) -> list[SolvedTarget]:
    """Return a solution for each of `targets`. Each reports the relative gap of the joint problem."""
    linked = link_targets(targets, context)
    try:
        result = solve(linked.problem, tolerance)
    except InfeasibleProblem as error:
        raise _build_joint_error(linked, error, context) from None
    unlinked = list(_split_result(linked, result))
    if not result.converged:
        return unlinked
    values = {solved.name: solved.values for solved in unlinked}
    stacked_duals = dict(zip(linked.problem.proximal_terms, result.duals, strict=True))
    solutions = []
    for solved, rows in zip(unlinked, linked.stack.row_segments, strict=True):
        compiled, duals = add_conditional_links(solved.compiled, values, context), list(solved.result.duals)
        for term in compiled.problem.proximal_terms[len(duals) :]:
            link = next(link for bound, link in linked.links.items() if bound == compiled.origins[term].statement)
            duals.append(stacked_duals[link.term][rows.indices])
        solutions.append(SolvedTarget(compiled, replace(solved.result, duals=tuple(duals))))
    return solutions


def _split_result(linked: LinkedTargets, result: SolverResult) -> Iterator[SolvedTarget]:
    """Yield each target's part of `result`, without the links."""
    stack, gap = linked.stack, None
    if result.lower_bound is not None:
        gap = (result.objective - result.lower_bound) / max(result.objective, linked.problem.gap_denominator_floor)
    stacked_duals: dict[Term, Floats] = dict(zip(linked.problem.proximal_terms, result.duals, strict=True))
    for index, (target, rows) in enumerate(zip(linked.targets, stack.row_segments, strict=True)):
        problem, variables = target.problem, stack.extract_variables(result.variables, index)
        values = result.values[:, rows.indices]
        objective = problem.compute_objective({**problem.apply_forward(variables), "values": values})
        cycle = [edge for edge in result.tying_cycle if rows.start <= edge.row < rows.stop]
        part = replace(
            result,
            variables=variables,
            values=values,
            objective=objective,
            lower_bound=None if gap is None else objective - gap * max(objective, problem.gap_denominator_floor),
            duals=tuple(stacked_duals[stack.stacked_terms[term]][rows.indices] for term in problem.proximal_terms),
            tying_cycle=tuple(edge._replace(row=edge.row - rows.start) for edge in cycle),
            cycle_row_count=min(result.cycle_row_count, problem.row_count) if cycle else 0,
        )
        yield SolvedTarget(target, part)


def _build_joint_error(linked: LinkedTargets, error: InfeasibleProblem, context: CompilationContext) -> InfeasibleError:
    for target in linked.targets if not error.certificate.is_sum_bound else ():
        try:
            FeasibleSet(target.problem)
        except InfeasibleProblem as target_error:
            return build_infeasible_error(target_error.certificate, target, context.dataset)
    stacked_terms = linked.stack.stacked_terms
    statements = {link.term: bound for bound, link in linked.links.items()} | {
        stacked: target.origins[term].statement
        for target in linked.targets
        for term, stacked in stacked_terms.items()
        if term in target.origins
    }
    bounds = {link.term: link for link in linked.links.values()} | {
        stacked_terms[bound.term]: bound
        for target in linked.targets
        for bound in target.bounds.values()
        if bound.term in stacked_terms
    }
    definitions = [target.statement for target in linked.targets]
    return build_conflict_error(linked.problem, statements, bounds, definitions, context.dataset)
