"""The gradients of a target's terms. At the optimum they sum to zero on each free row."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pohlang.compile.origin import TermKind
from pohlang.ir.laplacian import SqrtLaplacianPenalty
from pohlang.ir.problem import Problem
from pohlang.ir.term import LocalQuadratic, SmoothTerm, Term
from pohlang.numerics.types import Floats, Ints
from pohlang.results.solved_target import SolvedTarget
from pohlang.runtime.progress import track_progress
from pohlang.solvers.dispatch import get_default_tolerance, solve_problem

REMAINDER = "solver's remainder"
PULL_TOLERANCE = 1e-9  # relative to the label scale: a smaller pull is rounding error

_DEGENERATE_VIEW_TOLERANCE = 1e-6  # relative to the label scale: a view with smaller differences is constant
_MAX_SMALL_PROBLEM_SIZE = 20_000  # in values; up to this size a much tighter solve is cheap
_MIN_WORK_BUDGET = 20_000_000  # iterations × values that an additional solve may always use


type PullKind = TermKind | Literal["coupling", "remainder"]


class PullKey(NamedTuple):
    """The grouping key of a pull: the gradients of terms with equal keys are summed."""

    kind: PullKind
    name: str


REMAINDER_KEY = PullKey("remainder", REMAINDER)


def _solve_variant(original: SolvedTarget, problem: Problem, tolerance: float, title: str) -> SolvedTarget:
    max_iterations = max(3 * original.result.iteration_count + 50, _MIN_WORK_BUDGET // problem.labels.size)
    with track_progress(title) as advance:
        result = solve_problem(problem, "auto", tolerance, advance, max_iterations=max_iterations)
    return SolvedTarget(replace(original.compiled, problem=problem), result, original.calibration)


class TermGradients:
    """Expresses gradients as pulls: under squared loss, a label's pull is its distance from the value.

    Additional solves are cached, so explaining a second row is fast.
    """

    def __init__(self, solved: SolvedTarget) -> None:
        self.solved, self.problem, scaler = solved, solved.compiled.problem, solved.compiled.scaler
        # The derivative of the objective, in standardized units, that equals a pull of 1
        label_weight = self.problem.total_fit_weight / solved.compiled.labelled.sum()
        self.gradient_per_pull = (1 if scaler.logistic else 2) * label_weight / scaler.scale
        self._relaxed_solutions: dict[PullKey, SolvedTarget | None] = {}

    def get_key(self, term: Term) -> PullKey:
        return PullKey(self.solved.compiled.origins[term].kind, term.name)

    def get_terms(self, key: PullKey) -> list[Term]:
        return [term for term in self.problem.terms if self.get_key(term) == key]

    @cached_property
    def _degenerate_views(self) -> list[SqrtLaplacianPenalty]:
        """The views on which the values are constant. The square root is not differentiable there."""
        views = (term for term in self.problem.terms if isinstance(term, SqrtLaplacianPenalty))
        return [
            view
            for view in views
            if view.compute_cost(self.solved.variables[view.argument]) < _DEGENERATE_VIEW_TOLERANCE * view.weight
        ]

    @property
    def _coupling_term_name(self) -> str | None:
        """The name of whatever couples the row to others and balances its terms; the shares are not unique."""
        shared = (
            []
            if self.problem.has_row_offsets
            else ["shared network" if self.problem.network else "shared coefficients"]
        )
        return " and ".join([*dict.fromkeys(view.name for view in self._degenerate_views), *shared]) or None

    @cached_property
    def local_quadratics(self) -> dict[Term, LocalQuadratic]:
        smooth = (term for term in self.row_terms if isinstance(term, SmoothTerm))
        return {term: term.compute_derivatives(self.solved.variables[term.argument]) for term in smooth}

    @cached_property
    def multipliers(self) -> dict[Term, Floats]:
        return dict(zip(self.problem.proximal_terms, self.solved.result.duals, strict=True))

    @property
    def row_terms(self) -> list[Term]:
        """The terms that depend on a row's free offset."""
        terms = self.problem.terms
        return [term for term in terms if term.argument in ("values", "free") and term not in self._degenerate_views]

    def _get_gradient(self, term: Term, row: int, output: int) -> float:
        gradient = self.local_quadratics[term].gradient if term in self.local_quadratics else self.multipliers[term]
        return float(gradient[output, row] if gradient.ndim == 2 else gradient[row])

    def compute_row_pulls(self, terms: list[Term], outputs: Ints) -> Floats:
        """Return the total pull of `terms` on each row's entry of `outputs`, positive upward."""
        pulls = np.zeros(len(outputs))
        for term in terms:
            gradient = self.local_quadratics[term].gradient if term in self.local_quadratics else self.multipliers[term]
            if gradient.ndim == 2:
                pulls -= gradient[outputs, np.arange(len(outputs))]
            else:
                pulls -= gradient * (outputs == getattr(term, "output_index", 0))
        return pulls / self.gradient_per_pull

    def compute_pulls(self, row: int, output: int) -> dict[PullKey, float]:
        """Each term's pull, positive upward. The last is whatever makes them add up to zero."""
        gradients: dict[PullKey, float] = defaultdict(float)
        for term in self.row_terms:
            spans_outputs = term in self.multipliers and self.multipliers[term].ndim == 2
            if spans_outputs or getattr(term, "output_index", None) in (None, output):
                gradients[self.get_key(term)] += self._get_gradient(term, row, output)
        tolerance = PULL_TOLERANCE * self.solved.compiled.scaler.scale
        pulls = {key: float(-gradient / self.gradient_per_pull) for key, gradient in gradients.items()}
        pulls = {
            key: pull if abs(pull) > tolerance else 0.0
            for key, pull in pulls.items()
            if pull or key.kind not in ("anchor", "probability_range")
        }
        residual = 0.0 - sum(pulls.values())
        if self._coupling_term_name or abs(residual) > PULL_TOLERANCE * max(map(abs, pulls.values()), default=0.0):
            pulls[PullKey("coupling", self._coupling_term_name) if self._coupling_term_name else REMAINDER_KEY] = (
                residual
            )
        return pulls

    def refine_for_row(self, row: int, output: int) -> TermGradients:
        """Return these gradients or, if their remainder on `row` is too large, those of a tighter solve.

        A gap of 10⁻⁶ determines the values, but the multipliers only to about its square root.
        """

        def get_remainder(gradients: TermGradients) -> float:
            return abs(gradients.compute_pulls(row, output).get(REMAINDER_KEY, 0.0))

        size = max([*map(abs, self.compute_pulls(row, output).values()), 1e-2 * self.solved.compiled.scaler.scale])
        if get_remainder(self) <= (1e-6 if self.is_small else 1e-3) * size:
            return self
        return min(self, self._refined, key=get_remainder)

    @property
    def is_small(self) -> bool:
        return self.problem.labels.size <= _MAX_SMALL_PROBLEM_SIZE

    @cached_property
    def _refined(self) -> TermGradients:
        tolerance = get_default_tolerance(self.problem) * (1e-6 if self.is_small else 1e-2)
        refined = _solve_variant(self.solved, self.problem, tolerance, f"Refining {self.solved.name}")
        return (
            TermGradients(refined)
            if refined.gap is not None and refined.gap <= get_default_tolerance(self.problem)
            else self
        )

    def solve_without(self, key: PullKey) -> SolvedTarget | None:
        """Return the optimum without the hard rule or bound `name`, or None if the solver does not converge."""
        if key not in self._relaxed_solutions:
            self._relaxed_solutions[key] = self._solve_relaxed(key) if self.is_active(key) else self.solved
        return self._relaxed_solutions[key]

    def is_active(self, key: PullKey) -> bool:
        """Return whether the term `name` has a non-zero multiplier on any row."""
        return any(np.any(self.multipliers[term]) for term in self.get_terms(key))

    def _solve_relaxed(self, key: PullKey) -> SolvedTarget | None:
        compiled = self.solved.compiled
        problem = replace(self.problem, terms=tuple(term for term in self.problem.terms if self.get_key(term) != key))
        bounds = {name: bound for name, bound in compiled.bounds.items() if self.get_key(bound.term) != key}
        original = replace(self.solved, compiled=replace(compiled, bounds=bounds))
        relaxed = _solve_variant(original, problem, get_default_tolerance(problem), f"Solving without {key.name}")
        return relaxed if relaxed.result.converged else None
