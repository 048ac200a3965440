"""Joins the targets that bounds link into one problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.compile.lower_bounds import LoweredBound, lower_linear_bound, lower_linked_bound
from pohlang.compile.lower_target import CompiledTarget
from pohlang.compile.origin import TermOrigin
from pohlang.errors import ModelError, attach_span
from pohlang.ir.problem import Problem
from pohlang.ir.stacking import StackedProblem, stack_problems
from pohlang.ir.term import Term
from pohlang.numerics.types import Floats


@dataclass(frozen=True, eq=False)
class LinkedTargets:
    targets: Sequence[CompiledTarget]  # each without its links
    stack: StackedProblem
    problem: Problem  # the stack with the links
    links: Mapping[typed_ast.LinearBound, LoweredBound]  # their terms act on the stacked rows


def get_links(target: typed_ast.TargetDefinition) -> dict[str, typed_ast.LinearBound]:
    """Return the bounds that link `target` to other targets, by the name of their term."""
    return {
        f"bound {position}": bound
        for position, bound in enumerate(target.bounds, 1)
        if isinstance(bound, typed_ast.LinearBound) and len(bound.targets) > 1
    }


def link_targets(targets: Sequence[CompiledTarget], context: CompilationContext) -> LinkedTargets:
    for target in targets:
        if target.comparison:
            message = f"`{target.statement.name}` is fitted `as comparison`, so no bound can link it to another target"
            raise ModelError(message, next(iter(get_links(target.statement).values())).span, "bound it by columns")
    scalers = {target.statement.name: target.scaler for target in targets}
    statements = dict.fromkeys(bound for target in targets for bound in get_links(target.statement).values())
    links = {
        bound: lower_linked_bound(bound, f"link {position}", scalers, context)
        for position, bound in enumerate(statements, 1)
    }
    with attach_span(next(iter(statements)).span):
        stack = stack_problems([target.problem for target in targets])
    terms = (*stack.problem.terms, *(link.term for link in links.values() if not link.term.is_empty))
    return LinkedTargets(targets, stack, replace(stack.problem, terms=terms), links)


def lower_all_links(
    targets: Mapping[str, CompiledTarget], context: CompilationContext
) -> Iterator[tuple[typed_ast.LinearBound, Term]]:
    """Yield each link with a term that acts on the stacked rows of that link's own targets."""
    for bound in dict.fromkeys(bound for target in targets.values() for bound in get_links(target.statement).values()):
        term = lower_linked_bound(bound, "link", {name: targets[name].scaler for name in bound.targets}, context).term
        if not term.is_empty:
            yield bound, term


def add_conditional_links(
    target: CompiledTarget, values: Mapping[str, Floats], context: CompilationContext
) -> CompiledTarget:
    """Return `target` with its links as bounds of its own, in which the other targets are fixed at `values`.

    The joint optimum is also optimal for this problem, with the same duals.
    """
    name, bounds, origins = target.statement.name, dict(target.bounds), dict(target.origins)
    other_values = {other: numbers for other, numbers in values.items() if other != name}
    terms: list[Term] = list(target.problem.terms)
    for term_name, link in get_links(target.statement).items():
        bounds[term_name] = lower_linear_bound(link, term_name, target.scaler, context, other_values)
        term = bounds[term_name].term
        origins[term] = TermOrigin("bound", link)
        terms += [] if term.is_empty else [term]
    return replace(target, problem=replace(target.problem, terms=tuple(terms)), origins=origins, bounds=bounds)
