"""Certificates that the hard terms cannot all hold."""

from dataclasses import dataclass, replace

from pohlang.numerics.types import Ints
from pohlang.solvers.result import ConstraintEdge


@dataclass(frozen=True)
class InfeasibilityCertificate:
    """Constraints that cannot all hold. `edges` are a cycle if `bound_names` is empty, else a path to `row`."""

    edges: tuple[ConstraintEdge, ...] = ()
    bound_names: tuple[str, ...] = ()  # the names of a lower and an upper bound, or of bounds on sums
    row: int | None = None  # the row that exceeds its upper bound, or a row of the group that violates its sum
    attainable_value: float | None = None  # the attainable value, or sum, that is closest to the bound
    is_sum_bound: bool = False  # whether `bound_names` are bounds on sums
    output: int = 0  # the output that exceeds its upper bound
    # The hard rules that no class probabilities can satisfy. Then the only bound is the simplex, and the
    # attainable sum, if known, is the least sum of probabilities that their margins allow on `row`.
    simplex_rules: tuple[str, ...] = ()

    def map_rows(self, rows: Ints) -> InfeasibilityCertificate:
        """Return the certificate with each row index i replaced by `rows[i]`."""
        row = None if self.row is None else int(rows[self.row])
        return replace(self, edges=map_path_rows(self.edges, rows), row=row)


class InfeasibleProblem(Exception):
    """Carries a certificate to the stage that formats it for the user."""

    def __init__(self, certificate: InfeasibilityCertificate) -> None:
        super().__init__(certificate)
        self.certificate = certificate


def map_path_rows(path: tuple[ConstraintEdge, ...], rows: Ints) -> tuple[ConstraintEdge, ...]:
    return tuple(ConstraintEdge(int(rows[row]), term_name) for row, term_name in path)
