"""The interface between ADMM and one proximal term."""

from abc import ABC, abstractmethod

import numpy as np

from pohlang.ir.laplacian import LaplacianGraph
from pohlang.ir.term import ActiveEqualities, ProximalTerm, TermArguments
from pohlang.numerics.types import Floats

_MAX_SMALL_BLOCK_SIZE = 16  # mean memberships per block


class SplitVariables(ABC):
    """One term's z and scaled dual u, for the constraint z = A x with the penalty rho / 2 · ‖A x − z + u‖²_W.

    The stored vectors are `prox_input` = z + u and z = prox(`prox_input`). So the duals rho · W u are a subgradient
    of the term at z in every iteration.
    """

    term: ProximalTerm
    prox_input: Floats
    z: Floats
    rho: float = 1.0
    row_weights: Floats  # the diagonal of AᵀWA
    penalty_graph: LaplacianGraph | None = None  # if A subtracts each block's mean, the graph whose Laplacian is AᵀWA
    mean_fused_rule_count: float = 1.0  # per entry of z
    x_update_rhs: Floats  # AᵀW(z − u)

    @abstractmethod
    def update_z_and_u(self, x: Floats, alpha: float) -> float:
        """Apply the proximal operator with over-relaxation `alpha`. Return ‖A x − z‖²_W for the previous z."""

    @abstractmethod
    def compute_duals(self) -> Floats:
        """Return rho · AᵀW u, which has one entry per row."""

    @abstractmethod
    def compute_conjugate(self) -> float:
        """Return the constant c for which the term is at least `compute_duals() @ x - c` for every x."""

    @abstractmethod
    def find_active_equalities(self, tolerance: float) -> list[ActiveEqualities]:
        """Return the breakpoints and bounds that z lies within `tolerance` of."""

    @property
    def u(self) -> Floats:
        return self.prox_input - self.z

    @property
    def has_small_blocks(self) -> bool:
        graph = self.penalty_graph
        return graph is not None and len(self.z) <= _MAX_SMALL_BLOCK_SIZE * len(graph.weights)

    def select_x(self, arguments: TermArguments) -> Floats:
        """Return the part of `arguments` that the term acts on."""
        return arguments[self.term.argument][self.term.output_selector]

    def reset_to(self, x: Floats) -> None:
        """Discard the duals, and apply the proximal operator to `x` itself."""
        self.prox_input[:] = self.z[:] = 0
        self.update_z_and_u(x, 1.0)

    def get_penalty_weights(self) -> Floats | float:
        """Return the diagonal of W."""
        return 1.0

    def compute_sketch(self) -> Floats:
        """Return u and z as two rows that preserve distances in the W-norm, but may be shorter."""
        return np.stack((self.u, self.z))

    def set_rho(self, rho: float) -> None:
        """Change rho, and rescale u so that the duals stay the same."""
        self.x_update_rhs += self.compute_duals() * (1 / self.rho - 1 / rho)
        self.prox_input -= self.z
        self.prox_input *= self.rho / rho
        self.prox_input += self.z
        self.rho = rho

    def split_duals_by_term(self, duals: Floats) -> dict[ProximalTerm, Floats]:
        """Divide `duals`, from `compute_duals`, into a subgradient of each original term that `term` represents."""
        return {self.term: duals}


class SeparableSplitVariables(SplitVariables):
    """For a proximal operator that separates into components, blocks or rows, which can each have their own rho."""

    rho_factors: Floats  # each component's rho, as a multiple of `rho`
    weight_fractions: Floats  # each component's fraction of trace(W) while the factors are 1

    @abstractmethod
    def set_rho_factors(self, rho_factors: Floats) -> None:
        """Change the factors, and rescale u so that the duals stay the same."""

    @abstractmethod
    def measure_iterate_change(self) -> Floats:
        """Return each component's squared change since the last call: in duals / `rho` (row 0) and in z (row 1)."""
