"""The ADMM solver's settings: a switch for each heuristic, and the thresholds at which it activates."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum, auto


class Heuristic(StrEnum):
    """Each can be disabled alone, because the duality gap is certified independently of all of them."""

    DECOMPOSITION = auto()
    REORDERING = auto()
    MIRROR_REDUCTION = auto()
    VARIABLE_AGGREGATION = auto()
    DUAL_NEWTON = auto()
    MIN_CUT = auto()
    BOUND_PROPAGATION = auto()
    ORDER_PROJECTION = auto()
    TERM_FUSION = auto()
    LINEARIZATION = auto()
    CLIQUE_HESSIAN = auto()
    DEDUPLICATION = auto()
    SIMD_BATCHING = auto()
    INITIAL_POINT = auto()
    WARM_START_RESCALING = auto()
    OVER_RELAXATION = auto()
    INITIAL_RHO = auto()
    BLOCK_SCALING = auto()
    ADAPTIVE_RHO = auto()
    PER_BLOCK_RHO = auto()
    AVERAGING_RESTART = auto()
    MIXED_PRECISION = auto()
    STALL_RECOVERY = auto()
    DUAL_REFINEMENT = auto()
    POLISHING = auto()
    PARTIAL_POLISHING = auto()
    ISOTONIC_POLISHING = auto()
    GAP_CHECK_SCHEDULE = auto()
    EXTRA_ACCURACY = auto()
    FALLBACK_SOLVER = auto()


type ActivationCounts = Counter[Heuristic]


@dataclass(frozen=True, kw_only=True)
class SolverSettings:
    """A *membership* is one row in one block or hyperedge."""

    tolerance: float = 1e-6  # on the relative duality gap
    max_iterations: int = 20_000
    disabled: frozenset[Heuristic] = frozenset()

    # Below these sizes, a heuristic saves less time than it takes to set up, or to load its kernels and imports.
    decomposition_min_rows: int = 40_000  # also for reordering: fewer rows fit in the CPU cache in any order
    subproblem_min_rows: int = 20_000
    aggregation_min_rows: int = 20_000
    bound_propagation_min_rows: int = 1_000
    order_projection_min_rows: int = 1_000
    fusion_min_memberships: int = 100_000
    linearization_min_memberships: int = 50_000
    clique_hessian_min_rows: int = 1_000
    clique_hessian_min_memberships_per_row: float = 4  # applies only without proximal terms
    simd_min_blocks: int = 2_000
    partial_polishing_min_memberships: int = 20_000
    isotonic_polishing_min_memberships: int = 200_000

    # Up to these sizes, the extra work is negligible.
    extra_accuracy_max_variables: int = 20_000  # entries of x and z together
    fallback_max_rows: int = 20_000
    dual_newton_max_sums: int = 1_000  # each step solves a dense system of this size

    # The iterations at which the remedies for slow convergence start.
    slow_convergence_iteration: int = 14  # per-block rho and isotonic polishing; up to 3 times later under light rules
    dual_refinement_iteration: int = 70
    averaging_restart_iteration: int = 100
    stall_iteration: int = 120

    alpha: float = 1.75  # over-relaxation
    initial_regularization: float = 1e-4  # relative to the fits' curvature
    warm_start_rho_exponent: float = 0.75  # rho scales with this power of a term's change in weight
    rho_update_interval: int = 7  # iterations, at first
    mixed_precision_min_tolerance: float = 1e-8  # float32 rounding errors stay well within this
    order_projection_max_smoothing: float = 300  # curvature relative to the fits'; beyond it, CG is the faster method
    clique_hessian_min_pairs_per_row: float = 100  # with fewer, the violated pairs are far from a clique
    clique_hessian_max_total_weight: float = 2  # of a rule with fewer pairs, relative to the fits
    gradient_update_interval: int = 3  # iterations, for the rules that have a clique Hessian
    relinearization_interval: int = 2  # iterations
    minorant_damping: float = 0.6  # of the Frank-Wolfe step, because x moves again before the next one
    linearization_max_total_weight: float = 0.15  # of the linearized pairs, relative to the fits
    linearization_max_pair_weight: float = 0.03  # relative to one row's fit; at a heavier pair the iterates oscillate

    def is_enabled(self, heuristic: Heuristic) -> bool:
        return heuristic not in self.disabled


DEFAULT_SETTINGS = SolverSettings()
