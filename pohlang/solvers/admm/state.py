"""The ADMM iterates x, z and u, and their updates."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.numerics.types import Floats
from pohlang.runtime.parallel import parallel_map
from pohlang.solvers.admm.initial_rho import compute_initial_rho, compute_weight_ratio
from pohlang.solvers.admm.lagged_gradient import LaggedRuleModel
from pohlang.solvers.admm.linearization import LinearizedSplitVariables, update_minorants
from pohlang.solvers.admm.mixed_precision import create_mixed_precision_solver
from pohlang.solvers.admm.projected_x_update import ProjectedGradientSolver, create_projector
from pohlang.solvers.admm.term_fusion import FusedSplitVariables
from pohlang.solvers.admm.warm_start import WarmStart, restore_splits
from pohlang.solvers.admm.x_update import XUpdateSubproblem
from pohlang.solvers.certificate.certifier import Iterate
from pohlang.solvers.clique_hessian import CliqueHessianTerm
from pohlang.solvers.newton import NewtonCG, QuadraticModel
from pohlang.solvers.settings import ActivationCounts, Heuristic, SolverSettings
from pohlang.solvers.split_variables.blocks import BlockSplitVariables
from pohlang.solvers.split_variables.factory import create_split_variables

_DOMINANT_WEIGHT_RATIO = 3
_ACCURATE_PROJECTION_ITERATION = 1_000  # an accurate x-update takes hundreds of projections, each with a sort


class AdmmState:
    """`x_solver` holds x, and each of `splits` holds one proximal term's z, u and rho.

    `problem` is `original_problem` with surrogate terms, less the terms that `projector` enforces in the x-update.
    `certified_problem` has those terms last. The constructor performs the first iteration.
    """

    def __init__(
        self, original_problem: Problem, problem: Problem, settings: SolverSettings, warm_start: WarmStart | None
    ) -> None:
        self.activations: ActivationCounts = Counter()
        self.projector, self.certified_problem = create_projector(problem, settings), problem
        if self.projector:
            self.activations[Heuristic.ORDER_PROJECTION] += 1
            problem = replace(problem, terms=tuple(term for term in problem.terms if term not in self.projector.terms))
            self.certified_problem = replace(problem, terms=(*problem.terms, *self.projector.terms))
        self.problem, self.settings, self.iteration = problem, settings, 0
        self.curvature = 2 * problem.total_fit_weight / problem.row_count
        weight_ratios = (compute_weight_ratio(term, self.curvature) for term in original_problem.proximal_terms)
        self.has_dominant_rule = any(ratio > _DOMINANT_WEIGHT_RATIO for ratio in weight_ratios)
        self.is_warm_started = warm_start is not None
        self.is_slow_converging = False
        self.is_accurate_mode = False  # after a stall: float64, a tighter CG tolerance, and a wider range for rho
        self.is_x_solver_stale = True  # set whenever the x-update's Hessian or precision changes
        self.x_solver = NewtonCG(QuadraticModel(problem, warm_start.x)) if warm_start else self._solve_initial_point()
        self.splits = parallel_map(
            lambda term: create_split_variables(term, problem.row_count, settings), problem.proximal_terms
        )
        self.linearized_splits = [split for split in self.splits if isinstance(split, LinearizedSplitVariables)]
        self._linearization_iteration = 1
        self._count_split_activations()
        self._initialize_rho()
        if warm_start:
            restore_splits(self.splits, warm_start, settings, self.activations)
        lagged_terms = (term for term in problem.terms if isinstance(term, CliqueHessianTerm))
        self.lagged_models = [LaggedRuleModel(term, self.x_solver.arguments["values"]) for term in lagged_terms]
        self.activations[Heuristic.CLIQUE_HESSIAN] += len(self.lagged_models)
        self._center_iteration, self._center_count = 0, 1  # of the lagged models
        self._x_subproblem = XUpdateSubproblem(problem, self.splits, self.lagged_models, settings)
        self.alpha = 1.0  # the first update starts from z = 0
        self.update_z_and_u()
        if self.splits and settings.is_enabled(Heuristic.OVER_RELAXATION):
            self.alpha = settings.alpha
            self.activations[Heuristic.OVER_RELAXATION] += 1
        if warm_start:
            self.relinearize()

    @property
    def x(self) -> Floats:
        return self.x_solver.variables

    def update_x(self) -> None:
        """Approximately minimize the smooth terms plus Σ rho / 2 · ‖A x − z + u‖²_W."""
        if self.iteration >= self._center_iteration + self.settings.gradient_update_interval:
            self._update_lagged_models()
        if self.is_x_solver_stale and (self.splits or self.projector or self.lagged_models):
            self.x_solver, self.is_x_solver_stale = self._build_x_solver(), False
        if self.splits or self.lagged_models:
            linear_term = self.problem.sum_by_argument(split.rho * split.x_update_rhs for split in self.splits)
            for model in self.lagged_models:
                linear_term["values"] += model.linear_term
            self.x_solver.set_linear_term(linear_term)
        if not self.splits:
            self.x_solver.take_step(1e-2 if self.x_solver.is_quadratic else 0.1, 50 * self.iteration)
            return
        if self.is_accurate_mode and not (self.projector and self.iteration < _ACCURATE_PROJECTION_ITERATION):
            for _ in range(1 if self.x_solver.is_quadratic else 4):
                self.x_solver.take_step(1e-3, 300)
        else:
            self.x_solver.take_step(0.08 if self.is_slow_converging and self.has_dominant_rule else 0.12, 30)

    def update_z_and_u(self) -> float:
        """Apply each term's proximal operator, and return the squared primal residual Σ rho · ‖A x − z‖²_W."""
        self.iteration += 1
        arguments = self.x_solver.arguments
        return sum(split.rho * split.update_z_and_u(split.select_x(arguments), self.alpha) for split in self.splits)

    def relinearize(self) -> float:
        """Update the minorants of the linearized blocks at x, and return their error there before the update."""
        self._linearization_iteration = self.iteration
        return update_minorants(self.linearized_splits, self.x_solver, self.settings) if self.linearized_splits else 0.0

    def is_relinearization_due(self) -> bool:
        return self.iteration >= self._linearization_iteration + self.settings.relinearization_interval

    def recover_from_stall(self) -> None:
        if self.settings.is_enabled(Heuristic.STALL_RECOVERY) and not self.is_accurate_mode:
            self.is_accurate_mode = self.is_x_solver_stale = True
            self.activations[Heuristic.STALL_RECOVERY] += 1

    def build_iterate(self) -> Iterate:
        x_solver, problem = self.x_solver, self.certified_problem
        has_subproblem = problem.proximal_terms or self.lagged_models
        model = QuadraticModel(problem, self.x) if has_subproblem else x_solver.refresh_model()
        self._update_lagged_models()  # from the derivatives that `model` has just cached
        projection = x_solver.projection if isinstance(x_solver, ProjectedGradientSolver) else None
        return Iterate(self.iteration, model, self.splits, projection, self.is_slow_converging, self.is_accurate_mode)

    def _update_lagged_models(self) -> None:
        """Center the models at x. A new Hessian needs a new x-solver, so it waits until the count doubles."""
        self._center_iteration, self._center_count = self.iteration, self._center_count + 1
        for model in self.lagged_models:
            model.update_center(self.x_solver.arguments["values"])
            is_due = self.is_x_solver_stale or self._center_count.bit_count() == 1
            self.is_x_solver_stale = is_due or model.can_overshoot(self.x_solver.diagonals["values"])

    def _solve_initial_point(self) -> NewtonCG:
        """Start near the minimum of the smooth terms, with a Tikhonov term for the values that they leave free."""
        problem = self.problem
        x = np.zeros(problem.shape) if problem.feature_count else problem.labels
        has_rules = problem.proximal_terms or any(isinstance(term, CliqueHessianTerm) for term in problem.terms)
        if not (has_rules and self.settings.is_enabled(Heuristic.INITIAL_POINT)):
            return NewtonCG(QuadraticModel(problem, x))
        self.activations[Heuristic.INITIAL_POINT] += 1
        weights = np.full(problem.labels.shape, self.settings.initial_regularization * self.curvature / 2)
        regularizer = SquaredLoss(name="initial regularizer", weights=weights, labels=problem.labels)
        terms = (term for term in problem.smooth_terms if not isinstance(term, CliqueHessianTerm))
        solver = NewtonCG(QuadraticModel(replace(problem, terms=(*terms, regularizer)), x))
        solver.take_step(0.1, 30)
        return solver

    def _initialize_rho(self) -> None:
        is_estimated = self.settings.is_enabled(Heuristic.INITIAL_RHO)
        for split in self.splits:
            split.rho = compute_initial_rho(split, self.curvature) if is_estimated else self.curvature
            self.activations[Heuristic.INITIAL_RHO] += split.rho != self.curvature

    def _count_split_activations(self) -> None:
        for split in self.splits:
            if isinstance(split, BlockSplitVariables):
                self.activations[Heuristic.TERM_FUSION] += isinstance(split, FusedSplitVariables)
                self.activations[Heuristic.LINEARIZATION] += isinstance(split, LinearizedSplitVariables)
                self.activations[Heuristic.SIMD_BATCHING] += split.is_batched
                self.activations[Heuristic.BLOCK_SCALING] += split.is_scaled

    def _build_x_solver(self) -> NewtonCG:
        for lagged_model in self.lagged_models:
            lagged_model.update_hessian()
        settings, model = self.settings, QuadraticModel(self._x_subproblem.build_problem(), self.x)
        self.activations[Heuristic.DEDUPLICATION] += len(self._x_subproblem.deduplicators)
        if self.projector:
            return ProjectedGradientSolver(model, self.projector)
        allows_float32 = not self.is_accurate_mode and settings.tolerance >= settings.mixed_precision_min_tolerance
        if allows_float32 and settings.is_enabled(Heuristic.MIXED_PRECISION):
            solver = create_mixed_precision_solver(model)
            if solver:
                self.activations[Heuristic.MIXED_PRECISION] += 1
                return solver
        return NewtonCG(model)
