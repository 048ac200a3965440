"""Conformal prediction intervals, from the errors on labels that were masked in additional solves."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pohlang.additive.intervals import compute_student_quantile
from pohlang.check import typed_ast
from pohlang.compile.context import CompilationContext
from pohlang.errors import DataError, PohError
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.results.driver import solve_model
from pohlang.results.solved_target import SolvedTarget

QUANTILE_LEVELS = np.array([0.25, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999])
_MIN_GROUP_ERROR_COUNT = 20
_MAX_FOLD_LABEL_COUNT = 5_000
_LARGE_ROW_COUNT = 20_000
_SOLVER_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class ErrorQuantiles:
    """Conformal quantiles of absolute errors at `QUANTILE_LEVELS`. Their number does not depend on `error_count`."""

    quantiles: Floats
    error_count: int

    @classmethod
    def from_errors(cls, errors: Floats) -> ErrorQuantiles:
        ranks = np.ceil((len(errors) + 1) * QUANTILE_LEVELS - 1e-9).astype(int).clip(1, len(errors))
        return cls(np.sort(errors)[ranks - 1], len(errors))

    def compute_quantile(self, level: float) -> float:
        """Of n errors, the largest has the level n / (n + 1). Above that level, extrapolate with Student's t."""
        levels = np.minimum(QUANTILE_LEVELS, self.error_count / (self.error_count + 1))
        if level <= levels[-1]:
            return float(np.interp(level, np.append(0, levels), np.append(0, self.quantiles)))
        requested, largest = compute_student_quantile(self.error_count - 1, np.array([level, levels[-1]]))
        return float(self.quantiles[-1] * requested / largest)


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """Errors in units of the score. Unreached rows have no label near them, so they have their own sample."""

    reached: ErrorQuantiles
    unreached: ErrorQuantiles

    def compute_half_widths(self, level: float, is_unreached: Bools) -> Floats:
        return np.where(is_unreached, self.unreached.compute_quantile(level), self.reached.compute_quantile(level))


def compute_held_out_errors(solved: SolvedTarget, context: CompilationContext) -> HeldOutErrors:
    """Solve the numeric target again with each of a few folds masked. Raise `PohError` if that is impossible."""
    compiled, statement = solved.compiled, solved.compiled.statement
    labels = compiled.labels.pooled[0]
    labelled_rows = np.flatnonzero(compiled.labelled & ~np.isnan(labels))
    if len(np.unique(labels[labelled_rows])) < 2:
        message = f"a prediction interval for `{solved.name}` needs at least 2 different labels"
        raise DataError(message, statement.span, "label more rows")
    label_columns = [fit.to for fit in statement.fits if isinstance(fit.to, typed_ast.ColumnRef)]
    shuffled_rows = np.random.default_rng(context.seed).permutation(labelled_rows)
    is_expensive = len(labels) > _LARGE_ROW_COUNT or bool(context.model.factors or compiled.problem.network)
    errors, is_unreached = np.full(len(labels), np.nan), np.zeros(len(labels), bool)
    for fold_rows in _split_labels(shuffled_rows, is_expensive):
        is_masked = np.zeros(len(labels), bool)
        is_masked[fold_rows] = True
        fold_context = context.replace_dataset(context.dataset.mask_cells(label_columns, is_masked))
        try:
            fold = solve_model(fold_context, tolerance=_SOLVER_TOLERANCE, target_names=[solved.name])
        except PohError as error:
            error.message = f"with labels held out for the interval of `{solved.name}`, {error.message}"
            raise
        errors[fold_rows] = abs(fold.targets[solved.name].scores[0, fold_rows] - labels[fold_rows])
        is_unreached[fold_rows] = fold.targets[solved.name].compiled.unreached[fold_rows]
    is_held_out = ~np.isnan(errors)
    reached, unreached = errors[is_held_out & ~is_unreached], errors[is_unreached]
    min_count = max(min(_MIN_GROUP_ERROR_COUNT, is_held_out.sum() / 2), 2)
    if len(reached) < min_count:
        reached = errors[is_held_out]
    if statement.predictor.kind != "free":
        unreached = reached
    elif len(unreached) < min_count:
        unreached = abs(labels[labelled_rows] - compiled.scaler.center[0, 0])
    return HeldOutErrors(ErrorQuantiles.from_errors(reached), ErrorQuantiles.from_errors(unreached))


def _split_labels(shuffled_rows: Ints, is_expensive: bool) -> Iterator[Ints]:
    """Yield folds until enough labels have been held out. An expensive model gets fewer and larger folds."""
    label_count = len(shuffled_rows)
    fold_count, sufficient_count = (4, 200) if is_expensive else (10 if label_count < 100 else 5, 500)
    fold_count = max(min(fold_count, label_count), label_count // _MAX_FOLD_LABEL_COUNT)
    held_out_count = 0
    for fold_index in range(fold_count):
        if held_out_count >= sufficient_count:
            return
        held_out_count += len(fold_rows := shuffled_rows[fold_index::fold_count])
        yield fold_rows
