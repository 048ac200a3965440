"""Names the statements that make sums or links infeasible, and the nearest limits that would be feasible."""

import math
from collections.abc import Mapping, Sequence

from pohlang.check import typed_ast
from pohlang.compile.lower_bounds import LoweredBound, LoweredSumBound
from pohlang.data import Dataset
from pohlang.errors import InfeasibleError
from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.term import Term
from pohlang.runtime.formatting import format_number
from pohlang.solvers.feasibility.linear_program import FeasibilityProgram, Relaxation
from pohlang.syntax.suggestions import join_words

_MAX_RELAXATIONS = 3  # each needs a linear program
_SIGNIFICANT_DIGITS = 10


def format_limit(limit: float, sign: int) -> str:
    """Format `limit`, rounded up if `sign` is 1 and down if it is -1, so that the printed limit is feasible too."""
    step = 10.0 ** (math.floor(math.log10(abs(limit))) + 1 - _SIGNIFICANT_DIGITS) if 1e-290 < abs(limit) < 1e290 else 0
    return format_number(sign * math.ceil(sign * limit / step - 1e-2) * step if step else limit, _SIGNIFICANT_DIGITS)


def describe_rounding(targets: Sequence[typed_ast.TargetDefinition]) -> str:
    """Return the qualifier of a nearest limit, which is computed for unrounded values."""
    return " before rounding" if any(target.rounding for target in targets) else ""


def build_conflict_error(
    problem: Problem,
    statements: Mapping[Term, typed_ast.TypedNode | None],
    bounds: Mapping[Term, LoweredBound],
    targets: Sequence[typed_ast.TargetDefinition],
    dataset: Dataset,
) -> InfeasibleError:
    """Describe why `problem` is infeasible. `statements` and `bounds` give the source of its terms."""
    program = FeasibilityProgram(problem)
    terms = program.find_conflict() or [term for term in problem.terms if term.is_hard]
    terms.sort(key=lambda term: _get_line(statements[term]))
    totals = [term for term in terms if isinstance(term, GroupSumConstraint)]
    hints = []
    for total in totals[:_MAX_RELAXATIONS]:
        bound, statement = bounds[total], statements[total]
        assert isinstance(bound, LoweredSumBound) and isinstance(statement, typed_ast.SumBound | typed_ast.LinearBound)
        if not math.isnan(bound.unit) and (relaxation := program.find_relaxation(total)):
            hints.append(_describe_relaxation(relaxation, bound, statement, dataset) + describe_rounding(targets))
    names = list(dict.fromkeys(_describe_statement(statements[term]) for term in terms))
    target_names = [target.name for target in targets]
    message = f"the limits on {join_words(target_names, 'and')} cannot all hold: {join_words(names, 'and')} "
    message += "contradict each other" if len(names) > 1 else "contradicts itself"
    statement = statements[totals[-1] if totals else terms[-1]]
    return InfeasibleError(
        message, statement.span if statement else None, "; or ".join(hints) or "relax these statements"
    )


def _get_line(statement: typed_ast.TypedNode | None) -> int:
    return statement.span.line if statement and statement.span else 0


def _describe_statement(statement: typed_ast.TypedNode | None) -> str:
    if isinstance(statement, typed_ast.RuleStatement):
        return f"the hard rule {statement.name}"
    return f"the bound on line {_get_line(statement)}"


def _describe_relaxation(
    relaxation: Relaxation,
    bound: LoweredSumBound,
    statement: typed_ast.SumBound | typed_ast.LinearBound,
    dataset: Dataset,
) -> str:
    total, amount = relaxation.total, relaxation.amount * bound.unit
    row_id, location = dataset.get_id(relaxation.row % len(dataset)), ""
    if len(total.bounds) > 1:
        location = f" (for the group of {row_id})" if statement.per else f" (for {row_id})"
    if (bound.limits == bound.limits[0]).all():  # false for NaN, the limit of a side that has a target
        change = f"a limit of {format_limit(bound.limits[0] + total.sign * amount, total.sign)}"
    else:
        change = f"a limit that is {format_limit(amount, 1)} {'higher' if total.sign > 0 else 'lower'}"
    return f"on line {_get_line(statement)}, {change} would do{location}"
