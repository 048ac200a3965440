"""Rounds one target, or a group of linked targets, and verifies the result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.compile.lower_target import CompiledTarget
from pohlang.data.bound_expansion import ExpandedBound, get_group_keys
from pohlang.errors import ConvergenceError, InfeasibleError
from pohlang.ir.dominance import DominanceConstraint
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint
from pohlang.numerics.types import Floats
from pohlang.rounding.grid import Grid
from pohlang.rounding.integer_program import solve_integer_program
from pohlang.rounding.lattice import DivergentClosure, TargetLattice
from pohlang.rounding.linear_system import RoundingConstraints, expand_group_bounds
from pohlang.rounding.local_search import repair_inequalities
from pohlang.runtime.formatting import format_number

_MAX_RELAXED_BOUNDS = 3
_STEP_HINT = "use a smaller step or another offset, or relax a hard rule or bound"


class GroupRounder:
    """Arrays of values have the shape targets × rows, in the columns' units."""

    def __init__(self, targets: Sequence[CompiledTarget], context: CompilationContext) -> None:
        """Raise `InfeasibleError` if the grid cannot satisfy the hard rules and row bounds, or any one total."""
        self._targets, self._context = targets, context
        statements = [target.statement for target in targets]
        roundings = {target.name: target.rounding for target in statements if target.rounding}
        self._span = next(iter(roundings.values())).span
        self._requirement = " and ".join(
            f"{name} rounded to {Grid.from_statement(rounding).describe()}" for name, rounding in roundings.items()
        )
        lower, upper, self.system = expand_group_bounds(statements, context.dataset)
        self.lattices = list(map(self._build_lattice, targets, lower, upper, strict=True))
        self._require_attainable_limits()

    def round_values(
        self, optimum: Floats, infeasibility: InfeasibleError | None = None, interior_points: Iterable[Floats] = ()
    ) -> Floats:
        """Return feasible values near `optimum`. `infeasibility` is that of the tightened problem, if it has any.

        `interior_points` satisfy the totals with increasing slack. They are read only while the search fails.
        """
        try:
            start = self._round_to_lattices(optimum)
            values = self._repair_values(start, optimum)
            if values is None and infeasibility:
                raise self._build_error(infeasibility.message, self._suggest_limit(start, optimum))
            for point in interior_points if values is None else ():
                if (values := self._repair_values(self._round_to_lattices(point), point)) is not None:
                    break
            if values is None:
                values = self._search_exhaustively(start, optimum)
        except DivergentClosure as error:
            raise self._build_cycle_error(error.row) from None
        if values is None or not all(map(self._satisfies_hard_rules, self._targets, values, strict=True)):
            raise ConvergenceError(
                f"with {self._requirement}, the search found no values that satisfy {self._describe_constraints()}",
                self._span,
                self._suggest_limit(start, optimum) if values is None else _STEP_HINT,
            )
        return values

    def _round_to_lattices(self, values: Floats) -> Floats:
        return np.stack([lattice.round_values(row) for lattice, row in zip(self.lattices, values, strict=True)])

    def _build_lattice(self, target: CompiledTarget, lower: Floats, upper: Floats) -> TargetLattice:
        statement, dataset = target.statement, self._context.dataset
        grid = Grid.from_statement(statement.rounding) if statement.rounding else None
        terms = [term for term in target.problem.terms if isinstance(term, OrderConstraint | DominanceConstraint)]
        try:
            lattice = TargetLattice(terms, lower, upper, grid, statement.kind == "log")
        except DivergentClosure as error:
            raise self._build_cycle_error(error.row) from None
        if (is_empty := (lattice.lower > lattice.upper) & (grid is not None)).any():
            row = int(is_empty.argmax())
            low, high = (
                _format_amount(max(lower[row], 0) if statement.kind == "log" else lower[row]),
                _format_amount(upper[row]),
            )
            raise self._build_error(
                f"no value fits {dataset.get_id(row)}, which must be between {low} and {high} "
                f"({_describe_row_bounds(statement)})"
            )
        if (has_conflict := lattice.find_conflicts()).any():
            row = int(has_conflict.argmax())
            rule_names = ", ".join(dict.fromkeys(term.name for term in terms))
            raise self._build_error(
                f"the hard rules ({rule_names}) require {dataset.get_id(row)} to be at least "
                f"{_format_amount(lattice.lowest[row])}, but it may be at most {_format_amount(upper[row])} "
                f"({_describe_row_bounds(statement)})"
            )
        return lattice

    def _require_attainable_limits(self) -> None:
        min_excess = self.system.compute_unavoidable_excess(self.lattices)
        if not (is_unattainable := min_excess > 0).any():
            return
        index, dataset = int(is_unattainable.argmax()), self._context.dataset
        expanded, group = self.system.locate_inequality(index)
        bound, rows = expanded.statement, expanded.first_rows[group : group + 1]
        group_name = ", ".join(get_group_keys(bound.per, rows, dataset)[0].values())
        location = f" for {group_name if bound.is_total else dataset.get_id(rows[0])}" * (
            bool(bound.per) or not bound.is_total
        )
        amount = _format_amount(min_excess[index])
        hint = _format_remedy(expanded, group, float(min_excess[index]))
        raise self._build_error(
            f"the bound on line {bound.span and bound.span.line} is missed by at least {amount}{location}", hint
        )

    def _suggest_limit(self, start: Floats, optimum: Floats) -> str:
        """Round without one bound at a time, and return a hint with a limit at which the result is feasible."""
        stops = np.cumsum([len(expanded.first_rows) for expanded in self.system.bounds])
        candidates = sorted(zip(self.system.bounds, stops, strict=True), key=lambda entry: len(entry[0].first_rows))
        for expanded, stop in candidates[:_MAX_RELAXED_BOUNDS]:
            constants, inequalities = self.system.constants.copy(), slice(stop - len(expanded.first_rows), stop)
            constants[inequalities] = -np.inf
            values = self._repair_values(start, optimum, replace(self.system, constants=constants))
            if values is not None and (excess := self.system.compute_excess(values.ravel())[inequalities]).max() > 0:
                return _format_remedy(expanded, int(excess.argmax()), float(excess.max()))
        return _STEP_HINT

    def _repair_values(
        self, values: Floats, optimum: Floats, system: RoundingConstraints | None = None
    ) -> Floats | None:
        if not len(self.system.constants):
            return values
        weights = np.stack(list(map(_compute_distance_weights, self._targets, optimum, strict=True)))
        return repair_inequalities(system or self.system, self.lattices, values, optimum, weights)

    def _search_exhaustively(self, start: Floats, optimum: Floats) -> Floats | None:
        result = solve_integer_program(self.system, self.lattices, start)
        if result.is_infeasible:
            raise self._build_error(
                f"no values satisfy {self._describe_constraints()}", self._suggest_limit(start, optimum)
            )
        if result.values is None:
            return None
        values = [
            lattice.round_values(row) if lattice.grid else lattice.compute_closure(row, 1)
            for lattice, row in zip(self.lattices, result.values, strict=True)
        ]
        return self._repair_values(np.stack(values), optimum)

    def _satisfies_hard_rules(self, target: CompiledTarget, values: Floats) -> bool:
        """Count the broken pairs, independently of the graph that the rounding used."""
        scores, rules = target.scaler.convert_to_scores(values), target.statement.rules
        return not any(
            self._context.get_relation(rule.name).count_pairs(rule.head, scores).broken
            for rule in rules
            if rule.head.hard
        )

    def _describe_constraints(self) -> str:
        statements = [target.statement for target in self._targets]
        names = [rule.name for target in statements for rule in target.rules if rule.head.hard]
        names += [
            f"the bound on line {bound.span.line}" for target in statements for bound in target.bounds if bound.span
        ]
        return ", ".join(dict.fromkeys(names))

    def _build_cycle_error(self, row: int) -> InfeasibleError:
        return self._build_error(
            f"the hard rules leave no room: their margins form a cycle through {self._context.dataset.get_id(row)}"
        )

    def _build_error(self, reason: str, hint: str = _STEP_HINT) -> InfeasibleError:
        return InfeasibleError(f"with {self._requirement}, {reason}", self._span, hint)


def _format_amount(amount: float) -> str:
    return format_number(float(amount), 10)


def _format_remedy(expanded: ExpandedBound, group: int, excess: float) -> str:
    """Return a hint that relaxes the limit of `group` by `excess`, rounded up to 4 significant digits."""
    bound, unit = expanded.statement, 10.0 ** (np.floor(np.log10(excess)) - 3)
    amount, sign = unit * np.ceil(excess / unit - 1e-6), 1 if bound.side == "most" else -1
    if expanded.right.coefficients:
        remedy = f"{'raise' if sign > 0 else 'lower'} its limit by {_format_amount(amount)}"
    else:
        remedy = f"change its limit to {format_number(float(expanded.right.constants[group] + sign * amount), 14)}"
    return f"for the bound on line {bound.span and bound.span.line}, {remedy}; or use a smaller step"


def _describe_row_bounds(target: typed_ast.TargetDefinition) -> str:
    bounds = (
        bound
        for bound in target.bounds
        if isinstance(bound, typed_ast.RowBound)
        or (isinstance(bound, typed_ast.LinearBound) and not bound.is_total and len(bound.targets) == 1)
    )
    return ", ".join(dict.fromkeys(f"the bound on line {bound.span.line}" for bound in bounds if bound.span))


def _compute_distance_weights(target: CompiledTarget, optimum: Floats) -> Floats:
    """Return the approximate curvature of the objective in each value."""
    weights = np.full(len(optimum), 1e-3 * target.problem.total_fit_weight / len(optimum))
    for term, _ in target.get_terms("fit"):
        if isinstance(term, SquaredLoss):
            weights += term.weights[0]
    return weights / (target.scaler.scale * (optimum if target.scaler.kind == "log" else 1.0)) ** 2
